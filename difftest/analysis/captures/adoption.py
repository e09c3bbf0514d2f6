"""Has the emulator take over a capture's results where both are right: rounding, clocks and hardware ids."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial

import numpy as np

from difftest.analysis import mnemonics
from difftest.analysis.history import RegisterHistory
from difftest.analysis.rounding import within_bound, words_apart
from difftest.isa.decoder import UndecodableError
from difftest.isa.printer import format_instruction
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.machine.intervention import Intervention, View
from difftest.machine.start import entry_pc, register_counts
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.index import WaveKey
from difftest.trace.wave import Wave, Waves
from difftest.workload.model import Workload


class Adoption:
    def __init__(self, workload: Workload, capture: Waves, relays: Collection[tuple[WaveKey, int]] = ()) -> None:
        """`relays` are the steps that load what waves outside the capture have rounded."""
        self._workload, self._capture, self._relays = workload, capture, relays
        self._adoptable = cache(self._text_if_adoptable)
        self.rounded = 0  # instructions whose result was another, but within the bound
        self.relayed = 0  # and loads

    def interventions(self) -> Iterator[Intervention]:
        for wave in map(self._capture.__getitem__, range(len(self._capture.keys))):
            if wave.key.dispatch >= len(self._workload.dispatches):
                continue
            history = RegisterHistory(wave)
            shift = entry_pc(self._workload.dispatches[wave.key.dispatch].kernel) - wave.dispatch.entry
            for chunk in map(wave.chunk, wave.chunk_starts(wave.length)):
                for offset, (pc, step) in enumerate(
                    zip((chunk.pcs + shift).tolist(), chunk.steps.tolist(), strict=True)
                ):
                    if self._adoptable(wave.key.dispatch, pc) or (wave.key, step) in self._relays:
                        act = partial(self._adopt, wave, history, chunk.start + offset, pc)
                        yield Intervention(*wave.key, step, act, pc)

    def _text_if_adoptable(self, dispatch: int, pc: int) -> str | None:
        kernel = self._workload.dispatches[dispatch].kernel
        code = kernel.code_object
        if not 0 <= pc - code.text_address < len(code.text):
            return None
        try:
            text = format_instruction(kernel.instruction_at(pc), code.target, kernel.wave_size)
        except UndecodableError:
            return None
        return text if mnemonics.is_approximate(text) or mnemonics.reads_clock_or_id(text) else None

    def _adopt(self, wave: Wave, history: RegisterHistory, position: int, pc: int, view: View) -> None:
        ours, text, writes = view.written(), self._adoptable(wave.key.dispatch, pc) or "", wave.row(position).writes
        if writes is None or not ours:
            return
        theirs = {}
        for name, values in ours.items():
            write = writes.get(name)
            held = values
            if not write or write.lanes.bit_count() < len(values):  # a debugger lists only the lanes that changed
                before = history.before(position, name)
                held = np.where(lane_flags(before.defined, len(values)), before.values[: len(values)], values)
            fits = write and len(write.values) == len(values)
            theirs[name] = (
                np.where(lane_flags(write.lanes, len(values)), write.values, held) if write and fits else held
            )
        accepted: Mapping[str, Array | bool] = dict.fromkeys(ours, True)
        if not text:
            accepted = {name: ~words_apart(values, theirs[name], loosely=True) for name, values in ours.items()}
        elif mnemonics.is_approximate(text):
            # With several banks of VGPRs, the text does not name the operands.
            kernel = self._workload.dispatches[wave.key.dispatch].kernel
            is_named = register_counts(kernel)[0] <= BANK_SIZE
            accepted = within_bound(text, ours, theirs, lambda name: history.before(position, name).values * is_named)
        adopted = {name: np.where(accepted[name], theirs[name], values) for name, values in ours.items()}
        changed = {name: values for name, values in adopted.items() if not np.array_equal(values, ours[name])}
        self.rounded += bool(changed) and mnemonics.is_approximate(text)
        if changed and not text and all(map(np.all, accepted.values())):
            self.relayed += 1
            for nth, access in enumerate(wave.row(position).memory or ()):
                if access.data is not None:
                    view.note_loaded(nth, access.lanes, access.data)
        for name, values in changed.items():
            view.set_register(name, values)

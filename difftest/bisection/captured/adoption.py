"""Has the emulator take over a capture's results where both are right: rounding, clocks, ids, padding and atomics."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, partial

import numpy as np

from difftest.analysis.history import RegisterHistory
from difftest.analysis.rounding import within_bound, words_apart
from difftest.bisection.captured.atomics import Update, adopt_updates
from difftest.bisection.captured.padding import Padding, fetches_arguments
from difftest.isa.decoder import UndecodableError
from difftest.isa.printer import format_instruction
from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.machine.intervention import Intervention, View
from difftest.machine.start import entry_pc, register_counts
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lane_flags
from difftest.trace.index import WaveKey
from difftest.trace.row import Row
from difftest.trace.wave import Wave, Waves
from difftest.workload.model import Workload

Step = tuple[WaveKey, int]


class Adoption:
    def __init__(
        self,
        workload: Workload,
        capture: Waves,
        relays: Collection[Step] = (),
        unsettled: Collection[tuple[int, int]] | None = None,
    ) -> None:
        """`relays` load what waves outside the capture have rounded.

        Atomics are adopted if `unsettled` is given: the dispatch and pc of each load that depends on their order.
        """
        self._workload, self._capture, self._relays, self._unsettled = workload, capture, relays, unsettled
        self._padding: Padding | None = None
        self._adoptable = cache(self._text_if_adoptable)
        self.rounded: set[Step] = set()  # whose result was another, but within the bound
        self.relayed: set[Step] = set()
        self.unverified: dict[Step, str] = {}  # the unsettled loads that gave other data
        self.updates: dict[Step, list[Update]] = {}

    def interventions(self, padding: Padding | None) -> Iterator[Intervention]:
        """Forgets what earlier ones adopted."""
        self._padding = padding
        self._adoptable.cache_clear()
        for adopted in self.rounded, self.relayed, self.unverified, self.updates:
            adopted.clear()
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
        facts = facts_of(text)
        if self._unsettled is not None and (facts.is_atomic or (dispatch, pc) in self._unsettled):
            return text
        may_vary = facts.is_approximate or facts.reads_clock_or_id
        return text if may_vary or (self._padding and fetches_arguments(text)) else None

    def _adopt(self, wave: Wave, history: RegisterHistory, position: int, pc: int, view: View) -> None:
        ours, text, row = view.written(), self._adoptable(wave.key.dispatch, pc) or "", wave.row(position)
        theirs, step = _results(row, history, ours), (wave.key, row.step)
        if facts_of(text).is_atomic:
            self.updates[step] = list(adopt_updates(view, text, row, theirs))
            return
        if self._padding and fetches_arguments(text):
            ours = self._padding.adopt(view, row, theirs)
            if (wave.key.dispatch, pc) not in (self._unsettled or ()):
                if step not in self._relays:
                    return
                text = ""
        accepted: Mapping[str, Array | bool] = dict.fromkeys(theirs, True)
        if not text:
            accepted = {name: ~words_apart(ours[name], values, loosely=True) for name, values in theirs.items()}
        elif theirs and facts_of(text).is_approximate:
            # With several banks of VGPRs, the text does not name the operands.
            kernel = self._workload.dispatches[wave.key.dispatch].kernel
            is_named = register_counts(kernel)[0] <= BANK_SIZE
            accepted = within_bound(text, ours, theirs, lambda name: history.before(position, name).values * is_named)
        adopted = {name: np.where(accepted[name], values, ours[name]) for name, values in theirs.items()}
        changed = {name: values for name, values in adopted.items() if not np.array_equal(values, ours[name])}
        if changed and facts_of(text).is_approximate:
            self.rounded.add(step)
        elif changed and not facts_of(text).reads_clock_or_id and all(map(np.all, accepted.values())):
            _note_loaded(view, row)
            if text:
                self.unverified[step] = text
            else:
                self.relayed.add(step)
        for name, values in changed.items():
            view.set_register(name, values)


def _results(row: Row, history: RegisterHistory, ours: Mapping[str, Array]) -> dict[str, Array]:
    """What a capture holds after this row, where the emulator has written. Ours stand in for lanes that it lacks."""
    theirs = {}
    for name, values in ours.items() if row.writes is not None else ():
        write, held = (row.writes or {}).get(name), values
        if not write or write.lanes.bit_count() < len(values):  # a debugger lists only the lanes that changed
            before = history.before(row.position, name)
            held = np.where(lane_flags(before.defined, len(values)), before.values[: len(values)], values)
        fits = write and len(write.values) == len(values)
        theirs[name] = np.where(lane_flags(write.lanes, len(values)), write.values, held) if write and fits else held
    return theirs


def _note_loaded(view: View, row: Row) -> None:
    for nth, (ours, theirs) in enumerate(zip(view.accesses(), row.memory or (), strict=False)):
        if theirs.data is not None and ours[:3] == theirs[:3] and not ours.store:
            common = np.isin(theirs.lanes, ours.lanes)
            view.note_moved(nth, theirs.lanes[common], theirs.data[common])

"""What has been seen of a hot block. That decides which runs of it are fused, and what they guess."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.isa.syntax.immediates import signed16
from difftest.jit.shapes import WIDEST
from difftest.machine.blocks import CodeBlock, Entries
from difftest.machine.instrumentation import Instrument
from difftest.machine.native.fusion import FusedRun, Fusible, Strides, offsets_by
from difftest.machine.native.handlers import ALU_FAMILIES
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Flow, Pipe
from difftest.state import mode
from difftest.state.attempt import Guess
from difftest.state.form import HANDLER_BYTES, MOST_IRREGULAR, PATTERNS, AddressPattern, Form
from difftest.state.records import VECTOR_FILE
from difftest.state.step import Configuration

_MOST_WRONG_GUESSES = 3  # of one kind in a run; each costs a compilation
_MOST_PLANS = 12
_SHORTEST_RUN = 2
_LONGEST_RUN = 96  # LLVM's time grows faster than the length
_REGULAR = int(~AddressPattern.IRREGULAR)
_REACHED = {"lds": {"lds"}, "scratch": {"scratch"}, "global": {"global"}, "buffer": {"global", "scratch"}}
_REACHED["flat"] = {"lds", "scratch", "global"}


class Sample(NamedTuple):
    """A wave at the start of a run."""

    exec_is_full: bool
    vectors: NDArray[np.uint32]


def _is_quick(form: Form) -> bool:
    """Any other ALU instruction takes so long that the call to its handler is no matter, or cannot be undone."""
    facts = facts_of(form)
    is_lasting = facts.is_barrier or facts.flow is Flow.END or facts.action is Action.SLEEP
    is_indexed = facts.indexes or form.mode & mode.GPR_INDEXING
    return form.family in ALU_FAMILIES and not (facts.pipe is Pipe.MATRIX or is_lasting or is_indexed)


def _is_plain_access(form: Form) -> bool:
    facts = facts_of(form)
    is_move = facts.action is Action.LOAD or (facts.action is Action.STORE and not facts.is_scalar)
    is_plain = (is_move and (facts.size or facts.has_two_addresses)) or (facts.pipe is Pipe.LDS and not facts.space)
    return bool(is_plain) and facts.is_repeatable and "coherent" not in dict(form.modifiers)


def _strides_of(lanes: NDArray[np.uint32]) -> Strides | None:
    distances = (lanes - lanes[0]).view(np.int32).astype(np.int64)
    strides = tuple(int(distances[1 << bit]) for bit in range(len(lanes).bit_length() - 1))
    do_fit = np.ptp(distances) < WIDEST and (offsets_by(strides) == distances - distances.min()).all()
    return strides if do_fit else None


def _address_inputs(members: Sequence[Fusible], lanes: int) -> list[int]:
    """The VGPRs that hold a part of some address when the run starts. Any 64-bit integer may be one."""
    wanted: set[int] = set()
    for member in reversed(members):
        facts, operands = facts_of(member.form), list(member.vectors(lanes))
        results = {each for role, offsets in operands if role == "vdst" for each in offsets}
        is_wide = facts.action is Action.CARRY or facts.result in ("b64", "i64", "u64")
        leads_to_address = facts.is_alu and (is_wide or results & wanted) and not facts.obeys_float_mode
        wanted -= results
        for role, offsets in operands:
            if role == "addr" or (leads_to_address and role != "vdst"):
                wanted.update(offsets)
    return sorted(wanted)


def _branch_target(member: Fusible) -> int | None:
    """From the start of the block."""
    if not (form := member.form) or facts_of(form).flow not in (Flow.BRANCH, Flow.CONDITIONAL):
        return None
    immediates = dict(zip(form.immediates, member.slots[-len(form.immediates) :], strict=True))
    return immediates["next_pc"] + 4 * signed16(immediates["simm16"])


class Profile:
    """Instructions go by their indices in the block."""

    def __init__(self, entries: Entries, configuration: Configuration, instrument: Instrument | None) -> None:
        self._entries, self._configuration, self._instrument = entries, configuration, instrument
        self._working = [index for index, records in enumerate(entries.records) if records]
        self._fusible = instrument.fusible(entries.placed) if instrument else range(len(entries.pcs))
        self._plans = 0
        self._patterns: dict[int, int] | None = None
        self._distrusted = [Guess(0)] * len(entries.pcs)
        self._samples: dict[int, tuple[bool, tuple[tuple[int, Strides], ...]]] = {}

    def learn(self, block: CodeBlock) -> bool:
        """Returns whether the block needs another plan."""
        wrong = list(block.failing_runs())
        if block.runs and not (wrong or block.unfused):
            return False
        before, self._patterns = self._patterns, self._patterns_met(block)
        self._plans += bool(wrong)
        if self._plans > _MOST_PLANS:  # only a run that nearly always fails is then worth a change
            hopeless = [index for run, misses in wrong if misses.max() > block.executions // 2 for index in run]
            for index in hopeless:
                self._distrusted[index] |= Guess.ORDINARY
            self._patterns = before
            return bool(hopeless)
        for run, misses in wrong:
            for member, kind in np.argwhere(4 * misses >= misses.max()):
                index, guess = run[member], list(Guess)[kind]
                if guess is not Guess.ORDINARY or self._patterns.get(index) == (before or {}).get(index):
                    self._distrust(run, index, guess)
        return bool(wrong) or self._patterns != before

    def _distrust(self, run: Sequence[int], index: int, guess: Guess) -> None:
        self._distrusted[index] |= guess
        if guess is not Guess.ORDINARY and sum(guess in self._distrusted[each] for each in run) >= _MOST_WRONG_GUESSES:
            for each in run[guess is Guess.EXEC :]:
                self._distrusted[each] |= guess

    def _patterns_met(self, block: CodeBlock) -> dict[int, int]:
        met = {}
        for index, form in enumerate(self._entries.forms):
            if form and PATTERNS in form.immediates and self._may_fuse(index):
                record = self._instrument.own_record_at(self._entries.records[index]) if self._instrument else 0
                irregular, bits = divmod(block.dword_at(index, record + form.patterns_at), AddressPattern.IRREGULAR)
                bits |= AddressPattern.IRREGULAR.value * (irregular > min(block.tolerated, MOST_IRREGULAR - 1))
                met[index] = bits | (self._patterns or {}).get(index, 0)
        return met

    def _may_fuse(self, index: int) -> bool:
        """Accesses are fused only where nothing watches or changes them."""
        form, configuration = self._entries.forms[index], self._configuration
        if index not in self._fusible or Guess.ORDINARY in self._distrusted[index]:
            return False
        if not form:
            return self._instrument is not None and not self._entries.own_records[index]
        is_watched = configuration.hooks or configuration.replacements.functions
        return _is_quick(form) or (_is_plain_access(form) and not is_watched)

    def plan(self) -> dict[int, list[int]]:
        """The runs, by their first instructions."""
        stretches = (list(group) for may_fuse, group in itertools.groupby(self._working, self._may_fuse) if may_fuse)
        return {run[0]: run for stretch in stretches for run in self._cut(stretch) if len(run) >= _SHORTEST_RUN}

    def _cut(self, stretch: list[int]) -> Iterator[list[int]]:
        """A run makes its stores last, so it cannot load what they may have changed."""
        run, stored = list[int](), set[str]()
        for index in stretch:
            facts = facts_of(self._entries.forms[index])
            reached = _REACHED.get(facts.space or "", set())
            if len(run) == _LONGEST_RUN or (facts.is_load and reached & stored):
                yield run
                run, stored = [], set()
            run.append(index)
            stored |= reached if facts.may_store else set()
        yield run

    def _members(self, run: Sequence[int]) -> tuple[Fusible, ...]:
        entries, members = self._entries, []
        for index in run:
            form = entries.forms[index]
            assert self._patterns is not None
            slots = [*struct.unpack_from(f"<{form.slots}I", entries.own_records[index], HANDLER_BYTES)] if form else []
            if form and "next_pc" in form.immediates:
                slots[form.immediates.index("next_pc") - len(form.immediates)] -= entries.pcs[0]
            if index in self._patterns:
                slots[-1] = self._patterns[index] or _REGULAR
            members.append(Fusible(form, tuple(slots), len(entries.records[index]), int(self._distrusted[index])))
        return tuple(members)

    def take_sample(self, run: Sequence[int], sample: Sample) -> None:
        lanes = self._configuration.lanes
        inputs = _address_inputs(self._members(run), lanes)
        found = ((offset, _strides_of(sample.vectors[(offset - VECTOR_FILE) // (4 * lanes)])) for offset in inputs)
        self._samples[run[0]] = sample.exec_is_full, tuple((offset, strides) for offset, strides in found if strides)

    def fused_run(self, run: list[int]) -> FusedRun | None:
        """There is none without a sample."""
        if run[0] not in self._samples:
            return None
        entries, members, (exec_is_full, shapes) = self._entries, self._members(run), self._samples[run[0]]
        exec_is_full = exec_is_full and Guess.EXEC not in self._distrusted[run[0]]
        guard = self._instrument.guard([entries.placed[at] for at in run]) if self._instrument else None
        is_loop = run == self._working and _branch_target(members[-1]) == 0
        loop = len(entries.pcs) * is_loop
        last = entries.forms[-1] if self._working[-2:] == [run[-1], len(entries.pcs) - 1] else None
        ends_wave = last is not None and facts_of(last).flow is Flow.END and not self._configuration.hooks
        return FusedRun(self._configuration.for_alu, members, exec_is_full, shapes, guard, loop, ends_wave)

"""The checks of a fused run.

The run gives up if a register that it touches is still being loaded, or if what it reads differs in the twin. Otherwise
the twin would compute just the same, and only the accesses and the waits are left to tell the checkers of.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from difftest.hazards.native import clocks
from difftest.hazards.native.handlers import Checks, Entrance, are_ours, ask, key_of, tell
from difftest.hazards.native.hot_accesses import HotHook, LoadBatch, begin_access
from difftest.hazards.native.partial_lanes import Portion, listed, read_part, written_part
from difftest.hazards.native.shadow import QUEUES, ClusterShadow, Shadow, words_of
from difftest.jit.control import call, set_bits, when
from difftest.jit.pointers import Pointer, spilled, table
from difftest.jit.values import U32, U64, Bool, select
from difftest.machine.instrumentation import EmitMember
from difftest.semantics.facts import Queue
from difftest.state.attempt import Attempt, Guess
from difftest.state.records import VECTOR_FILE, WaveRecord, vector_id


class Stand(NamedTuple):
    """What the checks need to know of a member of a run. Registers are in sets."""

    touched: int = 0
    queue: int = Queue.NONE.value
    loaded: int = 0  # those that it loads, unless the run also waits for that
    stores: bool = False
    reaches_lds: bool = False
    reaches_scratch: bool = False
    left_pending: tuple[int, ...] = ()  # by queue, for a wait

    @property
    def reads_lds(self) -> bool:
        return self.reaches_lds and not self.stores


def _meets(registers: Pointer, members: int) -> Bool:
    words = (registers.item(U64, word) & bits for word, bits in enumerate(words_of(members)) if bits)
    return reduce(or_, words, U64.of(0)) != 0


def _blame(attempt: Attempt, registers: Pointer, by_member: dict[int, int]) -> None:
    """Gives up if any of the members' registers is in the set."""
    with when(_meets(registers, reduce(or_, by_member.values(), 0)), likely=False):
        attempt.give_up_for({index: _meets(registers, own) for index, own in by_member.items() if own})


class _Ahead(Shadow):
    """As it will be after some of the run's waits."""

    done: Pointer = Pointer.of(0)


class RunGuard(NamedTuple):
    checks: Checks
    lanes: int
    stands: tuple[Stand, ...]

    def __repr__(self) -> str:
        return f"RunGuard {key_of(self.checks)} {[tuple(each) for each in self.stands]}"

    @property
    def is_persistent(self) -> bool:
        return are_ours(self.checks)

    def admit(self, wave: WaveRecord, attempt: Attempt) -> "_CheckedRun":
        return _CheckedRun(self, wave, attempt)

    def enter_again(self, wave: WaveRecord, record: Pointer) -> None:
        tell(self.checks, "entered", Shadow(wave.shadow), Entrance(record + -Entrance.record_size).site)


class _CheckedRun:
    def __init__(self, guard: RunGuard, wave: WaveRecord, attempt: Attempt) -> None:
        self._checks, self._lanes, self._stands = guard
        self._wave, self._shadow, self._attempt = wave, Shadow(wave.shadow), attempt
        self._records: list[Pointer] = []
        self._batch = LoadBatch(self._checks, self._shadow, self._attempt)
        self._rule_out_pending()
        self._clean_lds = U32.of(0)
        if any(each.reads_lds for each in self._stands):
            written = reduce(U32.max, ask(self._checks, "written_lds", self._shadow))
            self._clean_lds = select(ClusterShadow(self._shadow.group).lds_has_garbage == 0, written, 0)

    def _rule_out_pending(self) -> None:
        """A register may stop being pending early, since nothing touches it before the wait that completes it."""
        shadow, ahead = self._shadow, _Ahead(self._wave.shadow)
        with when(_meets(shadow.pending, reduce(or_, (each.touched for each in self._stands))), likely=False):
            ahead.done = spilled(shadow.done.load(U32, QUEUES))
            for first_touched, entered, left_pending in self._between_waits():
                for word, bits in enumerate(words_of(reduce(or_, first_touched.values(), 0))):
                    for place in set_bits(shadow.pending.item(U64, word) & bits) if bits else ():
                        tell(self._checks, "update_pending", ahead, place + 64 * word)
                _blame(self._attempt, shadow.pending, first_touched)
                if left_pending:
                    clocks.wait(ahead, U32.each(left_pending), later=U32.each(entered))

    def _between_waits(self) -> Iterator[tuple[dict[int, int], Sequence[int], Sequence[int]]]:
        """The registers that each member is the first to touch, the entries in each queue so far, and the wait."""
        entered, touched, first_touched = [0] * QUEUES, 0, {}
        for index, stand in enumerate(self._stands):
            first_touched[index], touched = stand.touched & ~touched, touched | stand.touched
            entered[stand.queue] += stand.queue != Queue.NONE
            if stand.left_pending:
                yield first_touched, entered, stand.left_pending
                first_touched = {}
        yield first_touched, entered, ()

    def emit_member(self, record: Pointer, emit: EmitMember) -> None:
        attempt, stand = self._attempt, self._stands[len(self._records)]
        self._records.append(record)
        if stand.left_pending:
            return self._batch.wait(stand.left_pending)
        if stand.queue == Queue.NONE:
            return emit(self._wave)
        if stand.stores or (stand.loaded and not self._batch.leaves_loads_pending):
            self._end_batch()
        is_trusted = stand.reads_lds and attempt.trusts(Guess.WRITTEN)
        is_mirrored = stand.reaches_scratch or (stand.reaches_lds and not is_trusted)
        hook = HotHook(self._checks, self._batch, is_mirrored, self._clean_lds)
        twin = WaveRecord(self._shadow.twin)
        if stand.stores:
            attempt.later(partial(begin_access, self._shadow, record, stand.queue))
            emit(self._wave, hook)
            return emit(twin) if is_mirrored else None
        self._batch.begin(record, stand.queue)
        with attempt.registers.undone() as theirs:
            if is_mirrored:
                emit(twin)
        emit(self._wave, hook)
        if differences := [attempt.registers.read(offset) ^ value for offset, value in theirs.items()]:
            attempt.give_up_if((reduce(or_, differences) != 0).any())
        if stand.loaded:
            self._batch.leave_pending(record, attempt.registers.exec)

    def _end_batch(self) -> None:
        self._attempt.later(self._batch.commit)
        self._batch = LoadBatch(self._checks, self._shadow, self._attempt)

    def conclude(self) -> None:
        self._end_batch()
        self._note_results(self._rule_out_garbage())

    def _number(self, offset: int) -> int:
        return vector_id(offset, self._lanes) if offset >= VECTOR_FILE else offset // 4

    def _listed(self, parts: dict[int, Portion]) -> Pointer:
        masks = ((offset, part.lanes, part.member) for offset, part in parts.items() if part.lanes is not None)
        return listed([(self._number(offset), mask, self._records[member]) for offset, mask, member in masks])

    def _split(self, parts: dict[int, Portion]) -> tuple[dict[int, Portion], dict[int, Portion]]:
        """Into whole registers and the others."""
        wholes = {offset: part for offset, part in parts.items() if part.lanes is None}
        return wholes, {offset: part for offset, part in parts.items() if offset not in wholes}

    def _differ(self, offsets: Iterable[int]) -> Bool:
        return _meets(self._shadow.differs, sum(1 << self._number(offset) for offset in offsets))

    def _rule_out_garbage(self) -> Collection[int]:
        """Returns the registers that it has shown to have none at all."""
        shadow, registers, by_member = self._shadow, self._attempt.registers, dict[int, int]()
        reads = {offset: Portion(index, None) for offset, index in registers.inputs.items() if offset < VECTOR_FILE}
        reads |= {offset: part for offset, uses in registers.lane_uses.items() if (part := read_part(uses))}
        wholes, parts = self._split(reads)
        for offset, (index, _) in wholes.items():
            by_member[index] = by_member.get(index, 0) | 1 << self._number(offset)
        _blame(self._attempt, shadow.differs, by_member)
        if parts:
            with when(self._differ(parts), likely=False):
                found = call(shadow.launch.find_garbage, shadow.pointer, self._listed(parts))
                with when(found != 0):
                    member = table(U32, (part.member for part in parts.values())).item(U32, found - 1)
                    self._attempt.give_up_for({index: member == index for index, _ in parts.values()})
        return wholes

    def _note_results(self, clean: Collection[int]) -> None:
        def define_results() -> None:
            for word, bits in enumerate(words_of(sum(1 << self._number(offset) for offset in wholes))):
                if bits:
                    shadow.differs.set_item(word, shadow.differs.item(U64, word) & ~bits)
            if parts:
                with when(self._differ(parts), likely=False):
                    registers.write_back(offset for offset in parts if offset in registers.written)
                    call(shadow.launch.define_parts, shadow.pointer, self._listed(parts))

        shadow, registers = self._shadow, self._attempt.registers
        wholes, parts = self._split(
            {
                offset: written_part(registers.lane_uses[offset]) if offset >= VECTOR_FILE else Portion(0, None)
                for offset in registers.written
                if offset not in clean
            }
        )
        self._attempt.later(define_results)

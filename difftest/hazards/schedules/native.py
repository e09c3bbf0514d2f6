"""The handlers of a schedule. An instruction is put off by keeping its registers, which are swapped in when it acts."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from difftest.hazards.native.handlers import Wait
from difftest.hazards.native.shadow import QUEUES
from difftest.hazards.schedules.records import MOST_PENDING, ClusterTiming, Issue, Manner, Order, Pending, WaveTiming
from difftest.isa.instruction import EXEC
from difftest.jit.control import Variable, call, count, finish, loop, when
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U32, U64, UNSIGNED, Bool, select
from difftest.semantics.facts import Queue
from difftest.state import flow
from difftest.state.records import SCALAR_SLOTS, VECTOR_FILE, Cluster, Exit, WaveRecord

# A wave that may be waiting for another lets everything land, and goes to the back. Any of these shows that.
_POLLS, _REPEATS, _ACCESSES, _REFUSALS = 16, 32, 4096, 64
_STEP_OF_TAMED = 1 << 32  # more than all other time


def _has(issue: Issue, manner: Manner) -> Bool:
    return issue.manner & manner != 0


def _waves(group: ClusterTiming) -> Iterator[WaveTiming]:
    for index in count(group.wave_count):
        yield WaveTiming.nth(group.waves, index)


def _pending(timing: WaveTiming, queue: U32, number: U32) -> Pending:
    return Pending.nth(timing.pending, queue * MOST_PENDING + number % MOST_PENDING)


def _vectors(wave: WaveRecord, entry: Pending, length: U32, lanes: int) -> Iterator[tuple[Pointer, Pointer]]:
    for index in count(length):
        live = wave.pointer + VECTOR_FILE + Issue(entry.issue).vectors.item(U32, index) * 4 * lanes
        yield live, entry.vectors + index * 4 * lanes


def _exchange(first: Pointer, second: Pointer, dwords: int) -> None:
    ours, theirs = first.load(U32, dwords), second.load(U32, dwords)
    first.store(theirs)
    second.store(ours)


def _swap(wave: WaveRecord, entry: Pending, lanes: int) -> None:
    for offset in count(4 * SCALAR_SLOTS, 32):
        _exchange(wave.scalars + offset, entry.scalars + offset, 8)
    for live, kept in _vectors(wave, entry, Issue(entry.issue).vector_count, lanes):
        _exchange(live, kept, lanes)
    wave.steps, entry.steps = entry.steps, wave.steps


def _act(timing: WaveTiming, entry: Pending, lanes: int) -> None:
    """If the instruction faults, so does the handler."""
    wave, record = WaveRecord(timing.real), entry.issue + Issue.record_size
    with when(entry.has_acted == 0):
        entry.has_acted = 1
        _swap(wave, entry, lanes)
        reason = call(record.load(Pointer), wave.pointer, record)
        with when(reason != 0, likely=False):
            Cluster(wave.cluster).cursor = timing.index
            finish(reason)
        _swap(wave, entry, lanes)


def _land(timing: WaveTiming, queue: U32, left: U32 | int, lanes: int) -> None:
    """All but so many of the queue's latest instructions."""
    wave = WaveRecord(timing.real)
    with loop() as scope:
        number = timing.landed.item(U32, queue)
        scope.leave_if(timing.issued.item(U32, queue) - number <= left)
        timing.landed.set_item(queue, number + 1)
        entry = _pending(timing, queue, number)
        _act(timing, entry, lanes)
        issue, active = Issue(entry.issue), (entry.scalars + 4 * EXEC).load(UNSIGNED[lanes]).to(U64)
        first = issue.first_scalar * 4
        (wave.scalars + first).copy_from(entry.scalars + first, issue.scalar_results * 4)
        mask = select(_has(issue, Manner.FILLS_ALL_LANES) & (active != 0), U64.of(-1), active)
        bits = select(Bool.from_mask(mask, lanes), issue.result_bits.spread(lanes), 0)
        for live, kept in _vectors(wave, entry, issue.vector_results, lanes):
            live.store(live.load(U32, lanes) & ~bits | kept.load(U32, lanes) & bits)


def _draw(group: ClusterTiming) -> U64:
    """SplitMix64, with one round of mixing."""
    group.random += 0x9E37_79B9_7F4A_7C15
    mixed = (group.random ^ group.random >> 30) * 0xBF58_476D_1CE4_E5B9
    return mixed ^ mixed >> 31


def _start_cluster(group: ClusterTiming, cluster: Cluster) -> None:
    group.started, group.polls, group.random = cluster.index + 1, 0, group.seed << 32 ^ cluster.index
    for timing in _waves(group):
        rank = select(group.order == Order.REVERSED, group.wave_count - timing.index, timing.index).to(U64)
        timing.time = select(group.order == Order.RANDOM, _draw(group) % 16, rank)
        timing.repeats, timing.accesses = 0, 0


def _send_to_back(group: ClusterTiming, timing: WaveTiming) -> None:
    for other in _waves(group):
        timing.time = timing.time.max(other.time)
    timing.time += 1


def _give_way(timing: WaveTiming, record: Pointer) -> None:
    group, cluster = ClusterTiming(timing.group), Cluster(WaveRecord(timing.real).cluster)
    with when(group.started != cluster.index + 1, likely=False):
        _start_cluster(group, cluster)
    first = Variable(timing.pointer)
    for other in _waves(group):
        theirs = WaveRecord(other.real)
        with when((theirs.awaited.load(U64) >= theirs.awaited_count) & (other.time < WaveTiming(first.value).time)):
            first.value = other.pointer
    with when(first.value - timing.pointer != 0):
        group.refusals += 1
        with when(group.refusals % _REFUSALS == 0):  # it spins, and touches no memory
            _send_to_back(group, WaveTiming(first.value))
        cluster.cursor = WaveTiming(first.value).index - 1
        flow.leave(WaveRecord(timing.real), Exit.YIELD, record)
    group.refusals = 0


def _pass_time(group: ClusterTiming, timing: WaveTiming, issue: Issue, is_tamed: Bool, lanes: int) -> None:
    polls, drawn = Cluster(WaveRecord(timing.real).cluster).polls // _POLLS, _draw(group)
    timing.repeats = select(issue.place == timing.last_place, timing.repeats + 1, 1)
    timing.last_place, timing.accesses = issue.place, timing.accesses + 1
    with when((polls != group.polls) | (timing.repeats % _REPEATS == 0) | (timing.accesses % _ACCESSES == 0)):
        group.polls = polls
        for other in _waves(group):
            for queue in count(QUEUES):
                _land(other, queue, 0, lanes)
        _send_to_back(group, timing)
    timing.time += select(is_tamed, U64.of(_STEP_OF_TAMED), 0)
    timing.time += select(group.order == Order.LOCKSTEP, group.wave_count.to(U64), 0)
    with when(group.order == Order.RANDOM):
        timing.time += (drawn >> 8) % select(drawn % 32 == 0, U64.of(512), 4)
        _land(timing, (drawn >> 24).to(U32) % QUEUES, (drawn >> 32).to(U32) % 4, lanes)


def _issue(lanes: int, pointer: Pointer, record: Pointer) -> None:
    wave, issue = WaveRecord(pointer), Issue(record)
    timing, queue = WaveTiming(wave.shadow), issue.queue
    group = ClusterTiming(timing.group)
    _give_way(timing, record)
    is_tamed = group.tamed.item(U8, issue.place) != 0
    _pass_time(group, timing, issue, is_tamed, lanes)
    with when(_has(issue, Manner.MAY_STORE)):  # earlier loads to LDS must not see it
        loads, oldest = U32.of(Queue.LOAD), timing.landed.item(U32, Queue.LOAD)
        for number in count(timing.issued.item(U32, Queue.LOAD) - oldest):
            _act(timing, _pending(timing, loads, oldest + number), lanes)
    with when(~_has(issue, Manner.IS_LATE)):
        for other in count(QUEUES):
            with when((other == queue) | ((other == Queue.LDS) & _has(issue, Manner.MAY_REACH_LDS))):
                _land(timing, other, 0, lanes)
        flow.run_record(wave, record + Issue.record_size)
    entry = _pending(timing, queue, timing.issued.item(U32, queue))
    timing.issued.set_item(queue, timing.issued.item(U32, queue) + 1)
    entry.issue, entry.steps, entry.has_acted = record, wave.steps, 0
    entry.scalars.copy_from(wave.scalars, 4 * SCALAR_SLOTS)
    for live, kept in _vectors(wave, entry, issue.vector_count, lanes):
        kept.copy_from(live, 4 * lanes)
    with when(~_has(issue, Manner.ACTS_LATE)):
        _act(timing, entry, lanes)
    _land(timing, queue, select(is_tamed, U32.of(0), issue.capacity), lanes)
    flow.run_record(wave, record + issue.size)


def _wait(lanes: int, pointer: Pointer, record: Pointer) -> None:
    wave = WaveRecord(pointer)
    _give_way(WaveTiming(wave.shadow), record)
    for queue in count(QUEUES):
        _land(WaveTiming(wave.shadow), queue, Wait(record).left_pending.item(U32, queue), lanes)
    flow.run_record(wave, record + Wait.record_size)


def _back(lanes: int, wave: Pointer, record: Pointer) -> None:
    finish(0)


class Timekeepers(NamedTuple):
    issue: int
    wait: int
    back: int  # returns from an instruction that has acted


@cache
def handlers(lanes: int) -> Timekeepers:
    bodies = _issue, _wait, _back
    return Timekeepers(*(native_function(f"schedule {each.__name__} {lanes}", partial(each, lanes)) for each in bodies))

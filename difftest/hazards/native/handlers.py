"""The handlers of the records that stand around instructions, and the routines that they share."""

from collections.abc import Callable
from functools import cache, partial, reduce
from operator import or_
from typing import Any, NamedTuple

from difftest.hazards.native import clocks, hits, hook, lds_race, missing_wait, read_log, uninitialized
from difftest.hazards.native.shadow import ACCESSES, QUEUES, WORDS, Group, Mark, Shadow, Trait
from difftest.hazards.queues import Queue
from difftest.isa.instruction import EXEC
from difftest.jit.control import call, count, finish, tail_call, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, UNSIGNED
from difftest.state import flow
from difftest.state.records import Cluster, Wave


class Entrance(Layout):
    """Begins a block."""

    handler = Field(Pointer)
    site = Field(U32)


class Wait(Layout):
    handler = Field(Pointer)
    left_pending = Array(U32, QUEUES)


def _enter(pointer: Pointer, record: Pointer) -> None:
    wave = Wave(pointer)
    shadow = Shadow(wave.shadow)
    with when(Group(shadow.group).started != Cluster(wave.cluster).index + 1, likely=False):
        call(shadow.launch.start_cluster, shadow.pointer, wave.cluster)
    hits.note_edge(shadow, Entrance(record).site)
    flow.run_record(wave, record + Entrance.record_size)


def _start_cluster(lanes: int, pointer: Pointer, cluster: Pointer) -> None:
    """None of its waves has run yet."""
    group = Group(Shadow(pointer).group)
    group.started, group.horizon, group.lds_has_garbage = Cluster(cluster).index + 1, 0, 0
    for index in count(Shadow(pointer).launch.waves):
        shadow = Shadow.nth(group.shadows, index)
        shadow.block = 0
        shadow.pending.clear(8 * WORDS)
        clocks.forget_earlier_clusters(shadow)
        uninitialized.start_wave(shadow, lanes)
        with when(Wave(shadow.real).index == 0):
            lds_race.forget_writes(shadow)
    finish(0)


def _wait(wave: Pointer, record: Pointer) -> None:
    shadow = Shadow(Wave(wave).shadow)
    clocks.wait(shadow, Wait(record).left_pending.load(U32, QUEUES))
    missing_wait.note_wait(shadow)
    flow.run_record(Wave(wave), record + Wait.record_size)


def _guard(probes: int, pointer: Pointer, record: Pointer) -> None:
    """For an instruction that only touches registers: nearly always, none of them is pending or differs."""
    wave, mark = Wave(pointer), Mark(record)
    shadow, each = Shadow(wave.shadow), map(mark.probe, range(probes))
    watched = (probe.touched & (probe.word(shadow.pending) | probe.word(shadow.differs)) for probe in each)
    with when(reduce(or_, watched, U64.of(0)) == 0, likely=True):
        flow.run_record(wave, record + mark.plain_at)
    tail_call(mark.inspect, pointer, record)


def _inspect(lanes: int, pointer: Pointer, record: Pointer) -> None:
    wave, mark = Wave(pointer), Mark(record)
    shadow = Shadow(wave.shadow)
    shadow.mark, shadow.traits, shadow.queues = record, mark.traits, 0
    shadow.meets_garbage, shadow.stores = 0, 0
    shadow.exec = (wave.scalars + 4 * EXEC).load(UNSIGNED[lanes]).to(U64)
    missing_wait.check(shadow, mark)
    with when(shadow.has(Trait.IS_PURE)), when(~uninitialized.needs_twin(shadow, mark, lanes)):
        uninitialized.define_results(shadow, mark)
        flow.run_record(wave, record + mark.plain_at)
    uninitialized.find_source(shadow, mark, lanes)
    with when(shadow.has(Trait.HAS_TWIN) & ~shadow.has(Trait.KEEPS_OPERANDS)):
        uninitialized.refresh_twin(shadow, mark, lanes)
    with when(~shadow.has(Trait.HAS_TWIN)):
        uninitialized.check_control(shadow, lanes)
        uninitialized.define_results(shadow, mark)
    with when((mark.queue != Queue.NONE) & ~shadow.has(Trait.FLAT)):
        clocks.enter_queue(shadow, mark.queue)
    flow.run_record(wave, mark.probe(mark.probe_count).pointer)


def _conclude(lanes: int, pointer: Pointer, _: Pointer) -> None:
    shadow = Shadow(Wave(pointer).shadow)
    mark = Mark(shadow.mark)
    clocks.wake(shadow)
    with when(shadow.queues != 0):
        missing_wait.note_loads(shadow, mark)
    with when(shadow.has(Trait.KEEPS_OPERANDS)):
        with when(shadow.meets_garbage | shadow.stores == 0), when(~uninitialized.needs_twin(shadow, mark, lanes)):
            uninitialized.define_results(shadow, mark)
            flow.run_record(Wave(pointer), mark.pointer + mark.end_at)
        uninitialized.refresh_twin(shadow, mark, lanes)
    with when(shadow.has(Trait.HAS_TWIN)):
        uninitialized.run_twin(shadow, mark, lanes)
    flow.run_record(Wave(pointer), mark.pointer + mark.end_at)


def _return(wave: Pointer, record: Pointer) -> None:
    finish(0)


def _compiled(body: Callable[..., None], *constants: int) -> int:
    return native_function(f"{body.__module__} {body.__name__} {constants}", partial(body, *constants))


@cache
def guard(probes: int) -> int:
    return _compiled(_guard, probes)


class Handlers(NamedTuple):
    enter: int
    wait: int
    inspect: int
    conclude: int
    back: int  # returns from the twin's instruction
    routines: dict[str, Any]  # by their fields in a Run


@cache
def handlers(lanes: int) -> Handlers:
    routines = {
        "report": _compiled(hits.keep_if_new),
        "check_access": tuple(_compiled(hook.check_access, *each, lanes) for each in ACCESSES),
        "check_overrun": tuple(_compiled(hook.check_overrun, stores, lanes) for stores in (False, True)),
        "settle_log": _compiled(read_log.settle, lanes),
        "arrive": _compiled(clocks.arrive),
        "start_cluster": _compiled(_start_cluster, lanes),
    }
    inspect, conclude = _compiled(_inspect, lanes), _compiled(_conclude, lanes)
    return Handlers(_compiled(_enter), _compiled(_wait), inspect, conclude, _compiled(_return), routines)

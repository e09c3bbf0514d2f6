"""The handlers of the records that stand around instructions, and the routines that they share."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from operator import or_
from typing import Any, NamedTuple

from difftest.hazards.native import clocks, hits, partial_lanes, tentative, twin
from difftest.hazards.native.accesses import WaveAccess, pieces
from difftest.hazards.native.shadow import ACCESSES, DROPS, QUEUES, WORDS, ClusterShadow, Marker, Shadow, Trait
from difftest.hazards.plugin import Plugin
from difftest.isa.instruction import EXEC
from difftest.jit.control import call, count, finish, tail_call, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, UNSIGNED, select
from difftest.semantics.facts import Queue
from difftest.state import flow
from difftest.state.hooks import Space
from difftest.state.records import Cluster, WaveRecord

Checks = Sequence[type[Plugin]]  # a tuple, as caches key on it


class Entrance(Layout):
    """Begins a block."""

    handler = Field(Pointer)
    site = Field(U32)


class Wait(Layout):
    handler = Field(Pointer)
    left_pending = Array(U32, QUEUES)


def ask(checks: Checks, hook: str, shadow: Shadow, *arguments: object) -> list[Any]:
    return [getattr(check, hook)(shadow.in_seat(seat), *arguments) for seat, check in enumerate(checks)]


def tell(checks: Checks, hook: str, shadow: Shadow, *arguments: object) -> None:
    ask(checks, hook, shadow, *arguments)


def _enter(checks: Checks, pointer: Pointer, record: Pointer) -> None:
    wave = WaveRecord(pointer)
    shadow = Shadow(wave.shadow)
    with when(ClusterShadow(shadow.group).started != Cluster(wave.cluster).index + 1, likely=False):
        call(shadow.launch.start_cluster, shadow.pointer, wave.cluster)
    tell(checks, "entered", shadow, Entrance(record).site)
    flow.run_record(wave, record + Entrance.record_size)


def _start_cluster(checks: Checks, lanes: int, pointer: Pointer, cluster: Pointer) -> None:
    """None of its waves has run yet."""
    group = ClusterShadow(Shadow(pointer).group)
    group.started, group.lds_has_garbage = Cluster(cluster).index + 1, 0
    clocks.forget_earlier_clusters(Shadow(group.shadows))
    for index in count(Shadow(pointer).launch.waves):
        shadow = Shadow.nth(group.shadows, index)
        shadow.pending.clear(8 * WORDS)
        twin.start_wave(shadow, lanes)
        tell(checks, "started", shadow)
    finish(0)


def note_wait(checks: Checks, shadow: Shadow, left_pending: U32) -> None:
    clocks.wait(shadow, left_pending)
    tell(checks, "waited", shadow)


def _note_loads(checks: Checks, shadow: Pointer, mark: Pointer) -> None:
    tell(checks, "issued", Shadow(shadow), Marker(mark))
    finish(0)


def _wait(checks: Checks, wave: Pointer, record: Pointer) -> None:
    note_wait(checks, Shadow(WaveRecord(wave).shadow), Wait(record).left_pending.load(U32, QUEUES))
    flow.run_record(WaveRecord(wave), record + Wait.record_size)


def _guard(probes: int, pointer: Pointer, record: Pointer) -> None:
    """For an instruction that only touches registers: nearly always, none of them is pending or differs."""
    wave, mark = WaveRecord(pointer), Marker(record)
    shadow, each = Shadow(wave.shadow), map(mark.probe, range(probes))
    watched = (probe.touched & (probe.word(shadow.pending) | probe.word(shadow.differs)) for probe in each)
    with when(reduce(or_, watched, U64.of(0)) == 0, likely=True):
        flow.run_record(wave, record + mark.plain_at)
    tail_call(mark.inspect, pointer, record)


def _inspect(checks: Checks, lanes: int, pointer: Pointer, record: Pointer) -> None:
    wave, mark = WaveRecord(pointer), Marker(record)
    shadow = Shadow(wave.shadow)
    shadow.mark, shadow.traits, shadow.queues = record, mark.traits, 0
    shadow.meets_garbage, shadow.reads_outside, shadow.meets_host, shadow.twin_must_store = 0, 0, 0, 0
    shadow.exec = (wave.scalars + 4 * EXEC).load(UNSIGNED[lanes]).to(U64)
    tell(checks, "before", shadow, mark)
    with when(shadow.has(Trait.IS_PURE)), when(~twin.needs_twin(shadow, mark, lanes)):
        twin.define_results(shadow, mark)
        flow.run_record(wave, record + mark.plain_at)
    twin.find_source(shadow, mark, lanes)
    with when(shadow.has(Trait.HAS_TWIN) & ~shadow.has(Trait.KEEPS_OPERANDS)):
        twin.refresh_twin(shadow, mark, lanes)
    with when(~shadow.has(Trait.HAS_TWIN)):
        twin.check_control(shadow, lanes, partial(tell, checks, "differed", shadow))
        twin.define_results(shadow, mark)
    with when((mark.queue != Queue.NONE) & ~shadow.has(Trait.FLAT)):
        clocks.enter_queue(shadow, mark.queue)
    flow.run_record(wave, mark.probe(mark.probe_count).pointer)


def _conclude(checks: Checks, lanes: int, pointer: Pointer, _: Pointer) -> None:
    shadow = Shadow(WaveRecord(pointer).shadow)
    mark = Marker(shadow.mark)
    clocks.wake(shadow)
    with when(shadow.queues != 0):
        tell(checks, "issued", shadow, mark)
    with when(shadow.has(Trait.COUNTS_TWICE), likely=False):
        for queue in mark.queue, U32.of(Queue.LDS):
            clocks.enter_queue(shadow, queue)
    with when(shadow.has(Trait.HAS_TWIN)):
        with when(shadow.meets_garbage | shadow.twin_must_store == 0), when(~twin.needs_twin(shadow, mark, lanes)):
            twin.define_results(shadow, mark)
            flow.run_record(WaveRecord(pointer), mark.pointer + mark.end_at)
        with when(shadow.has(Trait.KEEPS_OPERANDS)):
            twin.refresh_twin(shadow, mark, lanes)
        twin.run_twin(shadow, mark, lanes, partial(tell, checks, "differed", shadow))
    flow.run_record(WaveRecord(pointer), mark.pointer + mark.end_at)


def _screen_store(checks: Checks, lanes: int, pointer: Pointer, argument: Pointer) -> None:
    """For one to global memory in hot code. It says whether the store needs `before_store` and the checkers."""
    shadow, access = Shadow(pointer), WaveAccess(argument, Space.GLOBAL, True, lanes)
    access.queue = Marker(shadow.mark).queue
    is_minded = reduce(or_, ask(checks, "minds_store", shadow, access))
    finish((is_minded | (not any(check.knows_written for check in checks))).to(U32))


def _take_store(lanes: int, pointer: Pointer, argument: Pointer) -> None:
    twin.take_store(Shadow(pointer), WaveAccess(argument, Space.GLOBAL, True, lanes))
    finish(0)


def _before_store(lanes: int, pointer: Pointer, argument: Pointer) -> None:
    """To global memory. It says if the store must not be made."""
    shadow = Shadow(pointer)
    shadow.reaches_copy = 0
    for piece in pieces(shadow, WaveAccess(argument, Space.GLOBAL, True, lanes)):
        with when(~tentative.back_up(shadow, piece), likely=False):
            finish(1)
        with when(shadow.in_twin == 0):
            piece.old_bytes.copy_from(piece.memory, piece.size)
            twin.prepare_store(shadow, piece)
    finish(0)


def _check_access(checks: Checks, space: Space, stores: bool, lanes: int, pointer: Pointer, argument: Pointer) -> None:
    shadow, access = Shadow(pointer), WaveAccess(argument, space, stores, lanes)
    twin.note_addresses(shadow, access)
    with when(shadow.in_twin != 0, likely=False):
        if space is Space.GLOBAL and stores:
            twin.check_store(shadow, access, partial(tell, checks, "differed", shadow))
        finish(0)
    twin.note_access(shadow, access, any(check.knows_written for check in checks))
    _enter_queue(shadow, access)
    tell(checks, "accessed", shadow, access)
    if stores:
        twin.note_store(shadow, access)
    finish(0)


def _check_dropped(checks: Checks, space: Space, stores: bool, lanes: int, pointer: Pointer, argument: Pointer) -> None:
    shadow, access = Shadow(pointer), WaveAccess(argument, space, stores, lanes)
    with when(shadow.in_twin == 0):
        _enter_queue(shadow, access)
        tell(checks, "dropped", shadow, access)
    finish(0)


def _enter_queue(shadow: Shadow, access: WaveAccess) -> None:
    access.queue = Marker(shadow.mark).queue
    if access.space is Space.LDS:
        access.queue = select(shadow.has(Trait.FLAT), U32.of(Queue.LDS), access.queue)
    clocks.enter_queue(shadow, access.queue)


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
    routines: dict[str, Any]  # by their fields in a LaunchShadow


@cache
def are_ours(checks: Checks) -> bool:
    return all(check.__module__.startswith("difftest.") for check in checks)


def key_of(checks: Checks) -> str:
    """The code cache knows no other source than ours."""
    return str(checks if are_ours(checks) else list(map(id, checks)))


@cache
def handlers(checks: Checks, lanes: int) -> Handlers:
    def compiled(body: Callable[..., None], *constants: int) -> int:
        key = f"{body.__name__} {key_of(checks)} {constants}"
        return native_function(key, partial(body, checks, *constants), persistent=are_ours(checks))

    routines = {
        "report": _compiled(hits.keep_if_new),
        "check_access": tuple(compiled(_check_access, *each, lanes) for each in ACCESSES),
        "check_dropped": tuple(compiled(_check_dropped, *each, lanes) for each in DROPS),
        "before_store": _compiled(_before_store, lanes),
        "screen_store": compiled(_screen_store, lanes),
        "take_store": _compiled(_take_store, lanes),
        "meets_garbage": _compiled(twin.meets_garbage, lanes),
        "find_garbage": _compiled(partial_lanes.find_garbage, lanes),
        "define_parts": _compiled(partial_lanes.define_parts, lanes),
        "note_loads": compiled(_note_loads),
        "arrive": _compiled(clocks.arrive),
        "start_cluster": compiled(_start_cluster, lanes),
    }
    inspect, conclude = compiled(_inspect, lanes), compiled(_conclude, lanes)
    return Handlers(compiled(_enter), compiled(_wait), inspect, conclude, _compiled(_return), routines)

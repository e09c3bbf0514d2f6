"""The native loop of one thread: claim a cluster, start its waves, and run them in turn until Python is needed."""

import ctypes
from collections.abc import Callable
from functools import cache

from difftest.jit.builder import builder
from difftest.jit.control import Variable, call, count, finish, loop, when
from difftest.jit.native import native_function
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U8, U32, U64, select
from difftest.state.ordering import has_turn
from difftest.state.records import (
    FIRST_AGPR,
    NAMED_BARRIERS,
    NEVER,
    VECTOR_FILE,
    Barrier,
    Claim,
    Cluster,
    Exit,
    LaunchRecord,
    Template,
    WaveRecord,
    Workgroup,
)

QUANTUM = 4096  # instructions before the next wave's turn
POLLS_BEFORE_PARKING = 128
_INSTRUCTIONS_IN_BATCH = 1 << 17
_BATCHES_FOR_EACH_THREAD = 8  # in what is left, at least, so that the threads finish together
_FLOAT_ENVIRONMENT_BYTES = 64
_DEFAULT_ENVIRONMENT = "inttoptr (i64 -1 to ptr)"  # Linux's FE_DFL_ENV; llvm.reset.fpenv leaves the x87 stack full


def _wave(cluster: Cluster, index: U32) -> WaveRecord:
    return WaveRecord(cluster.waves + index.to(U64) * LaunchRecord(cluster.launch).wave_stride)


def _start_cluster(cluster: Cluster, lanes: int) -> None:
    launch = LaunchRecord(cluster.launch)
    grid = [launch.grid.item(U32, axis).to(U64) for axis in range(3)]
    place = Variable(cluster.index)
    with when(~launch.chosen.is_null(), likely=False):
        place.value = launch.chosen.item(U64, cluster.index)
    x, y, z = Variable(place.value), Variable(U64.of(0)), Variable(U64.of(0))
    with when(place.value >= grid[0]):  # a division takes as long as several instructions
        row = place.value // grid[0]
        x.value, y.value, z.value = place.value - row * grid[0], row % grid[1], row // grid[1]
    ids = [x.value, y.value, z.value]
    cluster.barrier.clear(Barrier.record_size)
    Barrier(cluster.barrier).members = launch.workgroups_in_cluster
    is_last = [(ids[axis] + 1 == grid[axis]).to(U32) for axis in range(3)]
    shape = (is_last[0] | is_last[1] << 1 | is_last[2] << 2) * launch.has_partial_workgroups
    cluster.live_waves = 0
    cluster.cursor = 0
    cluster.polls = 0
    for member in count(launch.workgroups_in_cluster):
        workgroup = Workgroup.nth(cluster.workgroups, member)
        flat_id = U64.of(0)
        for axis in reversed(range(3)):
            size = launch.cluster_size.item(U32, axis)
            workgroup.id.set_item(axis, ids[axis].to(U32) * size + workgroup.place.item(U32, axis))
            flat_id = flat_id * grid[axis] * size.to(U64) + workgroup.id.item(U32, axis).to(U64)
        workgroup.barriers.clear((1 + NAMED_BARRIERS) * Barrier.record_size)
        with when(launch.lds_size != 0):
            workgroup.lds.clear(launch.lds_size)
        for index in count(launch.waves_in_workgroup):
            wave = _start_wave(cluster, member * launch.waves_in_workgroup + index, shape, ids, lanes)
            exists = (wave.awaited_count != NEVER).to(U32)
            cluster.live_waves += exists
            Barrier(workgroup.barriers).members += exists
            with when(~launch.selected.is_null()), when(launch.selected.item(U8, flat_id) == 0):
                wave.recorded = 0


def _start_wave(cluster: Cluster, index: U32, shape: U32, ids: list[U64], lanes: int) -> WaveRecord:
    launch, wave = LaunchRecord(cluster.launch), _wave(cluster, index)
    template = Template.nth(launch.templates, shape * launch.waves_in_workgroup + index)
    vectors = wave.pointer + VECTOR_FILE
    wave.pointer.copy_from(template.wave, WaveRecord.offset_of("launch"))
    wave.awaited = Workgroup(wave.workgroup).barriers
    vectors.copy_from(template.workitem_ids, 3 * 4 * lanes)
    for register in count(launch.vgprs - 3):
        (vectors + (register + 3) * 4 * lanes).clear(4 * lanes)
    with when(launch.agprs != 0):
        (vectors + FIRST_AGPR * 4 * lanes).clear(launch.agprs * 4 * lanes)
    with when(wave.scratch_size != 0):
        wave.scratch.clear(wave.scratch_size * lanes)
    for axis in range(3):
        register, shift = launch.id_registers.item(U32, axis), launch.id_shifts.item(U32, axis)
        wave.scalars.set_item(register, wave.scalars.item(U32, register) | ids[axis].to(U32) << shift)
    return wave


def _claim_next(cluster: Cluster) -> None:
    """Neighbours share cache lines, and a claim waits for all earlier stores, so clusters are taken in batches.

    Long ones that take turns are not: each would keep the other threads waiting for the whole batch.
    """
    claim = Claim(cluster.claim)
    with when(claim.next == claim.end):
        launch, length = LaunchRecord(cluster.launch), cluster.executed - cluster.executed_before
        share = launch.clusters.saturating_sub(claim.end) // (launch.threads * _BATCHES_FOR_EACH_THREAD).to(U64)
        is_alone = (length == 0) | ((length >= QUANTUM) & (cluster.takes_turns != 0))
        batch = select(is_alone, U64.of(1), share.min(U64.of(_INSTRUCTIONS_IN_BATCH) // length.max(1)).max(1))
        claim.next = (cluster.launch + LaunchRecord.offset_of("next_cluster")).fetch_add(batch)
        claim.end = claim.next + batch
    cluster.index, cluster.executed_before = claim.next, cluster.executed
    claim.next += 1
    (cluster.claim + Claim.offset_of("index")).release(cluster.index)


def _schedule(cluster: Cluster, lanes: int, stop: Callable[[U32 | Exit], None]) -> None:
    launch, blocked = LaunchRecord(cluster.launch), Variable(U32.of(0))
    waves = launch.workgroups_in_cluster * launch.waves_in_workgroup
    with loop():
        with when(cluster.live_waves == 0):
            with when(cluster.claim.is_null()):
                stop(Exit.DONE)
            _claim_next(cluster)
            with when(cluster.index >= (launch.pointer + LaunchRecord.offset_of("clusters")).acquire()):
                stop(Exit.DONE)
            _start_cluster(cluster, lanes)
            with when(cluster.announces_start != 0, likely=False):
                cluster.announces_start = 0
                stop(Exit.STARTED)
        # Where a slice ends must not depend on what an earlier run, or another thread, has translated.
        with when(cluster.executed >= cluster.slice_end, likely=False), when(cluster.is_mid_turn == 0):
            stop(Exit.SLICE)
        with when(cluster.polls >= POLLS_BEFORE_PARKING, likely=False):
            stop(Exit.PARK)
        wave = _wave(cluster, cluster.cursor)
        blocked.value += 1
        with when(wave.awaited.load(U64) >= wave.awaited_count):
            before = wave.steps
            reason = call(wave.resume.load(Pointer), wave.pointer, wave.resume)
            cluster.executed += wave.steps - before
            cluster.is_mid_turn = select((reason == Exit.HOT) | (reason == Exit.TRANSLATE), U32.of(1), 0)
            with when(reason != Exit.YIELD, likely=False):
                stop(reason)
            wave.deadline = wave.steps + QUANTUM
            blocked.value = U32.of(0)
            # It takes an atomic to ring, so the wave that just ran did that if its cluster has the turn.
            has_doorbell = ~launch.doorbell.is_null()
            with when(has_doorbell, likely=False), when(has_turn(cluster)), when(launch.doorbell.acquire() != 0):
                stop(Exit.HOSTCALL)
        with when(blocked.value > waves, likely=False):
            stop(Exit.DEADLOCK)
        cluster.cursor += 1
        with when(cluster.cursor == waves):
            cluster.cursor = 0


@cache
def scheduler(lanes: int) -> Callable[[int, None], int]:
    """Takes the address of a Cluster, returns an Exit, and holds no GIL in between."""

    def body(cluster: Pointer, _: Pointer) -> None:
        # A library built with -ffast-math leaves the whole process flushing denormals.
        saved = stack(_FLOAT_ENVIRONMENT_BYTES)
        builder().call("i32", "fegetenv", ("ptr", saved.ir))
        builder().call("i32", "fesetenv", ("ptr", _DEFAULT_ENVIRONMENT))

        def stop(reason: U32 | Exit) -> None:
            builder().call("i32", "fesetenv", ("ptr", saved.ir))
            finish(reason)

        _schedule(Cluster(cluster), lanes, stop)

    signature = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)
    return signature(native_function(f"scheduler {lanes}", body))

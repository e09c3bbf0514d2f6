"""Loads that reach a little outside a buffer. Hardware maps far more than a buffer's own bytes, so they go on."""

from difftest.jit.control import Variable, block, call, count, finish, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U8, U32, U64, Bool, select
from difftest.state.records import GARBAGE, Cluster, Extent, LaunchRecord, WaveRecord, Workgroup
from difftest.state.region_search import regions_around
from difftest.state.step import WaveStep

NEAR = 2 << 20  # bytes; runtimes carve buffers out of blocks of this size
MOST_OVER_READS = 1024  # in a cluster's log; one more would add nothing to the finding


class OverRead(Layout):
    """The first by one instruction around one buffer."""

    record = Field(Pointer)
    start = Field(U64)  # of the buffer
    cluster = Field(U64)
    steps = Field(U64)
    lanes = Field(U64)
    address = Field(U64)
    reach = Field(U64)  # the most bytes by which any of them lay outside
    wave = Field(U32)
    workgroup = Array(U32, 3)


class _Load(Layout):
    record = Field(Pointer)
    data = Field(Pointer)
    address = Field(U64)
    size = Field(U64)
    lanes = Field(U64)


def loads_near_buffer(step: WaveStep, address: U64, size: U32, data: Pointer, lanes: U64) -> Bool:
    """For a load that does not fit any buffer. If it is near one, this fills in the data."""
    load = _Load(stack(_Load.record_size))
    load.record, load.data, load.address, load.size, load.lanes = step.record, data, address, size.to(U64), lanes
    is_near = call(step.launch.over_read, step.wave.pointer, load.pointer) != 0
    for hook in step.hooks:
        hook.read_unwritten(step)
    return is_near


def _outside_byte(launch: LaunchRecord, address: U64) -> U8:
    return select(launch.view != 0, U32.of(GARBAGE) >> 8 * (address.to(U32) & 3), 0).to(U8)


def fill_as_outside(step: WaveStep, address: U64, size: U32, data: Pointer) -> None:
    """For a load that may reach outside its buffer, as long as it does not use those bytes."""
    for index in count(size):
        data.set_item(index, _outside_byte(step.launch, address + index.to(U64)))
    for hook in step.hooks:
        hook.read_unwritten(step)


def over_read(pointer: Pointer, argument: Pointer) -> None:
    """The routine that all handlers share, so that none grows by it."""
    wave, load = WaveRecord(pointer), _Load(argument)
    launch = LaunchRecord(wave.launch)
    below, above = regions_around(launch, load.address, missing=launch.nothing)
    past = select(below.is_buffer != 0, load.address - below.start + load.size - below.size, U64.of(-1))
    before = select(above.is_buffer != 0, above.start - load.address, U64.of(-1))
    is_forbidden = load.address - below.start < below.forbidden
    with when(is_forbidden | (past.min(before) > NEAR) | (load.address + load.size < load.address)):
        finish(0)
    buffer = Extent(select(past <= before, below.pointer, above.pointer))
    for index in count(load.size.to(U32)):
        address = load.address + index.to(U64)
        byte = Variable(_outside_byte(launch, address))
        for each in below, above:
            with when(address - each.start < each.readable):
                byte.value = each.host(launch.view).item(U8, address - each.start)
        load.data.set_item(index, byte.value)
    with when(launch.view == 0):
        _note(wave, load, buffer, past.min(before))
    finish(1)


def _note(wave: WaveRecord, load: _Load, buffer: Extent, reach: U64) -> None:
    cluster = Cluster(wave.cluster)
    with block() as noted:
        for age in count(cluster.over_read_count):
            known = OverRead.nth(cluster.over_reads, cluster.over_read_count - 1 - age)
            with when((known.record - load.record == 0) & (known.start == buffer.start)):
                known.reach = known.reach.max(reach)
                with when((known.cluster == cluster.index) & (known.wave == wave.index) & (known.steps == wave.steps)):
                    known.lanes |= load.lanes
                noted.leave()
        noted.leave_if(cluster.over_read_count == MOST_OVER_READS)
        new = OverRead.nth(cluster.over_reads, cluster.over_read_count)
        new.record, new.start, new.lanes, new.address = load.record, buffer.start, load.lanes, load.address
        new.cluster, new.wave, new.steps, new.reach = cluster.index, wave.index, wave.steps, reach
        new.workgroup.copy_from(Workgroup(wave.workgroup).id, 3 * 4)
        cluster.over_read_count += 1

"""DS instructions."""

from collections.abc import Callable
from functools import partial

from difftest.isa.instruction import M0
from difftest.jit.control import set_bits, when
from difftest.jit.pointers import spilled
from difftest.jit.values import I32, U32, U64, UNSIGNED, Value, select
from difftest.semantics.alu.lanes import gathered
from difftest.semantics.facts import Action, Implicit, Lanes, Queue
from difftest.semantics.memory import transfers
from difftest.semantics.memory.atomics import SWAP, Atomic, Unit, named_atomics
from difftest.semantics.memory.transfers import ELEMENTS, DataType, Perform, Reach
from difftest.semantics.registry import instruction
from difftest.state import memory
from difftest.state.hooks import Space
from difftest.state.memory import Staging
from difftest.state.step import WaveStep

_BARRIER_COUNT_BITS = 29


def _reaching(addresses: Callable[[WaveStep], U32]) -> Reach:
    def reach(step: WaveStep, staging: Staging, perform: Perform) -> None:
        perform(staging.access(Space.LDS, addresses(step), step.exec))

    return reach


def lds_addresses(step: WaveStep) -> U32:
    return step.read("addr", U32) + step.immediate("offset")


def _address_in_m0(step: WaveStep) -> U32:
    return step.scalar(M0).field(0, step.target.lds_bits_in_m0) + step.immediate("offset")


_reach = _reaching(lds_addresses)
_reach_by_lane_id = _reaching(lambda step: step.lane_ids * 4 + _address_in_m0(step))


def _distance(step: WaveStep, which: int, size: int) -> U32:
    unit = 64 * size if "st64" in step.form.name or "stride64" in step.form.name else size
    return step.immediate(f"offset{which}") * unit


def _reach_one_of_two(which: int, size: int) -> Reach:
    return _reaching(lambda step: step.read("addr", U32) + _distance(step, which, size))


def _load_two(size: int, step: WaveStep) -> None:
    def write(parts: list[Staging]) -> None:
        step.write_dwords("vdst", [dword for part in parts for dword in part.dwords()])

    addresses, distances = step.read("addr", U32), [_distance(step, which, size) for which in range(2)]

    with step.block_for_shortcuts() as done:
        if done:
            for parts in memory.quick_lds_loads(step, addresses, distances, size):
                write(parts)
                done.leave()
        write([transfers.fetch(step, size, _reach_one_of_two(which, size)) for which in range(2)])


def _store_two(size: int, step: WaveStep) -> None:
    """Equal offsets ask for one store, of the first operand."""
    transfers.store(DataType(size), _reach_one_of_two(0, size), step)
    with when(step.immediate("offset0") != step.immediate("offset1"), likely=True):
        transfers.store(DataType(size), _reach_one_of_two(1, size), step, "data1")


def _exchange_two(size: int, step: WaveStep) -> None:
    kind = UNSIGNED[8 * size]
    with when(step.immediate("offset0") == step.immediate("offset1"), likely=False):
        step.refuse("an exchange at two equal offsets")  # the manuals' text and pseudocode disagree
    parts = [
        transfers.update(step, SWAP, kind, [step.read(f"data{which}", kind)], _reach_one_of_two(which, size))
        for which in range(2)
    ]
    step.write_dwords("vdst", [dword for part in parts for dword in part.dwords()])


def _update(atomic: Atomic, kind: type[Value], step: WaveStep) -> None:
    operands = [step.read(f"data{index}", kind) for index in range(atomic.operands)]
    old = transfers.update(step, atomic, kind, operands, _reach)
    if step.has("vdst"):
        step.write_dwords("vdst", old.dwords())


def _update_from_memory(atomic: Atomic, kind: type[Value], step: WaveStep) -> None:
    """The operand lies a signed number of dwords from the place to update."""
    offset, addresses = step.immediate("offset"), step.read("addr", U32)
    with when(offset.bit(15), likely=False):
        step.refuse("a second address that is packed into the first")
    sources = addresses + offset.view(I32).field(0, 15).view(U32) * 4
    operand = transfers.fetch(step, kind.bits // 8, _reaching(lambda _: sources)).values(kind)
    transfers.update(step, atomic, kind, [operand], _reaching(lambda _: addresses))


@instruction("ds_condxchg32_rtn_b64", "offset", action=Action.ATOMIC, update="condxchg")
def exchange_marked_dwords(step: WaveStep) -> None:
    def exchange(_: Unit, old: U64, data: U64) -> U64:
        return select(data.view(U32).bit(31), data.view(U32) & 0x7FFF_FFFF, old.view(U32)).view(U64)

    addresses = lds_addresses(step)
    with when(step.mask_of(addresses > 0xFFFF) != 0, likely=False):
        step.refuse("a conditional exchange above 64 KiB")
    old = transfers.update(step, Atomic(exchange), U64, [step.read("data0", U64)], _reaching(lambda _: addresses & ~7))
    step.write_dwords("vdst", old.dwords())


def _arrived(word: U64, arrivals: U64) -> U64:
    """An LDS barrier: a borrow from the pending count steps the phase down, and the count is then reloaded."""
    count_mask = (1 << _BARRIER_COUNT_BITS) - 1
    low, taken = word.to(U32), arrivals.to(U32)
    reloaded = low - taken & ~count_mask | word.field(32, 16).to(U32)
    return word & ~0xFFFF_FFFF | select(low & count_mask < taken, reloaded, low - taken).to(U64)


ARRIVE = Atomic(lambda unit, word, arrivals: _arrived(word, arrivals), name="arrive")


@instruction("ds_atomic_async_barrier_arrive_b64", "offset", queue=Queue.ASYNC_LOAD, **ARRIVE.facts)
def arrive_after_async_loads(step: WaveStep) -> None:
    transfers.update(step, ARRIVE, U64, [U64.of(1)], _reach)


@instruction("ds_{append,consume}", "offset", action=Action.ATOMIC, update="add", reads=Implicit.M0, lanes=Lanes.ANY)
def count_active_lanes(step: WaveStep) -> None:
    active = step.exec.count_ones().to(U32)
    change = active if step.form.name == "ds_append" else -active
    with when(step.exec != 0):
        address = _address_in_m0(step).to(U64)
        step.write("vdst", memory.update_by_wave(step, Space.LDS, address, U32, lambda old: change + old))


def _permuted_lanes(step: WaveStep) -> U32:
    lanes = lds_addresses(step) >> 2
    return lanes & 31 | step.lane_ids & 32 if step.target.half_wave_permutes else lanes & step.lanes - 1


@instruction("ds_bpermute_{b32,fi_b32}", "offset", lanes=Lanes.ANY, space=None)
def pull_lanes(step: WaveStep) -> None:
    data = step.read("data0", U32)
    visible = data if "_fi_" in step.form.name else select(step.active, data, 0)
    step.write("vdst", gathered(step, visible, _permuted_lanes(step)))


@instruction("ds_permute_b32", "offset", lanes=Lanes.ANY, space=None)
def push_lanes(step: WaveStep) -> None:
    data, destinations = spilled(step.read("data0", U32)), spilled(_permuted_lanes(step))
    received = spilled(U32.of(0).spread(step.lanes))
    for lane in set_bits(step.exec):
        received.set_item(destinations.item(U32, lane), data.item(U32, lane))
    step.write("vdst", received.load(U32, step.lanes))


def _swizzle_source(pattern: int, lane: int) -> int:
    mask = pattern & 31
    if pattern >= 0xE000:  # the bit reversal of an FFT
        reversed_lane = int(f"{lane & 31:05b}"[::-1], 2)
        return lane & 32 | reversed_lane >> mask.bit_count() | lane & mask
    if pattern >= 0xC000:
        amount = pattern >> 5 & 31
        return lane & 32 | lane & mask | (lane - amount if pattern >> 10 & 1 else lane + amount) & 31 & ~mask
    if pattern >= 0x8000:
        return lane & ~3 | pattern >> 2 * (lane & 3) & 3
    return lane & 32 | (lane & mask | pattern >> 5 & 31) ^ pattern >> 10 & 31


@instruction("ds_swizzle_b32", lanes=Lanes.ANY, space=None)
def swizzle(step: WaveStep) -> None:
    sources = [_swizzle_source(step.modifier("offset"), lane) for lane in range(step.lanes)]
    step.write("vdst", select(step.active, step.read("addr", U32), 0).shuffle(sources))


for _verbs, _move, _action in (
    ("{read,load}", transfers.load, Action.LOAD),
    ("{write,store}", transfers.store, Action.STORE),
):
    for _suffix, _element in ELEMENTS.items():
        instruction(f"ds_{_verbs}_{_suffix}", "offset", **_element.moved_by(_action))(partial(_move, _element, _reach))
    _define = instruction(f"ds_{_verbs}_addtid_b32", "offset", action=_action, reads=Implicit.M0, samples_m0=True)
    _define(partial(_move, DataType(4), _reach_by_lane_id))
for _size in 4, 8:
    for _names, _emit, _facts in (
        ("{read2,read2st64,load_2addr,load_2addr_stride64}", _load_two, {"action": Action.LOAD}),
        ("{write2,write2st64,store_2addr,store_2addr_stride64}", _store_two, {"action": Action.STORE}),
        ("{wrxchg2,wrxchg2st64,storexchg_2addr,storexchg_2addr_stride64}_rtn", _exchange_two, SWAP.facts),
    ):
        _define = instruction(f"ds_{_names}_b{8 * _size}", "offset0", "offset1", has_two_addresses=True, **_facts)
        _define(partial(_emit, _size))
    _define = instruction(f"ds_write_src2_b{8 * _size}", "offset", **SWAP.facts)
    _define(partial(_update_from_memory, SWAP, UNSIGNED[8 * _size]))
for _name, _suffix, _atomic, _kind in named_atomics():
    instruction(f"ds_{_name}{{,_rtn}}{_suffix}", "offset", **_atomic.facts)(partial(_update, _atomic, _kind))
    instruction(f"ds_{_name}_src2{_suffix}", "offset", **_atomic.facts)(partial(_update_from_memory, _atomic, _kind))
instruction("ds_atomic_barrier_arrive_rtn_b64", "offset", **ARRIVE.facts)(partial(_update, ARRIVE, U64))

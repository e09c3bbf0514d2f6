"""Tensor loads and stores. Each happens once for the wave, whatever EXEC holds."""

from functools import partial

from difftest.jit.control import Variable, loop, when
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64, Bool, select
from difftest.semantics.facts import Action
from difftest.semantics.memory.lds import ARRIVE
from difftest.semantics.memory.transfers import order_if_coherent
from difftest.semantics.registry import instruction
from difftest.semantics.tensor.tile import Tile, TileRow
from difftest.state import memory
from difftest.state.assumptions import Assumption
from difftest.state.hooks import LARGEST_ACCESS, Space
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

_PIECE = LARGEST_ACCESS  # as long as the longest padding interval


@replaceable
def is_enabled(tile: Tile) -> Bool:
    return tile["count"] != 0


@replaceable
def read_global(step: WaveStep, address: U64, size: U32, data: Pointer) -> None:
    memory.load_by_wave(step, Space.GLOBAL, address, size, data)


@replaceable
def write_global(step: WaveStep, address: U64, size: U32, data: Pointer) -> None:
    memory.store_by_wave(step, Space.GLOBAL, address, size, data)


def _move_row(step: WaveStep, tile: Tile, row: TileRow) -> None:
    """A load writes zeros for elements outside the tensor, and pads. A store skips them, and does not pad."""
    is_load = tile.is_load
    pads = (tile["pad_enable"] != 0) & is_load
    step.assume(Assumption.UNALIGNED_PADDED_ROW, pads & (row.size & 3 != 0))
    interval_bits, gap = tile["pad_interval"] + 3, select(pads, (tile["pad_amount"] + 1) * 4, 0)
    data, done, end = stack(_PIECE), Variable(U64.of(0)), row.size if is_load else row.in_bounds
    with loop() as pieces:
        pieces.leave_if(done.value >= end)
        position = row.position + done.value
        intervals = position >> interval_bits
        size = (end - done.value).min(select(pads, (intervals + 1 << interval_bits) - position, _PIECE)).to(U32)
        lds_address, address = tile["lds_addr"] + position + intervals * gap, row.address + done.value
        if is_load:
            real = row.in_bounds.saturating_sub(done.value).min(size.to(U64)).to(U32)
            with when(real != 0):
                read_global(step, address, real, data)
            with when(real != size):
                (data + real).clear(size - real)
            memory.store_by_wave(step, Space.LDS, lds_address, size, data)
        else:
            memory.load_by_wave(step, Space.LDS, lds_address, size, data)
            write_global(step, address, size, data)
        done.value += size.to(U64)


@instruction("tensor_load_to_lds", action=Action.COPY_TO_LDS)
@instruction("tensor_store_from_lds", action=Action.COPY_FROM_LDS)
def transfer(step: WaveStep) -> None:
    order_if_coherent(step, polls=False)
    tile = Tile(step)
    with when(is_enabled(tile)):
        tile.check()
        for row in tile.rows():
            _move_row(step, tile, row)
        with when(tile["atomic_barrier_enable"] != 0):
            step.assume(Assumption.EMPTY_TILE_ARRIVES, tile.sizes[0] == 0)
            barrier = tile["atomic_barrier_address"].to(U32) * 8
            arrive = partial(ARRIVE.apply, step, Space.LDS)
            memory.update_by_wave(step, Space.LDS, barrier.to(U64), U64, lambda word: arrive(word, U64.of(1)))

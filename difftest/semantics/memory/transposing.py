"""Loads that transpose: each lane reads as usual, and then the lanes trade elements."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from difftest.jit.control import count, when
from difftest.jit.pointers import table
from difftest.jit.values import U16, U32, U64, UNSIGNED
from difftest.semantics.facts import Action, Lanes
from difftest.semantics.memory import transfers
from difftest.semantics.memory.flat import global_addresses
from difftest.semantics.memory.lds import lds_addresses
from difftest.semantics.memory.transfers import IMMEDIATES
from difftest.semantics.registry import instruction
from difftest.state import memory
from difftest.state.assumptions import Assumption
from difftest.state.hooks import Space
from difftest.state.memory import Staging
from difftest.state.replaceable import replaceable
from difftest.state.step import WaveStep

_PIECE = 16  # lanes


class Transpose(NamedTuple):
    size: int  # bytes that a lane reads
    bits: int  # of an element
    source: Callable[[int, int], int]  # the lane that supplies a lane's element e; which of its elements is fixed below


_TRANSPOSES = {
    "{ds,global}_load_tr16_b128 global_load_tr_b128": Transpose(16, 16, lambda lane, e: (lane & 24) + e),
    "{ds,global}_load_tr8_b64 global_load_tr_b64": Transpose(
        8, 8, lambda lane, e: (lane & 16) + 4 * (lane // 8 % 2) + e % 4 + 8 * (e // 4)
    ),
    "{ds,global}_load_tr4_b64": Transpose(8, 4, lambda lane, e: 8 * (lane // 16) + e % 8 + 16 * (e // 8)),
    "{ds,global}_load_tr6_b96": Transpose(12, 6, lambda lane, e: 4 * (lane // 16) + e % 4 + 8 * (e // 4)),
    "ds_read_b64_tr_b16": Transpose(8, 16, lambda lane, e: (lane & 48) + lane // 4 % 4 + 4 * e),
    "ds_read_b64_tr_b8": Transpose(8, 8, lambda lane, e: (lane & 48) + lane // 8 % 2 + 2 * e),
    "ds_read_b64_tr_b4": Transpose(8, 4, lambda lane, e: (lane & 48) + e),
    "ds_read_b96_tr_b6": Transpose(12, 6, lambda lane, e: (lane & 48) + e),
}


@replaceable
def source_lane(step: WaveStep, transpose: Transpose, lane: int, element: int) -> int:
    return transpose.source(lane, element)


def _transposed(step: WaveStep, transpose: Transpose, read: Staging) -> list[U32]:
    size, bits, _ = transpose
    elements = 8 * size // bits

    def origin(lane: int, element: int) -> int:
        """Counted in elements through the bytes that the wave read."""
        return source_lane(step, transpose, lane, element) * elements + lane % elements

    if bits >= 8:  # these trade only within groups of 16 lanes
        traded = Staging(step, size)
        for first in range(0, step.lanes, _PIECE):
            group = (read.data + first * size).load(UNSIGNED[bits], _PIECE * elements)
            order = (
                origin(lane, e) - first * elements for lane in range(first, first + _PIECE) for e in range(elements)
            )
            (traded.data + first * size).store(group.shuffle(order))
        return traded.dwords()
    origins = table(U32, (origin(lane, e) * bits for lane in range(step.lanes) for e in range(elements)))
    traded = Staging(step, size)
    traded.clear()
    for index in count(step.lanes * elements):
        source, place = origins.item(U32, index), index * bits
        value = (read.data + source // 8).load(U16) >> source % 8 & (1 << bits) - 1
        (traded.data + place // 8).store((traded.data + place // 8).load(U16) | value << place % 8)
    return traded.dwords()


def _load(transpose: Transpose, step: WaveStep) -> None:
    """EXEC is ignored, except that a global load is skipped when it is zero."""
    transfers.order_if_coherent(step, polls=False)
    read, everyone = Staging(step, transpose.size), U64.of(step.all_lanes)
    read.clear()
    if 4 * step.dwords("vdst") != transpose.size:
        step.unsupported("a transposing global load in a wave of 64")
    is_lds = step.form.name.startswith("ds_")
    if not step.form.name.startswith("ds_load"):  # the manuals want a full EXEC for the others
        step.assume(Assumption.PARTIAL_TRANSPOSE, (step.exec != everyone) & ((step.exec != 0) | is_lds))
    if is_lds:
        addresses = lds_addresses(step)
        if transpose.size == 16 or (transpose.size == 8 and step.form.name.startswith("ds_read")):
            step.assume(Assumption.MISALIGNED_TRANSPOSE, (addresses & transpose.size - 1 != 0).any())
        memory.load(step, read.access(Space.LDS, addresses, everyone))
        step.write_dwords("vdst", _transposed(step, transpose, read), everyone)
        return
    with when(step.exec != 0):
        memory.load(step, read.access(Space.GLOBAL, global_addresses(step, transpose.size), everyone))
        step.write_dwords("vdst", _transposed(step, transpose, read), everyone)


for _names, _transpose in _TRANSPOSES.items():
    _define = instruction(_names, *IMMEDIATES, action=Action.LOAD, lanes=Lanes.ANY, transposes=_transpose.bits)
    _define(partial(_load, _transpose))

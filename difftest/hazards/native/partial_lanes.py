"""Registers of which a fused run reads or writes only the active lanes. The others may hold garbage all along."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from difftest.hazards.native import twin
from difftest.hazards.native.shadow import Marker, Shadow
from difftest.jit.control import count, finish, when
from difftest.jit.layout import Field, Layout
from difftest.jit.pointers import Pointer, stack
from difftest.jit.values import U32, U64
from difftest.state.registers import LaneUse


class Portion(NamedTuple):
    member: int  # the first of the run to do so
    lanes: U64 | None  # None for all


class _ListedPortion(Layout):
    """A list of these begins with its length."""

    lanes = Field(U64)
    mark = Field(Pointer)
    register = Field(U32)


def _union(masks: Iterable[U64]) -> U64:
    return reduce(or_, masks, U64.of(0))


def read_part(uses: Sequence[LaneUse]) -> Portion | None:
    """What the run reads of a register before it has written that."""
    covered, needed, first = dict[str, U64](), dict[tuple[str, ...], U64](), 0
    for member, lanes, writes in uses:
        if writes and lanes is None:
            break
        if lanes is not None and writes:
            covered[lanes.ir] = lanes
        elif lanes is None or lanes.ir not in covered:
            first = first if needed else member
            if lanes is None and not covered:
                return Portion(first, None)
            wanted = U64.of(-1) if lanes is None else lanes
            needed.setdefault((wanted.ir, *covered), wanted & ~_union(covered.values()))
    return Portion(first, _union(needed.values())) if needed else None


def written_part(uses: Sequence[LaneUse]) -> Portion:
    writes = [each for each in uses if each.writes]
    masks = {each.lanes.ir: each.lanes for each in writes if each.lanes is not None}
    is_whole = any(each.lanes is None for each in writes)
    return Portion(writes[0].member, None if is_whole else _union(masks.values()))


def listed(parts: Sequence[tuple[int, U64, Pointer]]) -> Pointer:
    """For the routines below: registers, each with some lanes and the record of an instruction."""
    place = stack(8 + len(parts) * _ListedPortion.record_size)
    place.store(U32.of(len(parts)))
    for index, (register, lanes, record) in enumerate(parts):
        entry = _ListedPortion.nth(place + 8, index)
        entry.register, entry.lanes, entry.mark = register, lanes, record
    return place


def _differing_parts(shadow: Shadow, parts: Pointer) -> Iterable[tuple[U32, _ListedPortion]]:
    for index in count(parts.load(U32)):
        part = _ListedPortion.nth(parts + 8, index)
        with when(shadow.differs.item(U64, part.register >> 6).bit(part.register & 63)):
            yield index, part


def find_garbage(lanes: int, pointer: Pointer, parts: Pointer) -> None:
    """Returns the number of the first part that differs in the twin, from 1, or else 0."""
    shadow = Shadow(pointer)
    for index, part in _differing_parts(shadow, parts):
        with when(twin.differing_lanes(shadow, part.register, lanes) & part.lanes != 0):
            finish(index + 1)
    finish(0)


def define_parts(lanes: int, pointer: Pointer, parts: Pointer) -> None:
    shadow = Shadow(pointer)
    for _, part in _differing_parts(shadow, parts):
        twin.define_lanes(shadow, Marker(part.mark), part.register, part.lanes, lanes)
    finish(0)

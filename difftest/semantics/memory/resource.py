"""The buffer descriptor, which each generation lays out and range-checks in its own way."""

from typing import NamedTuple

from difftest.isa.targets import Generation
from difftest.jit.values import U32, U64, Bool, pair, select
from difftest.state.step import Step

UNLIMITED = 2**63
_STRIDE_MULTIPLIERS = 0x20_08_04_01  # a byte each


class Resource(NamedTuple):
    base: U64
    stride: U32
    records: U64
    swizzled: Bool
    adds_lane_id: Bool
    is_bound: Bool  # an unbound one loads zeros and drops stores
    check: U32  # oob_select
    element_size: U32  # these two shape a swizzled buffer
    index_stride: U32


class Limits(NamedTuple):
    """An access is in range if its index is below `rows` and it ends at or below `offset`."""

    rows: U64
    offset: U64


def read_resource(step: Step, role: str) -> Resource:
    words = step.read_dwords(role)
    low, high = pair(words[0], words[1]), pair(words[2], words[3])
    if step.generation >= Generation.GFX125:
        stride = words[3].field(12, 14) * (U32.of(_STRIDE_MULTIPLIERS) >> (words[3].field(26, 2) << 3) & 0xFF)
        records = low >> 57 | high.field(0, 38) << 7
        is_buffer = words[3] >> 30 == 0
        swizzled, check = words[3].bit(28), words[3].field(29, 1)
        return Resource(
            low.field(0, 57), stride, records, swizzled, Bool.of(0), is_buffer, check, U32.of(16), U32.of(32)
        )
    adds_lane_id = words[3].bit(23)
    if step.generation is Generation.GFX9:
        swizzled, data_format, element = words[1].bit(31), words[3].field(15, 4), U32.of(4)
    else:
        swizzled, data_format, element = words[1] >> 30 != 0, words[3].field(12, 6), 2 << (words[1] >> 30)
    stride, check = words[1].field(16, 14), words[3].field(28, 2)
    is_bound = (data_format != 0) | adds_lane_id
    rows = 8 << words[3].field(21, 2)
    return Resource(low.field(0, 48), stride, words[2].to(U64), swizzled, adds_lane_id, is_bound, check, element, rows)


def limits(step: Step, resource: Resource, scalar_offset: U64, indexed: bool) -> Limits:
    """For targets before gfx1250. The offset is the VGPR's plus the immediate."""
    records, stride = resource.records, resource.stride.to(U64)
    raw = records.saturating_sub(scalar_offset)
    if step.generation is Generation.GFX9:
        by_index = (stride != 0) & indexed
        unchecked = by_index | (resource.adds_lane_id & (not indexed))
        return Limits(select(by_index, records, UNLIMITED), select(unchecked, UNLIMITED, raw))
    check = select((resource.check == 3) & resource.swizzled & (stride != 0), 0, resource.check)
    index = select(check < 2, records, select((check == 2) & (records == 0), U64.of(0), UNLIMITED))
    return Limits(index, select(check == 0, stride, select(check == 3, raw, UNLIMITED)))

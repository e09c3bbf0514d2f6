"""The buffer descriptor, which each generation lays out and range-checks in its own way."""

from typing import NamedTuple

from difftest.isa.instruction import Family
from difftest.jit.values import U32, U64, Bool, pair, select
from difftest.state.apertures import SCRATCH_WINDOW
from difftest.state.step import WaveStep

UNLIMITED = 2**63
_STRIDE_MULTIPLIERS = 0x20_08_04_01  # a byte each


class Resource(NamedTuple):
    base: U64
    stride: U32
    records: U64
    swizzled: Bool
    check: U32  # oob_select
    element_size: U32  # these two shape a swizzled buffer
    index_stride: U32
    adds_lane_id: Bool = Bool.of(0)
    format: U32 = U32.of(0)  # numbered as in a typed instruction
    format_is_valid: Bool = Bool.of(1)
    selectors: U32 = U32.of(0)  # dst_sel

    @property
    def is_bound(self) -> Bool:
        """An unbound one loads zeros and drops stores."""
        return self.format_is_valid | self.adds_lane_id


class Limits(NamedTuple):
    """An access is in range if its index is below `rows` and it ends at or below `offset`."""

    rows: U64
    offset: U64


def is_buffer(step: WaveStep, role: str) -> Bool:
    """The other types are images, and a buffer instruction ignores them."""
    return step.read_dwords(role)[3] >> 30 == 0


def is_scratch(base: U64) -> Bool:
    return (base - SCRATCH_WINDOW) >> 32 == 0


def read_resource(step: WaveStep, role: str) -> Resource:
    words = step.read_dwords(role)
    return _wide_resource(step, words) if step.target.wide_descriptors else _narrow_resource(step, words)


def _wide_resource(step: WaveStep, words: list[U32]) -> Resource:
    low, high, stride = pair(words[0], words[1]), pair(words[2], words[3]), words[3].field(12, 14)
    if step.form.family is Family.BUFFER:
        stride *= U32.of(_STRIDE_MULTIPLIERS) >> (words[3].field(26, 2) << 3) & 0xFF
    records = low >> 57 | high.field(0, 38) << 7
    return Resource(low.field(0, 57), stride, records, words[3].bit(28), words[3].field(29, 1), U32.of(16), U32.of(32))


def _narrow_resource(step: WaveStep, words: list[U32]) -> Resource:
    stride, adds_lane_id = words[1].field(16, 14), words[3].bit(23)
    swizzled, element_size = words[1].bit(31), U32.of(4)
    if step.target.swizzle_sizes:
        swizzled, element_size = words[1] >> 30 != 0, 2 << (words[1] >> 30)
    if not step.target.unified_formats:
        layout = words[3].field(15, 4)
        code = words[3].field(12, 3) << 4 | layout
        if step.form.family is Family.BUFFER and "_format_" not in step.form.name:
            stride |= select(adds_lane_id, layout << 14, 0)  # scratch needs longer strides
    else:
        code = layout = words[3].field(12, 6 if step.target.fewer_formats else 7)
    return Resource(
        base=pair(words[0], words[1]).field(0, 48),
        stride=stride,
        records=words[2].to(U64),
        swizzled=swizzled,
        check=words[3].field(28, 2),
        element_size=element_size,
        index_stride=8 << words[3].field(21, 2),
        adds_lane_id=adds_lane_id,
        format=code,
        format_is_valid=layout != 0,
        selectors=words[3].field(0, 12),
    )


def limits(step: WaveStep, resource: Resource, scalar_offset: U64, indexed: bool) -> Limits:
    """For targets before gfx1250. The offset is the VGPR's plus the immediate."""
    records, stride = resource.records, resource.stride.to(U64)
    raw = records.saturating_sub(scalar_offset)
    if not step.target.unified_formats:
        by_index = (stride != 0) & indexed
        unchecked = by_index | (resource.adds_lane_id & (not indexed))
        return Limits(select(by_index, records, UNLIMITED), select(unchecked, UNLIMITED, raw))
    check = select((resource.check == 3) & resource.swizzled & (stride != 0), 0, resource.check)
    index = select(check < 2, records, select((check == 2) & (records == 0), U64.of(0), UNLIMITED))
    return Limits(index, select(check == 0, stride, select(check == 3, raw, UNLIMITED)))

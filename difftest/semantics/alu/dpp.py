"""Data-parallel primitives: src0 comes from another lane."""

from collections.abc import Sequence
from typing import NamedTuple

from difftest.isa.instruction import Variant
from difftest.jit.values import U64, Bool, V, select
from difftest.state.step import WaveStep

_ROW = 16


class Permutation(NamedTuple):
    enabled: U64  # lanes that write their result
    sources: Sequence[int] = ()
    valid: Bool = Bool.of(1)  # lanes whose source can be read; the others get 0

    def apply(self, value: V) -> V:
        return select(self.valid, value.shuffle(self.sources), 0) if self.sources else value


def permutation(step: WaveStep) -> Permutation:
    lanes = range(step.lanes)
    sources: list[int | None]
    if step.form.variant is Variant.DPP8:
        sources = [lane & ~7 | step.modifier("dpp8") >> 3 * (lane & 7) & 7 for lane in lanes]
        unmasked, zero_fills = step.all_lanes, True
    elif step.form.variant is Variant.DPP16:
        sources = [_source_lane(step, step.modifier("dpp_ctrl"), lane) for lane in lanes]
        rows, banks = step.modifier("row_mask"), step.modifier("bank_mask")
        unmasked = sum((rows >> lane // _ROW & banks >> lane % _ROW // 4 & 1) << lane for lane in lanes)
        zero_fills = bool(step.modifier("bound_ctrl"))
    else:
        return Permutation(step.exec)
    order = [source or 0 for source in sources]
    valid = Bool.each(source is not None for source in sources)
    if not step.modifier("fi"):
        valid &= step.active.shuffle(order)
    return Permutation((step.exec if zero_fills else step.mask_of(valid)) & unmasked, order, valid)


def _source_lane(step: WaveStep, control: int, lane: int) -> int | None:
    row, place, amount = lane & -_ROW, lane % _ROW, control & 15
    whole_wave = step.target.wave_dpp
    if control < 0x100:  # quad_perm
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    match control >> 4:
        case 0x10 if amount:  # row_shl
            return lane + amount if place + amount < _ROW else None
        case 0x11 if amount:  # row_shr
            return lane - amount if place >= amount else None
        case 0x12 if amount:  # row_ror
            return row | (place - amount) % _ROW
        case 0x15:  # row_share, row_newbcast
            return row | amount
        case 0x16 if not whole_wave:  # row_xmask
            return lane ^ amount
    match control:
        case 0x140:  # row_mirror
            return lane ^ 15
        case 0x141:  # row_half_mirror
            return lane ^ 7
        case 0x130 if whole_wave:  # wave_shl
            return lane + 1 if lane + 1 < step.lanes else None
        case 0x134 if whole_wave:  # wave_rol
            return (lane + 1) % step.lanes
        case 0x138 if whole_wave:  # wave_shr
            return lane - 1 if lane else None
        case 0x13C if whole_wave:  # wave_ror
            return (lane - 1) % step.lanes
        case 0x142 if whole_wave:  # row_bcast:15
            return row - 1 if row else lane
        case 0x143 if whole_wave:  # row_bcast:31
            return min(lane, 31)
    step.unsupported(f"the DPP control {control:#x}")

"""Logic, shifts and bit fields."""

from collections.abc import Callable
from typing import Any

from difftest.isa.instruction import EXEC
from difftest.jit.values import I32, U16, U32, U64, UNSIGNED, Bool, N, pair, select
from difftest.semantics.alu.operands import packed, scalar, vector
from difftest.semantics.facts import Implicit, Lanes
from difftest.semantics.registry import instruction
from difftest.state.step import WaveStep

_ON_EXEC: dict[str, Any] = {"reads": Implicit.EXEC, "writes": Implicit.EXEC | Implicit.SCC}
_LOGIC: dict[str, Callable[[Any, Any], Any]] = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "{andn1,and_not0}": lambda a, b: ~a & b,
    "{andn2,and_not1}": lambda a, b: a & ~b,
    "{orn1,or_not0}": lambda a, b: ~a | b,
    "{orn2,or_not1}": lambda a, b: a | ~b,
}


def _define_logic(name: str, combine: Callable[[Any, Any], Any]) -> None:
    @vector(f"v_{name}_{{b16,b32}}")
    @scalar(f"s_{name}_{{b32,b64}}", scc_if_nonzero=True, lanes=Lanes.BITS)
    def logic(a: N, b: N) -> N:
        return a.of(combine(a, b))

    @instruction(f"s_{name}_{{saveexec,wrexec}}_{{b32,b64}}", lanes=Lanes.BITS, **_ON_EXEC)
    def change_exec(step: WaveStep) -> None:
        kind = UNSIGNED[32 * step.dwords("sdst")]
        old = step.scalar_as(EXEC, kind)
        new = combine(step.read("src0", kind), old)
        step.write("sdst", old if "saveexec" in step.form.name else new)
        step.set_scalar(EXEC, new)
        step.scc = new != 0


for _name, _combine in _LOGIC.items():
    _define_logic(_name, _combine)


@vector("v_not_{b16,b32}")
@scalar("s_not_{b32,b64}", scc_if_nonzero=True, lanes=Lanes.BITS)
def invert(value: N) -> N:
    return ~value


@vector("v_or3_b32")
def or_three(a: U32, b: U32, c: U32) -> U32:
    return a | b | c


@vector("v_xor3_b32")
def xor_three(a: U32, b: U32, c: U32) -> U32:
    return a ^ b ^ c


@vector("v_and_or_b32")
def and_then_or(a: U32, b: U32, c: U32) -> U32:
    return a & b | c


@vector("v_bitop3_{b16,b32}")
def truth_table(a: N, b: N, c: N, *, bitop3: int) -> N:
    result = a.of(0)
    for row in range(8):
        if bitop3 >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


@vector("v_bitop2_b32")
def truth_table_of_two(a: U32, b: U32, *, bitop3: int) -> U32:
    return truth_table(a, b, U32.of(0), bitop3=bitop3)


@scalar("s_lshl_{b32,b64}", scc_if_nonzero=True)
def shift_left(value: N, count: U32) -> N:
    return value << count


@scalar("s_lshr_{b32,b64} s_ashr_{i32,i64}", scc_if_nonzero=True)
def shift_right(value: N, count: U32) -> N:
    return value >> count


@vector("v_lshlrev_{b16,b32}")
@packed("v_pk_lshlrev_b16")
def shift_left_reversed(count: N, value: N) -> N:
    return value << count


@vector("v_lshrrev_{b16,b32} v_ashrrev_{i16,i32}")
@packed("v_pk_lshrrev_b16 v_pk_ashrrev_i16")
def shift_right_reversed(count: N, value: N) -> N:
    return value >> count


@vector("v_lshlrev_b64")
def shift_left_wide(count: U32, value: U64) -> U64:
    return value << count


@vector("v_lshrrev_b64 v_ashrrev_i64")
def shift_right_wide(count: U32, value: N) -> N:
    return value >> count


@vector("v_lshl_or_b32")
def shift_then_or(value: U32, count: U32, other: U32) -> U32:
    return value << count | other


def _funnel(high: U32, low: U32, count: U32) -> U32:
    return U32.intrinsic("fshr", high, low, count)


@vector("v_align{bit,byte}_b32")
def align(high: U32, low: U32, count: U32, *, step: WaveStep) -> U32:
    if step.target.true16 and step.flag("op_sel", 2):
        count >>= 16
    return _funnel(high, low, count << 3 * ("byte" in step.form.name))


def _extracted(value: N, offset: U32, width: U32) -> N:
    """A width past the top bit takes all that is left."""
    spare = U32.of(value.bits).saturating_sub(width)
    return select(width == 0, 0, value >> offset << spare >> spare)


@vector("v_bfe_{u32,i32}")
def bit_field_extract(value: N, offset: U32, width: U32) -> N:
    return _extracted(value, offset, width & 31)


@scalar("s_bfe_{u32,i32,u64,i64}", scc_if_nonzero=True)
def bit_field_extract_packed(value: N, field: U32) -> N:
    return _extracted(value, field, field.field(16, 7))


@vector("v_bfi_b32")
def bit_field_insert(mask: U32, inside: U32, outside: U32) -> U32:
    return mask & inside | ~mask & outside


@vector("v_bfm_b32")
@scalar("s_bfm_b32")
def bit_field_mask(width: U32, offset: U32) -> U32:
    return (1 << width) - 1 << offset


@scalar("s_bfm_b64")
def bit_field_mask_wide(width: U32, offset: U32) -> U64:
    return (1 << width.to(U64)) - 1 << offset


@vector("v_perm_b32")
def permute_bytes(high: U32, low: U32, selectors: U32) -> U32:
    result = U32.of(0)
    for shift in range(0, 32, 8):
        selector = selectors.field(shift, 8)
        byte = select(selector < 4, low, high) >> (selector << 3)
        sign = -(select(selector < 10, low, high) >> (selector << 4) + 15 & 1)
        chosen = select(selector < 8, byte, select(selector < 12, sign, -(selector > 12).to(U32)))
        result |= (chosen & 0xFF) << shift
    return result


@vector("v_bfrev_b32")
@scalar("s_brev_{b32,b64}")
def reverse_bits(value: N) -> N:
    return value.reversed_bits()


@scalar("s_bcnt1_i32_{b32,b64}", scc_if_nonzero=True)
def count_ones(value: N) -> U32:
    return value.count_ones().to(U32)


@scalar("s_bcnt0_i32_{b32,b64}", scc_if_nonzero=True)
def count_zeros(value: N) -> U32:
    return count_ones(~value)


@vector("v_bcnt_u32_b32")
def count_ones_and_add(value: U32, addend: U32) -> U32:
    return value.count_ones() + addend


@vector("v_ffbl_b32 v_ctz_i32_b32")
@scalar("s_{ff1,ctz}_i32_{b32,b64}")
def first_one(value: N) -> U32:
    return select(value == value.of(0), -1, value.trailing_zeros().to(U32))


@scalar("s_ff0_i32_{b32,b64}")
def first_zero(value: N) -> U32:
    return first_one(~value)


@vector("v_ffbh_u32 v_clz_i32_u32")
@scalar("s_flbit_i32_{b32,b64} s_clz_i32_{u32,u64}")
def leading_zeros(value: N) -> U32:
    return select(value == value.of(0), -1, value.leading_zeros().to(U32))


@vector("v_ffbh_i32 v_cls_i32")
@scalar("s_{flbit,cls}_{i32,i32_i64}")
def leading_sign_bits(value: N) -> U32:
    return leading_zeros(value ^ value >> value.bits - 1)


@scalar("s_bitset0_{b32,b64}")
def clear_bit(position: U32, old: N) -> N:
    return old & ~(old.of(1) << position)


@scalar("s_bitset1_{b32,b64}")
def set_bit(position: U32, old: N) -> N:
    return old | old.of(1) << position


@scalar("s_sext_i32_{i8,i16}")
def sign_extend(value: N) -> I32:
    return value.to(I32)


@scalar("s_pack_{ll,lh,hl,hh}_b32_b16")
def pack_halves(a: U32, b: U32, *, step: WaveStep) -> U32:
    first, second = tuple(step.form.name.split("_")[2])
    return U32.of(pair((a >> 16 * (first == "h")).to(U16), (b >> 16 * (second == "h")).to(U16)))


@scalar("s_quadmask_{b32,b64}", scc_if_nonzero=True)
def quad_mask(value: N) -> N:
    any_in_quad = (value | value >> 1 | value >> 2 | value >> 3).view(Bool)
    return any_in_quad.shuffle(range(0, value.bits, 4)).mask().to(type(value))


@scalar("s_wqm_{b32,b64}", scc_if_nonzero=True)
def whole_quads(value: N) -> N:
    return ((value | value >> 1 | value >> 2 | value >> 3) & 0x1111_1111_1111_1111) * 15


@scalar("s_bitreplicate_b64_b32")
def replicate_bits(value: U32) -> U64:
    return value.view(Bool).shuffle(bit // 2 for bit in range(64)).mask()


@vector("v_prng_b32")
def next_random(state: U32) -> U32:
    return state << 1 ^ select(state.bit(31), U32.of(197), 0)


@instruction("v_perm_pk16_{b4,b6,b8}_u4")
def look_up_sixteen(step: WaveStep) -> None:
    """src1 and then src0 are a table of sixteen packed entries, and src2 holds sixteen indices."""
    width = int(step.form.name.split("_")[3][1:])
    table, indices = step.read_dwords("src1") + step.read_dwords("src0"), step.read("src2", U64)
    words = [U32.of(0)] * (len(table) + 1)
    for place in range(16):
        bit = indices.field(4 * place, 4).to(U32) * width
        low = high = U32.of(0)
        for index, word in enumerate(table):
            low, high = select(bit >> 5 == index, word, low), select((bit >> 5) + 1 == index, word, high)
        entry = _funnel(high, low, bit).field(0, width).to(U64) << place * width % 32
        for half in range(2):
            words[place * width // 32 + half] |= (entry >> 32 * half).to(U32)
    step.write_dwords("vdst", words[:-1])

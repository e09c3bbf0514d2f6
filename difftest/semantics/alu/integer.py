"""Integer arithmetic."""

from difftest.jit.values import I32, I64, SIGNED, U32, U64, UNSIGNED, Bool, Int, N, select
from difftest.semantics.alu.operands import packed, scalar, vector
from difftest.semantics.facts import Action


def _wide(kind: type[Int]) -> type[Int]:
    return (SIGNED if kind.signed else UNSIGNED)[2 * kind.bits]


@vector("v_add_{u16,u32,nc_u16,nc_u32,nc_u64,nc_i16,nc_i32,i32}", action=Action.ADD)
@vector("v_add_i16", zeroes_high_half=False, action=Action.ADD)
@packed("v_pk_add_{u16,i16}", action=Action.ADD)
@scalar("s_add_nc_u64", action=Action.ADD)
def add(a: N, b: N, *, clamp: bool) -> N:
    return a.saturating_add(b) if clamp else a + b


@vector("v_sub_{u16,u32,nc_u16,nc_u32,nc_u64,nc_i16,nc_i32,i32}", action=Action.ADD)
@vector("v_sub_i16", zeroes_high_half=False, action=Action.ADD)
@packed("v_pk_sub_{u16,i16}", action=Action.ADD)
@scalar("s_sub_nc_u64", action=Action.ADD)
def subtract(a: N, b: N, *, clamp: bool) -> N:
    return a.saturating_sub(b) if clamp else a - b


@vector("v_subrev_{u16,u32,nc_u32}", action=Action.ADD)
def subtract_reversed(a: N, b: N, *, clamp: bool) -> N:
    return subtract(b, a, clamp=clamp)


@vector("v_addc_co_u32 v_add_co_ci_u32", action=Action.CARRY)
@scalar("s_addc_u32 s_add_co_ci_u32", action=Action.CARRY)
def add_with_carry(a: U32, b: U32, carry: Bool, *, clamp: bool) -> tuple[U32, Bool]:
    total = a + b + carry.to(U32)
    carried = (total < a) | (carry & (total == a))
    return select(carried, -1, total) if clamp else total, carried


@vector("v_add_co_u32", action=Action.ADD)
@scalar("s_add_u32 s_add_co_u32", action=Action.ADD)
def add_carrying(a: U32, b: U32, *, clamp: bool) -> tuple[U32, Bool]:
    return add_with_carry(a, b, Bool.of(0), clamp=clamp)


@vector("v_subb_co_u32 v_sub_co_ci_u32", action=Action.CARRY)
@scalar("s_subb_u32 s_sub_co_ci_u32", action=Action.CARRY)
def subtract_with_borrow(a: U32, b: U32, borrow: Bool, *, clamp: bool) -> tuple[U32, Bool]:
    difference = a - b - borrow.to(U32)
    borrowed = (a < b) | (borrow & (a == b))
    return select(borrowed, 0, difference) if clamp else difference, borrowed


@vector("v_subbrev_co_u32 v_subrev_co_ci_u32", action=Action.CARRY)
def subtract_with_borrow_reversed(a: U32, b: U32, borrow: Bool, *, clamp: bool) -> tuple[U32, Bool]:
    return subtract_with_borrow(b, a, borrow, clamp=clamp)


@vector("v_sub_co_u32", action=Action.ADD)
@scalar("s_sub_u32 s_sub_co_u32", action=Action.ADD)
def subtract_borrowing(a: U32, b: U32, *, clamp: bool) -> tuple[U32, Bool]:
    return subtract_with_borrow(a, b, Bool.of(0), clamp=clamp)


@vector("v_subrev_co_u32", action=Action.ADD)
def subtract_borrowing_reversed(a: U32, b: U32, *, clamp: bool) -> tuple[U32, Bool]:
    return subtract_borrowing(b, a, clamp=clamp)


@scalar("s_add_i32 s_add_co_i32", action=Action.ADD)
def add_overflowing(a: I32, b: I32) -> tuple[I32, Bool]:
    return a + b, a + b != a.saturating_add(b)


@scalar("s_sub_i32 s_sub_co_i32", action=Action.ADD)
def subtract_overflowing(a: I32, b: I32) -> tuple[I32, Bool]:
    return a - b, a - b != a.saturating_sub(b)


@vector("v_add3_u32", action=Action.ADD)
def add_three(a: U32, b: U32, c: U32) -> U32:
    return a + b + c


@vector("v_lshl_add_u32", action=Action.ADD)
def shift_then_add(a: U32, count: U32, b: U32) -> U32:
    return (a << count) + b


@vector("v_lshl_add_u64", action=Action.ADD)
def shift_then_add_wide(a: U64, count: U32, b: U64) -> U64:
    """Counts above 4 are not supported by the hardware, which takes them as 0."""
    return (a << select(count & 7 > 4, 0, count & 7)) + b


@vector("v_add_lshl_u32", action=Action.ADD)
def add_then_shift(a: U32, b: U32, count: U32) -> U32:
    return a + b << count


@vector("v_xad_u32")
def xor_then_add(a: U32, b: U32, c: U32) -> U32:
    return (a ^ b) + c


def _define_scaled_add(count: int) -> None:
    @scalar(f"s_lshl{count}_add_u32", action=Action.ADD)
    def scaled_add(a: U32, b: U32) -> tuple[U32, Bool]:
        total = (a.to(U64) << count) + b.to(U64)
        return total.to(U32), total >> 32 != 0


for _count in range(1, 5):
    _define_scaled_add(_count)


@vector("v_mul_lo_{u16,u32,i32}")
@vector("v_mul_u64", action=Action.CARRY)
@packed("v_pk_mul_lo_u16")
@scalar("s_mul_i32")
@scalar("s_mul_u64", action=Action.CARRY)
def multiply(a: N, b: N) -> N:
    return a * b


@vector("v_mul_hi_{u32,i32}")
@scalar("s_mul_hi_{u32,i32}")
def multiply_high(a: N, b: N) -> N:
    wide = _wide(type(a))
    return (a.to(wide) * b.to(wide) >> a.bits).to(type(a))


@vector("v_mad_{u16,i16,u32}", action=Action.ADD)
@vector("v_mad_legacy_{u16,i16}", zeroes_high_half=True, action=Action.ADD)
@packed("v_pk_mad_{u16,i16}", action=Action.ADD)
def multiply_add(a: N, b: N, c: N, *, clamp: bool) -> N:
    wide = _wide(type(a))
    return (a.to(wide) * b.to(wide) + c.to(wide)).saturated(type(a)) if clamp else a * b + c


@vector("v_mad_{u32_u24,i32_i24}", action=Action.ADD)
def multiply_add_24(a: N, b: N, c: N, *, clamp: bool) -> N:
    return multiply_add(a.field(0, 24), b.field(0, 24), c, clamp=clamp)


@vector("v_mul_{u32_u24,i32_i24}")
def multiply_24(a: N, b: N, *, clamp: bool) -> N:
    return multiply_add_24(a, b, a.of(0), clamp=clamp)


@vector("v_mul_hi_{u32_u24,i32_i24}")
def multiply_high_24(a: N, b: N) -> N:
    return multiply_high(a.field(0, 24), b.field(0, 24))


@vector("v_mad_{u32_u16,i32_i16}", action=Action.ADD)
def multiply_add_widening(a: N, b: N, c: U32, *, result: type[Int], clamp: bool) -> Int:
    return multiply_add(a.to(result), b.to(result), c.view(result), clamp=clamp)


@vector("v_mad_nc_u64_u32", action=Action.ADD)
def multiply_add_long(a: U32, b: U32, c: U64, *, clamp: bool) -> U64:
    return add(a.to(U64) * b.to(U64), c, clamp=clamp)


@vector("v_mad_nc_i64_i32", action=Action.ADD)
def multiply_add_long_signed(a: I32, b: I32, c: I64, *, clamp: bool) -> I64:
    return add(a.to(I64) * b.to(I64), c, clamp=clamp)


@vector("v_mad_{,co_}u64_u32", action=Action.ADD)
def multiply_add_long_carrying(a: U32, b: U32, c: U64, *, clamp: bool) -> tuple[Int, Bool]:
    return multiply_add_long(a, b, c, clamp=clamp), a.to(U64) * b.to(U64) + c < c


@vector("v_mad_{,co_}i64_i32", action=Action.ADD)
def multiply_add_long_with_sign(a: I32, b: I32, c: I64, *, clamp: bool) -> tuple[Int, Bool]:
    """The flag is bit 64 of the exact sum: its sign."""
    exact_sign = (a.to(I64) * b.to(I64)).saturating_add(c) < 0
    return multiply_add_long_signed(a, b, c, clamp=clamp), exact_sign


@vector("v_min_{u16,i16,u32,i32,u64,i64}")
@packed("v_pk_min_{u16,i16}")
def minimum(a: N, b: N) -> N:
    return a.min(b)


@vector("v_max_{u16,i16,u32,i32,u64,i64}")
@packed("v_pk_max_{u16,i16}")
def maximum(a: N, b: N) -> N:
    return a.max(b)


@scalar("s_min_{u32,i32}")
def minimum_flagged(a: N, b: N) -> tuple[N, Bool]:
    return a.min(b), a < b


@scalar("s_max_{u32,i32}")
def maximum_flagged(a: N, b: N) -> tuple[N, Bool]:
    return a.max(b), a >= b


@vector("v_min3_{u16,i16,u32,i32}")
def minimum_of_three(a: N, b: N, c: N) -> N:
    return a.min(b).min(c)


@vector("v_max3_{u16,i16,u32,i32}")
def maximum_of_three(a: N, b: N, c: N) -> N:
    return a.max(b).max(c)


@vector("v_med3_{u16,i16,u32,i32}")
def median(a: N, b: N, c: N) -> N:
    return a.min(b).max(a.max(b).min(c))


@vector("v_minmax_{u32,i32}")
def minimum_then_maximum(a: N, b: N, c: N) -> N:
    return a.min(b).max(c)


@vector("v_maxmin_{u32,i32}")
def maximum_then_minimum(a: N, b: N, c: N) -> N:
    return a.max(b).min(c)


def _rectified(value: N, clamp: bool) -> N:
    """In these instructions, `clamp` is a ReLU."""
    return value.max(0) if clamp else value


@packed("v_pk_min3_{u16,i16}")
def packed_minimum_of_three(a: N, b: N, c: N, *, clamp: bool) -> N:
    return _rectified(minimum_of_three(a, b, c), clamp)


@packed("v_pk_max3_{u16,i16}")
def packed_maximum_of_three(a: N, b: N, c: N, *, clamp: bool) -> N:
    return _rectified(maximum_of_three(a, b, c), clamp)


@vector("v_add_max_{u32,i32}", action=Action.ADD)
@packed("v_pk_add_max_{u16,i16}", action=Action.ADD)
def add_then_maximum(a: N, b: N, c: N, *, clamp: bool) -> N:
    """The sum saturates with or without `clamp`."""
    return _rectified(a.saturating_add(b).max(c), clamp)


@vector("v_add_min_{u32,i32}", action=Action.ADD)
@packed("v_pk_add_min_{u16,i16}", action=Action.ADD)
def add_then_minimum(a: N, b: N, c: N, *, clamp: bool) -> N:
    return _rectified(a.saturating_add(b).min(c), clamp)


@scalar("s_abs_i32", scc_if_nonzero=True)
def absolute(a: I32) -> I32:
    return abs(a)


@scalar("s_absdiff_i32", scc_if_nonzero=True)
def absolute_difference(a: I32, b: I32) -> I32:
    return abs(a - b)

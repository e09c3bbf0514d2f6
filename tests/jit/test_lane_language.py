"""The lane language defines what LLVM and the host leave open, and the same for constants as at run time."""

import ctypes
import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from difftest.jit.control import Variable, count, finish, set_bits, when
from difftest.jit.floats import BF16, F16, F32, F64, Rounding, frexp, ldexp, quieting, rounding
from difftest.jit.native import native_function
from difftest.jit.values import I8, I16, I32, I64, U8, U16, U32, U64, UNSIGNED, Bool, bits_of, pair, select

QUIET, SIGNALLING, INVALID, INFINITY, ONE = 0x7FC0_0001, 0x7F80_0002, 0xFFC0_0000, 0x7F80_0000, 0x3F80_0000

_keys = itertools.count()


def evaluate(function, *operands, folded=False):
    """Operands are (type, bits of each lane). Returns the result's bits. `folded` lets LLVM see them as constants."""
    lanes = len(operands[0][1])
    given = np.zeros((len(operands), lanes), np.uint64)
    for row, (kind, values) in zip(given, operands, strict=True):
        row[:] = [int(value) % 2**kind.bits for value in values]
    result = np.zeros(lanes, np.uint64)

    def body(source, destination):
        rows = [U64.each(row) if folded else (source + 8 * lanes * i).load(U64, lanes) for i, row in enumerate(given)]
        value = function(
            *(row.to(UNSIGNED[kind.bits]).view(kind) for row, (kind, _) in zip(rows, operands, strict=True))
        )
        destination.store((value if isinstance(value, Bool) else bits_of(value)).to(U64).spread(lanes))
        finish(0)

    address = native_function(f"{__name__} {next(_keys)}", body, persistent=False)
    ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(address)(given.ctypes.data, result.ctypes.data)
    return result.tolist()


def bits(dtype, values):
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(dtype)
    return array.view(f"u{array.itemsize}").tolist()


def floats(*values):
    return F32, bits(np.float32, values)


def under(context, function):
    def run(*values):
        with context():
            return function(*values)

    return run


# fmt: off
CASES = {
    "shift counts wrap": (lambda a, n: a << n, [(U32, [1, 1, 3]), (U32, [31, 32, 65])], [2**31, 1, 6]),
    "signed shifts extend": (lambda a, n: a >> n, [(I16, [-4, -4, 4]), (U32, [1, 31, 17])], [0xFFFE, 0xFFFF, 2]),
    "division by zero": (lambda a, b: a // b, [(U32, [7, 7]), (U32, [0, 2])], [7, 3]),
    "zeros of zero": (lambda a: a.leading_zeros() + a.trailing_zeros(), [(U64, [0, 6])], [128, 62]),
    "fields extend by sign": (lambda a: a.field(4, 4), [(I8, [0x7F, 0x8F])], [7, 0xF8]),
    "integers saturate": (lambda a: a.saturated(U8), [(I32, [-1, 200, 256])], [0, 200, 255]),
    "sums saturate": (lambda a, b: a.saturating_add(b), [(I8, [100, -100, 1]), (I8, [100, -100, 1])], [127, 128, 2]),
    "pairs ignore sign": (pair, [(I16, [-1, 2]), (I16, [1, -2])], [0x1FFFF, 0xFFFE0002]),
    "lane indices wrap": (lambda a: a.lane(a.lane(0)), [(U32, [6, 1, 9, 3])], [9] * 4),
    "floats saturate to signed": (
        lambda a: a.to(I32), [floats(math.nan, 2**31, -math.inf, -1.9, 2**31 - 128)],
        [0, 2**31 - 1, 2**31, 2**32 - 1, 2**31 - 128]),
    "floats saturate to unsigned": (
        lambda a: a.to(U64), [floats(math.nan, -1, -0.5, 2.0**63, 2.0**64)], [0, 0, 0, 2**63, 2**64 - 1]),
    "invalid operations": (lambda a, b: a * b, [floats(0, -math.inf), floats(math.inf, 0)], [INVALID] * 2),
    "invalid roots": (lambda a: a.sqrt(), [(F64, bits(np.float64, [-1, -0.0]))], [0xFFF8 << 48, 1 << 63]),
    "the first NaN wins": (
        lambda a, b: a + b, [(F32, [QUIET, SIGNALLING, ONE]), (F32, [SIGNALLING, QUIET, SIGNALLING])],
        [QUIET, 0x7FC00002, 0x7FC00002]),
    "adding zero still quiets": (lambda a: a + -0.0, [(F16, [0x7C01, 0xFC01])], [0x7E01, 0xFE01]),
    "quieting can be off": (
        under(lambda: quieting(False), lambda a: a * 2), [(F16, [0x7C01, 0x3C00])], [0x7C01, 0x4000]),
    "an invalid product beats a NaN addend": (
        lambda a, b, c: a.fma(b, c), [(F32, [0, ONE]), (F32, [INFINITY] * 2), (F32, [QUIET] * 2)], [INVALID, QUIET]),
    "NaNs are unordered": (lambda a: (a != a) & ~(a <= a), [(BF16, [0x7FC0, 0x7F80])], [1, 0]),
    "denormals are kept": (lambda a: a * 0.5, [(F32, [0x00800000, 3, 1])], [0x00400000, 2, 0]),
    "flushing keeps the sign": (lambda a: a.flushed(), [(F16, [0x83FF, 0x0400])], [0x8000, 0x0400]),
    "f64 narrows once": (
        lambda a: a.to(F16), [(F64, bits(np.float64, [1 + 2**-11 + 2**-40, 1 + 2**-11]))], [0x3C01, 0x3C00]),
    "integers narrow once": (lambda a: a.to(BF16), [(I32, [2**30 + 2**22 + 1, 2**30 + 2**22])], [0x4E81, 0x4E80]),
    "zero converts to +0": (
        under(lambda: rounding(Rounding.DOWN), lambda a: a.to(F64)), [(U32, [0, 1] * 4)], [0, 0x3FF << 52] * 4),
    "a short FMA rounds once": (
        lambda a, b, c: a.fma(b, c), [(BF16, [0x3FC0] * 2), (BF16, [0x3F81] * 2), (BF16, [0x8001, 1])],
        [0x3FC1, 0x3FC2]),
    "an f16 FMA rounds once, though its sum in f32 is a tie": (
        lambda a, b, c: a.fma(b, c),
        [(F16, [0x3E00, 0x3E00, 0xBE00, 0x3E00]), (F16, [0x3C01] * 3 + [0x3C03]), (F16, [0x8001, 1, 1, 1])],
        [0x3E01, 0x3E02, 0xBE01, 0x3E05]),
    "a bf16 NaN stays a NaN": (lambda a: a.to(BF16), [(F32, [SIGNALLING, 0x7FFFFFFF])], [0x7FC0, 0x7FFF]),
    "ldexp rounds once": (
        ldexp, [(F64, bits(np.float64, [1.5, 1.25, 5e-324, 1])), (I32, [-1074, -1075, 2097, 2**31 - 1])],
        [2, 1, 0x7FE << 52, 0x7FF << 52]),
    "frexp normalises denormals": (lambda a: frexp(a)[1], [(F32, [1, ONE, 0, INFINITY])], [2**32 - 148, 1, 0, 0]),
}
# fmt: on


@pytest.mark.parametrize("folded", [False, True], ids=["at run time", "folded"])
@pytest.mark.parametrize("name", CASES)
def test_defined_results(name, folded):
    function, operands, expected = CASES[name]
    assert evaluate(function, *operands, folded=folded) == expected


@pytest.mark.parametrize("folded", [False, True], ids=["at run time", "folded"])
@pytest.mark.parametrize("kind", [F16, BF16, F32, F64])
@pytest.mark.parametrize(
    ("direction", "steps"),
    [(Rounding.NEAREST, [0, 0]), (Rounding.UP, [1, -1]), (Rounding.DOWN, [0, 0]), (Rounding.TO_ZERO, [0, -1])],
)
def test_rounding_lasts_only_for_its_block(kind, direction, steps, folded):
    """1 and -1, each plus the least denormal; then the same outside the block."""
    ones = [kind.bias() << kind.fraction_bits, kind.bias() << kind.fraction_bits | kind.sign_bit()]

    def both(a, b):
        with rounding(direction):
            inside = a + b
        return select(Bool.each([1, 1, 0, 0]), inside, a + b)

    expected = [one + step for one, step in zip(ones, steps, strict=True)] + ones
    assert evaluate(both, (kind, ones * 2), (kind, [1] * 4), folded=folded) == expected


@pytest.mark.parametrize(("kind", "dtype"), [(F16, np.float16), (BF16, ml_dtypes.bfloat16)])
def test_narrowing_equals_numpy(kind, dtype):
    rng = np.random.default_rng(0)
    words = rng.integers(100 << 23, 145 << 23, 64, np.uint32) & np.uint32(0xFFFFF000) | np.uint32([0, 1 << 31] * 32)
    assert evaluate(lambda a: a.to(kind), (F32, words)) == bits(dtype, words.view(np.float32))


def test_loops_and_branches_carry_values():
    def weighted(mask):
        total = Variable(U32.of(0))
        for position in set_bits(mask.lane(0)):
            for index in count(position):
                with when(index.bit(0)):
                    total.value += index
        return total.value

    assert evaluate(weighted, (U64, [1 << 63 | 0b10001])) == [sum(range(1, 63, 2)) + 1 + 3]


def test_types_do_not_mix_silently():
    with pytest.raises(TypeError, match="expected U16, got I64"):
        U16.of(1) + I64.of(1)
    with pytest.raises(TypeError, match="only known at run time"):
        bool(Bool.of(1))


def test_a_masked_bit_select_survives_llvms_reordering_of_its_operands():
    """On AVX-512, LLVM 22 swaps the operands of this one's `vpternlog`, and gives it the wrong truth table."""
    given = np.random.default_rng(0).integers(0, 2**32, (3, 32), np.uint32)
    result = np.zeros(32, np.uint32)

    def body(source, destination):
        new, old, keys = ((source + 128 * row).load(U32, 32) for row in range(3))
        old *= 3
        destination.store(select(keys.bit(31), new & 0x7FFF_FFFF | old & 0x8000_0000, old))
        finish(0)

    address = native_function(f"{__name__} {next(_keys)}", body, persistent=False)
    ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p)(address)(given.ctypes.data, result.ctypes.data)
    new, old, keys = given[0], given[1] * 3, given[2]
    assert result.tolist() == np.where(keys >> 31, new & 0x7FFF_FFFF | old & 0x8000_0000, old).tolist()

"""Bit-exact summation: up to CDNA3 against MMA-Sim, and the rest against published rules in rational arithmetic."""

import math
import os
import re
import sysconfig
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.semantics.bench import run, run_each
from tests.semantics.matrix.operands import assert_same_bits, codes_of, dtype_of, packed, random_codes, width_of
from tests.semantics.matrix.products import Product, product_opcodes, run_products
from tests.semantics.matrix.test_products import scaled

RANDOM = np.random.default_rng(2)
SPREADS = ["near", "wide", "tiny", "huge", "any", "special"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def numbers(target, spread):
    """Makes operands that stress one part of the arithmetic."""

    def make(name, shape):
        dtype = dtype_of(name, target)
        if spread == "any":
            return random_codes(RANDOM, name, target, shape)
        limits = ml_dtypes.finfo(dtype)
        reach = {
            "tiny": (limits.minexp - 3, limits.minexp // 2 + 3),
            "huge": (limits.maxexp // 2 - 3, limits.maxexp // 2 + 1),
        }
        low, high = reach.get(spread, (-6, 6) if spread == "wide" else (-1, 1))
        if spread == "tiny" and name in ("bf16", "xf32"):
            low, high = -75, -60
        if spread == "tiny" and name == "f32":
            low, high = -149, -120
        values = RANDOM.uniform(-2, 2, shape) * 2.0 ** RANDOM.integers(low, high, shape)
        values *= RANDOM.random(shape) > 0.1
        if spread == "special":
            values = np.where(RANDOM.random(shape) < 0.03, RANDOM.choice([np.inf, -np.inf, np.nan], shape), values)
        return values.astype(dtype)

    return make


@pytest.mark.parametrize(("target", "architecture"), [("gfx908", "CDNA1"), ("gfx90a", "CDNA2"), ("gfx942", "CDNA3")])
def test_cdna_matches_mma_sim(target, architecture, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # for ninja, which mmasim runs
    torch = pytest.importorskip("torch", reason="needs the oracles extra")
    amd = pytest.importorskip("mmasim.amd", reason="needs the oracles extra")

    def tensor(array):
        return torch.from_numpy(codes_of(array).view(f"i{array.itemsize}").copy()).view(
            getattr(torch, array.dtype.name)
        )

    names = [name for name in product_opcodes(target) if name.startswith("v_mfma_f")]
    products = [Product(target, 64, name).fill(numbers(target, spread)) for name in names for spread in SPREADS]
    for product in run_products(products):
        model = amd.MFMA(architecture, product.name.removeprefix("v_mfma_"))
        expected = model.dpa(*map(tensor, (*product.factors(), product.c))).numpy()
        if product.a.itemsize == 1:  # MMA-Sim 2.1 drops a non-finite addend here, which an MI300X keeps (rocJITsu)
            plain = product.terms().sum(axis=3) + product.c
            expected = np.where(np.isfinite(plain), expected, plain).astype(np.float32)
        assert_same_bits(product.d, expected, product, any_nan=True)


def exponent(value, least):
    return max(math.frexp(value)[1] - 1, least) if value else -math.inf


def unit(power):
    return Fraction(2) ** power


def cdna4_step(terms, addend, is_minifloat):
    """Terms are products with their exponents."""
    products, top = 0, -math.inf
    for first in range(0, len(terms), 8):
        if members := [(term, power) for term, power in terms[first : first + 8] if term]:
            own = max(power for _, power in members)
            kept, top = unit(own - (13 if is_minifloat else 24)), max(top, own)
            parts = products, sum(int(term / kept) for term, _ in members) * kept
            products = sum(part // unit(top - 24) for part in parts) * unit(top - 24)
    own = max(exponent(addend, -126), -126)
    larger = max(top, own)
    addend = 0 if is_minifloat and own < larger - 25 else Fraction(addend) // unit(larger - 24) * unit(larger - 24)
    total = products // unit(larger - 32) * unit(larger - 32) + addend
    last = unit(max(exponent(total, -126), -126) - 31)
    return float(np.float32(total // last * last)) + 0.0


def test_gfx950_follows_its_published_rules():
    names = [name for name in product_opcodes("gfx950") if re.search(r"_f32_16x16.*(_f16|fp8_bf8)$", name)]
    products = [Product("gfx950", 64, name).fill(numbers("gfx950", "wide")) for name in names]
    for types in ("fp8", "fp4"), ("bf6", "fp6"):
        product = scaled("gfx950", "v_mfma_scale_f32_32x32x64_f8f6f4", types, (1, 2))
        products.append(product.fill(numbers("gfx950", "near")))
    for product in run_products(products):
        (a, b), bits = np.broadcast_arrays(*product.factors()), max(map(width_of, product.types))
        leasts = [ml_dtypes.finfo(each.dtype).minexp for each in (a, b)]
        weights, size = np.broadcast_to(getattr(product, "weights", 1), a.shape), 128 // bits if bits >= 8 else 32
        for place in zip(*(RANDOM.integers(0, extent, 24) for extent in product.c.shape), strict=True):
            terms = [
                (Fraction(x * y * weight), exponent(x, leasts[0]) + exponent(y, leasts[1]) + int(math.log2(weight)))
                for x, y, weight in zip(*(each[place].astype(float).tolist() for each in (a, b, weights)), strict=True)
            ]
            total = float(product.c[place])
            for first in range(0, len(terms), size):
                total = cdna4_step(terms[first : first + size], total, bits <= 8)
            assert product.d[place] == total, product.name


def rdna3_sum(terms, addend, addend_exponent):
    grid = max(max(power for _, power in terms) - 24, addend_exponent - 26)
    if not addend and not any(term for term, _ in terms):
        return 0.0
    sign, units = math.copysign(1, addend), 0
    for term in addend, *(term for term, _ in terms):
        magnitude = int(abs(Fraction(term)) / unit(grid))
        units += magnitude if math.copysign(1, term) == sign else -magnitude - 1
    return sign * units * 2.0**grid


def rdna4_sum(terms, addend, addend_exponent, group, is_f16):
    grid = max(max(power for _, power in terms) - 24, max(addend_exponent, -126) - 26)
    units = Fraction(addend) // unit(grid) if abs(addend) >= unit(grid) or grid <= (-14 if is_f16 else -126) else 0
    for first in range(0, len(terms), group):
        if members := [(term, power) for term, power in terms[first : first + group] if term]:
            own = unit(max(power for _, power in members) - 24)
            units += sum(Fraction(term) // own for term, _ in members) * own // unit(grid)
    return units * 2.0**grid


def rdna_dot(target, a, b, addend, result):
    """One output element."""
    (a_least, b_least), is_rdna3 = (ml_dtypes.finfo(x.dtype).minexp for x in (a, b)), target == "gfx1100"
    size, group = 2 if is_rdna3 else 8 // a.itemsize, 4 // a.itemsize

    def read(value):
        return math.copysign(0, value) if is_rdna3 and abs(value) < 2.0**-126 else value

    pairs, total = [(read(float(x)), read(float(y))) for x, y in zip(a, b, strict=True)], float(addend)
    for first in range(0, len(pairs), size):
        step, total = pairs[first : first + size], read(total)
        if not math.isfinite(rough := total + sum(x * y for x, y in step)):
            total = rough
            continue
        terms = [(x * y, exponent(x, a_least) + exponent(y, b_least)) for x, y in step]
        power = max(exponent(total, -126), -14 if result == "f16" else -math.inf)
        exact = rdna3_sum(terms, total, power) if is_rdna3 else rdna4_sum(terms, total, power, group, result == "f16")
        if is_rdna3 and result != "f16" and abs(np.float32(exact * 2.0**64)) < 2.0**-62:
            exact = 0.0
        rounded = np.float32(np.float16(exact) if result == "f16" else exact) + np.float32(0)
        total = float(
            (rounded.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32) if result == "bf16" else rounded
        )
    return total


@pytest.mark.parametrize(("target", "lanes"), [("gfx1100", 32), ("gfx1201", 32), ("gfx1201", 64)])
def test_rdna_products_follow_the_measured_rules(target, lanes):
    names = [name for name in product_opcodes(target) if "_i32_" not in name]
    products = [Product(target, lanes, name).fill(numbers(target, spread)) for name in names for spread in SPREADS]
    diagonal = np.zeros(32, int), np.arange(32) % 16, (np.arange(32) * 3 + np.arange(32) // 16) % 16
    for product in run_products(products):
        a, b = (factors[diagonal] for factors in product.factors())
        sums = [rdna_dot(target, *each, product.d_type) for each in zip(a, b, product.c[diagonal], strict=True)]
        assert_same_bits(product.d[diagonal], np.array(sums).astype(product.d.dtype), product, any_nan=True)


@pytest.mark.parametrize(
    ("target", "name"),
    [(target, f"v_dot2_f32_{name}") for target in ("gfx1100", "gfx1201") for name in ("f16", "bf16")]
    + [("gfx1201", f"v_dot4_f32_{a}_{b}") for a in ("fp8", "bf8") for b in ("fp8", "bf8")],
)
def test_rdna_dot_products_follow_the_measured_rules(target, name):
    types, count = name.split("_")[3:], int(name[5])
    makers = [numbers(target, spread) for spread in SPREADS * 4]
    data = [(make(types[0], (count, 32)), make(types[-1], (count, 32)), make("f32", 32)) for make in makers]
    inputs = [{"v0": packed(a, 32 // count)[0], "v1": packed(b, 32 // count)[0], "v2": c} for a, b, c in data]
    states = run_each(target, [(f"{name} v3, v0, v1, v2", each) for each in inputs], vgprs=4)
    for (a, b, c), state in zip(data, states, strict=True):
        sums = [rdna_dot(target, *lane, "f32") for lane in zip(a.T, b.T, c, strict=True)]
        assert_same_bits(state.v[3].view(np.float32), np.array(sums, np.float32), name, any_nan=True)


@pytest.mark.parametrize(("arithmetic", "bits"), [("exact", 0x425C0001), ("fast", 0x425C0000)])
def test_gfx11_dot_product_misses_an_exact_sum_as_hardware_does(arithmetic, bits):
    inputs = {"v0": 0x48004200, "v1": 0x44004800, "v2": 0xBF800000}
    assert (run("gfx1100", "v_dot2_f32_f16 v3, v0, v1, v2", inputs, arithmetic=arithmetic).v[3] == bits).all()


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_rdna_nans_rank_factor_then_invalid_product_then_addend(target):
    cases = [(0x7E00, 0x3C00, 0x7FA00001), (0x7C00, 0, 0x7FA00001), (0x7C00, 0x3C00, 0x7FA00001)]
    cases.append((0x7C00, 0x3C00, 0xFF800000))
    inputs = {f"v{number}": np.resize([case[number] for case in cases], 32) for number in range(3)}
    result = run(target, "v_dot2_f32_f16 v3, v0, v1, v2", inputs).v[3]
    assert list(result[:4]) == [0xFFC00A3D, 0xFFC00000, 0x7FE00001, 0xFFC00000]


@pytest.mark.parametrize(
    ("target", "name"), [("gfx1201", "v_wmma_f16_16x16x16_f16"), ("gfx1250", "v_wmma_f16_16x16x32_f16")]
)
@pytest.mark.parametrize(("saturates", "expected"), [(0, np.inf), (1, 65504)])
def test_f16_results_overflow_as_mode_says(target, name, saturates, expected):
    product = Product(target, 32, name).fill(lambda _, shape: np.full(shape, 300, np.float16))
    run_products([product], directives=f"fp16_overflow={saturates}")
    assert (product.d == expected).all()

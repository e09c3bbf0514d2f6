"""Every conversion to or from a minifloat against ml_dtypes."""

import re

import ml_dtypes
import numpy as np
import pytest

from tests.semantics.bench import assemble, run, run_each
from tests.semantics.matrix.operands import (
    assert_same_bits,
    codes_of,
    dtype_of,
    from_codes,
    opcodes,
    packed,
    registers,
    span,
    unpacked,
    width_of,
)

_FORM = r"v_cvt_(?P<scale>scalef32_|scale_)?(?P<sr>sr_)?(?P<pk>(?P<two>2x)?pk(?P<count>\d*)_)?"
WIDENING = re.compile(_FORM + r"(?P<to>b?f16|f32)_(?P<of>fp[468]|bf[68])")
NARROWING = re.compile(_FORM + r"(?P<to>fp[468]|bf[68])_(?P<of>b?f16|f32)")
TARGETS = ["gfx942", "gfx950", "gfx1201", "gfx1250"]
SECOND, SEED, SCALE, RESULT = 16, 32, 33, 34
OLD = 0xDEADBEEF
RANDOM = np.random.default_rng(4)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lanes_of(target):
    return 64 if target.startswith("gfx9") else 32


def count_of(parts):
    return int(parts["count"] or 2) * (2 if parts["two"] else 1) if parts["pk"] else 1


def check(target, cases, **settings):
    """A case is its text, its inputs, the expected values by element and lane, and the name of their type."""
    states = run_each(target, [(text, {f"v{RESULT}": OLD} | given) for text, given, *_ in cases], vgprs=66, **settings)
    for (text, _, expected, name), state in zip(cases, states, strict=True):
        bits = len(expected) * width_of(name)
        actual = unpacked(state.v[RESULT:][: -(-bits // 32)], width_of(name), expected.dtype)
        assert_same_bits(actual[: len(expected)], expected, text, any_nan=True)
        assert bits >= 32 or (state.v[RESULT] >> bits == OLD >> bits).all(), text


def widening_cases(target, name):
    parts, lanes = WIDENING.fullmatch(name), lanes_of(target)
    count, width = count_of(parts), width_of(parts["of"])
    every_code = RANDOM.permutation(max(256, count * lanes)) % (1 << width)
    for codes in from_codes(every_code, dtype_of(parts["of"], target)).reshape(-1, count, lanes):
        words, powers = (
            packed(codes, width),
            np.resize(RANDOM.choice([0, 100, 120, 127, 130, 140, 254, 255], 16), lanes),
        )
        operands = [span(RESULT, -(-count * width_of(parts["to"]) // 32)), span(0, len(words))]
        exact = codes.astype(np.float64)
        if parts["scale"]:
            exact *= from_codes(powers, ml_dtypes.float8_e8m0fnu).astype(np.float64)
            operands.append(f"v{SCALE}")
        scales = powers * 0x01010101 if parts["scale"] == "scale_" else powers << 23 | 0x80400001
        inputs = registers(0, words) | {f"v{SCALE}": scales}
        yield f"{name} {', '.join(operands)}", inputs, exact.astype(dtype_of(parts["to"], target)), parts["to"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_widening_of_every_code(target):
    check(target, [case for name in opcodes(target, WIDENING) for case in widening_cases(target, name)])


def magnitudes(dtype):
    """Every finite one in order, and then the one that would come next."""
    values = from_codes(np.arange(1 << ml_dtypes.finfo(dtype).bits - 1), dtype).astype(np.float64)
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def stochastically(values, seeds, dtype, precision):
    """Up if the dropped fraction and the seed, as a fraction of the source's precision, add up to 1."""
    grid = magnitudes(dtype)
    below = np.minimum(np.searchsorted(grid, abs(values), side="right") - 1, len(grid) - 2)
    fraction = (abs(values) - grid[below]) / (grid[below + 1] - grid[below])
    steps = 2 ** (precision - ml_dtypes.finfo(dtype).nmant)
    is_up = np.floor(fraction * steps) + np.floor(seeds / 2**32 * steps) >= steps
    return np.copysign(grid[below + is_up], values)


def narrowing_case(target, name, saturates):
    parts, lanes = NARROWING.fullmatch(name), lanes_of(target)
    shape, source, result = (count_of(parts), lanes), dtype_of(parts["of"], target), dtype_of(parts["to"], target)
    grid = magnitudes(result)
    near = RANDOM.choice(np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, grid[-3:], grid[:3] / 4]), shape)
    near *= RANDOM.choice([1, -1], shape) * RANDOM.choice([1, 1, 1 + 2.0**-7, 1 - 2.0**-8, 1 + 2.0**-23, 1.3], shape)
    powers = RANDOM.integers(-3, 3, lanes) * bool(parts["scale"])
    values = (near * 2.0**powers).astype(source)
    values[~np.isfinite(values.astype(np.float32))] = 1
    exact, seeds = values.astype(np.float64) / 2.0**powers, [RANDOM.integers(0, 2**32, lanes)]
    if parts["sr"]:
        for _ in range(shape[0] - 1):
            seeds.append((seeds[-1] << 1 & 0xFFFFFFFF) ^ (seeds[-1] >> 31) * 197)
        exact = stochastically(exact, np.array(seeds), result, ml_dtypes.finfo(source).nmant)
    if saturates or width_of(parts["to"]) < 8:
        exact = np.clip(exact, -grid[-2], grid[-2])
    is_split = parts["two"] or (shape[0] == 2 and parts["of"] == "f32" and not parts["sr"])
    inputs, operands = {f"v{SEED}": seeds[0], f"v{SCALE}": (powers + 127) << 23 | 0x80400001}, []
    for first, part in ((0, values[::2]), (SECOND, values[1::2])) if is_split else ((0, values),):
        words = packed(part, width_of(parts["of"]))
        inputs, operands = inputs | registers(first, words), [*operands, span(first, len(words))]
    operands += [f"v{SEED}"] * bool(parts["sr"]) + [f"v{SCALE}"] * bool(parts["scale"])
    destination = span(RESULT, -(-shape[0] * width_of(parts["to"]) // 32))
    return f"{name} {destination}, {', '.join(operands)}", inputs, exact.astype(np.float32).astype(result), parts["to"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_narrowing(target):
    check(target, [narrowing_case(target, name, False) for name in opcodes(target, NARROWING) for _ in range(4)])


@pytest.mark.parametrize("target", TARGETS)
def test_fp16_overflow_mode_saturates(target):
    names = [name for name in opcodes(target, NARROWING) if name.endswith("8_f32")]
    check(
        target, [narrowing_case(target, name, True) for name in names for _ in range(8)], directives="fp16_overflow=1"
    )


def f32(value):
    return int(codes_of(np.float32([value]))[0])


@pytest.mark.parametrize(
    ("target", "snippet", "v0", "v1", "expected"),
    [
        ("gfx950", "v_cvt_pk_bf8_f32 v2, v0, v1", 0x47700000, f32(1), 0xDEAD3C7C),
        ("gfx950", "v_cvt_pk_fp8_f32 v2, -v0, |v1| op_sel:[0,0,1]", f32(1), f32(-2), 0x40B8BEEF),
        ("gfx942", "v_cvt_pk_fp8_f32 v2, v0, v1", f32(-0.0), f32(np.nan), 0xDEAD8000),
        ("gfx942", "v_cvt_sr_fp8_f32 v2, v0, v1 op_sel:[0,0,1,0]", f32(1), 0, 0xDEAD40EF),
        ("gfx942", "v_cvt_f32_fp8_sdwa v2, v0 src0_sel:BYTE_2", 0x00400000, 0, f32(1)),
        ("gfx942", "v_cvt_pk_f32_bf8_sdwa v[2:3], v0 src0_sel:WORD_1", 0x00440000, 0, f32(2)),
        ("gfx942", "v_cvt_f32_fp8_e64 v2, v0 clamp", 0x50, 0, f32(1)),
        ("gfx950", "v_cvt_scalef32_f32_fp8 v2, v0, 2.0 op_sel:[1,0,0]", 0x3800, 0, f32(2)),
        ("gfx950", "v_cvt_scalef32_f16_fp8 v2, v0, 1.0 op_sel:[0,1,1]", 0x380000, 0, 0x3C00BEEF),
        ("gfx950", "v_cvt_scalef32_pk_f16_fp4 v2, v0, 1.0 op_sel:[1,1,0]", 0x42000000, 0, 0x40003C00),
        ("gfx950", "v_cvt_scalef32_pk_bf16_bf8 v2, v0, 1.0 op_sel:[1,0,0]", 0x403C0000, 0, 0x40003F80),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f32 v2, v0, v1, 1.0 op_sel:[0,0,0,1]", f32(np.inf), f32(-1), 0xDEA7BEEF),
        ("gfx950", "v_cvt_scalef32_pk_fp4_f16 v2, v0, 1.0 op_sel:[0,0,1,1]", 0x40003C00, 0, 0x42ADBEEF),
        ("gfx950", "v_cvt_scalef32_pk_fp8_f32 v2, v0, v0, v1", f32(1), f32(np.inf), 0xDEADFFFF),
        ("gfx1201", "v_cvt_f32_fp8 v2, v0 byte_sel:1", 0x3800, 0, f32(1)),
        ("gfx1201", "v_cvt_f32_bf8 v2, v0 byte_sel:2 quad_perm:[1,0,3,2]", 0x3C0000, 0, f32(1)),
        ("gfx1201", "v_cvt_pk_f32_fp8_e64 v[2:3], v0 op_sel:[1,0]", 0x380000, 0, f32(1)),
        ("gfx1201", "v_cvt_sr_bf8_f32 v2, v0, v1 byte_sel:3", f32(1), 0, 0x3CADBEEF),
        ("gfx1201", "v_cvt_pk_bf8_f32 v2, v0, v1", f32(np.nan), f32(-np.inf), 0xDEADFCFE),
        ("gfx1250", "v_cvt_f32_fp8_e64 v2, v0 clamp", 0xFE, 0, f32(114688)),
        ("gfx1250", "v_cvt_pk_fp8_f32 v2, v0, v1 clamp", f32(1.125), f32(2.0**-17), 0xDEAD0179),
        ("gfx1250", "v_cvt_sr_fp8_f16 v2, v0, v1 op_sel:[1,0,0] byte_sel:1", 0x3C000000, 0, 0xDEAD38EF),
    ],
)
def test_selectors_and_special_values(target, snippet, v0, v1, expected):
    result = run(target, snippet, {"v0": v0, "v1": v1, "v2": OLD, "exec": 3}, vgprs=4).v[2]
    assert [hex(word) for word in result[:3]] == [hex(expected), hex(expected), hex(OLD)]


@pytest.mark.parametrize(("target", "expected"), [("gfx950", 0x7B7B), ("gfx1201", 0x7B7C)])
def test_only_cdna_saturates_an_infinity(target, expected):
    inputs = {"v0": f32(np.inf), "v1": f32(1e9)}
    assert (run(target, "v_cvt_pk_bf8_f32 v2, v0, v1", inputs, directives="fp16_overflow=1").v[2] == expected).all()


@pytest.mark.parametrize(
    ("name", "selector", "half", "low_byte", "high_byte"),
    [("fp4", *row) for row in [(0, 0, 0, 1), (3, 1, 2, 3), (5, 1, 0, 2), (6, 0, 1, 3)]]
    + [("fp8", *row) for row in [(1, 1, 0, 0), (2, 0, 2, 2), (4, 0, 1, 1), (7, 1, 3, 3), (8, 0, 0, 1), (11, 1, 2, 3)]],
)
def test_scale_sel_chooses_a_half_of_the_wave_and_its_bytes(name, selector, half, low_byte, high_byte):
    powers, lane = RANDOM.integers(100, 150, (4, 32)).astype(np.uint8), np.arange(32)
    source, one = ("v0", 2) if name == "fp4" else ("v[0:1]", 0x38)
    snippet = f"v_cvt_scale_pk8_f32_{name} v[4:11], {source}, v2 scale_sel:{selector}"
    result = run("gfx1250", snippet, {"v0": one, "v2": packed(powers, 8)[0]}).v[4]
    assert (result >> 23 == powers[np.where(lane < 16, low_byte, high_byte), lane % 16 + 16 * half]).all()


@pytest.mark.parametrize(("target", "is_assumed"), [("gfx942", True), ("gfx1201", False)])
def test_unmeasured_stochastic_rounding_is_noted(target, is_assumed):
    outcome = assemble(target, "v_cvt_sr_fp8_f32 v0, v1, v2").launch(workgroups=1, workgroup_size=1)
    assert any("stochastic" in text for text in outcome.assumptions) == is_assumed

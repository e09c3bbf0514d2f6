"""Every matrix instruction and modifier against numpy, on numbers whose sums are exact in any order."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from difftest.errors import UnsupportedError
from tests.semantics.bench import run
from tests.semantics.matrix.operands import TARGETS, assert_same_bits, packed, random_codes, registers
from tests.semantics.matrix.products import FORMATS, SCALE_A, SCALE_B, C, D, Product, product_opcodes, run_products

WAVES = [(target, 64 if target.startswith("gfx9") else 32) for target in TARGETS] + [("gfx1100", 64), ("gfx1201", 64)]
RDNA = [wave for wave in WAVES if wave[0] in ("gfx1100", "gfx1201")]
RANDOM = np.random.default_rng(1)


def filled(*arguments, **settings):
    product = Product(*arguments, **settings)

    def numbers(name, shape):
        if name[0] in "iu":
            return random_codes(RANDOM, name, product.target, shape)
        return (RANDOM.integers(-8, 9, shape) / 2).astype(product.dtype(name))

    return product.fill(numbers)


def check(products, expected=lambda product: product.terms().sum(axis=3) + product.c.astype(np.float64), **settings):
    for product in run_products(products, **({"arithmetic": "fast"} | settings)):
        exact = expected(product) + 0.0
        exact = exact.astype(np.int64) if product.d_type == "i32" else exact
        assert_same_bits(product.d + product.d.dtype.type(0), exact.astype(product.d.dtype), product)


def format_modifiers(target, types):
    if not types:
        return ""
    if target == "gfx950":
        return f"cbsz:{FORMATS.index(types[0])} blgp:{FORMATS.index(types[1])}"
    return f"matrix_a_fmt:MATRIX_FMT_{types[0].upper()} matrix_b_fmt:MATRIX_FMT_{types[1].upper()}"


def plain_products(target, lanes, name):
    if "_iu" in name:
        for signs in (0, 1), (1, 0):
            types = tuple("ui"[sign] + name[-1] for sign in signs)
            yield filled(target, lanes, name, types, f"neg_lo:[{signs[0]},{signs[1]},0]")
    elif name.endswith("f8f6f4"):
        for types in zip(FORMATS, FORMATS[2:] + FORMATS[:2], strict=True):
            yield filled(target, lanes, name, types, format_modifiers(target, types))
    else:
        yield filled(target, lanes, name)


@pytest.mark.parametrize(("target", "lanes"), WAVES)
def test_every_unscaled_shape(target, lanes):
    names = [name for name in product_opcodes(target) if "scale" not in name]
    check([product for name in names for product in plain_products(target, lanes, name)])


def scaled(target, name, types, selectors, formats=("E8", "E8")):
    """Sets `weights`: what the scales multiply each product by."""
    product = filled(target, 64 if target == "gfx950" else 32, name, types)
    run_length, lanes = 16 if "scale16" in name else 32, product.lanes
    runs, weights = np.arange(product.k) // run_length, []
    for first, size, selector, form in zip((SCALE_A, SCALE_B), (product.m, product.n), selectors, formats, strict=True):
        powers = RANDOM.integers(-2, 3, (8, lanes))
        if form == "E8":  # far apart, so that neither operand could take its scale in f32
            powers += 125 if first == SCALE_A else -125 if formats[0] == "E8" else 0
        eighths = RANDOM.integers(0, 8, powers.shape) * (form != "E8")
        codes = powers + 127 if form == "E8" else (powers + {"E5M3": 15, "E4M3": 7}[form]) * 8 + eighths
        product.inputs |= registers(first, packed(codes.astype(np.uint8), 8))
        values, index = 2.0**powers * (1 + eighths / 8), np.arange(size)[:, None]
        weights.append(values[selector, index + size * runs] if lanes == 64 else values[runs, index + 16 * selector])
    product.weights = weights[0][:, None, :] * weights[1][None, :, :]
    if target == "gfx950":
        (a_high, a_low), (b_high, b_low) = (divmod(selector, 2) for selector in selectors)
        product.modifiers = (
            f"op_sel:[{a_low},{b_low},0] op_sel_hi:[{a_high},{b_high},0] {format_modifiers(target, types)}"
        )
    else:
        product.modifiers = " ".join(
            [format_modifiers(target, types)]
            + [f"matrix_{side}_scale:MATRIX_SCALE_ROW{row}" for side, row in zip("ab", selectors, strict=True)]
            + [f"matrix_{side}_scale_fmt:MATRIX_SCALE_FMT_{form}" for side, form in zip("ab", formats, strict=True)]
        )
    return product


@pytest.mark.parametrize("target", ["gfx950", "gfx1250"])
def test_every_scaled_shape(target):
    products = []
    for name in (name for name in product_opcodes(target) if "scale" in name):
        if target == "gfx950":
            products += [scaled(target, name, ("fp8", "fp4"), (1, 2)), scaled(target, name, ("bf6", "bf8"), (3, 0))]
        elif name.endswith("f8f6f4"):
            products += [scaled(target, name, ("fp6", "bf8"), (1, 0)), scaled(target, name, ("fp4", "fp8"), (0, 1))]
        else:
            products += [scaled(target, name, (), (0, 1), (form, form)) for form in ("E8", "E5M3", "E4M3")]
    for product in run_products(products):
        terms = product.terms() * product.weights
        error = abs(product.d - terms.sum(axis=3) - product.c)
        assert (error <= 2.0**-21 * (abs(terms).sum(axis=3) + abs(product.c))).all(), product


@pytest.mark.parametrize(
    ("name", "cbsz", "abid"),
    [("v_mfma_f32_32x32x1_2b_f32", 1, 1), ("v_mfma_i32_16x16x4_4b_i8", 1, 0), ("v_mfma_f32_4x4x4_16b_f16", 3, 5)],
)
def test_cbsz_broadcasts_a_block_of_a(name, cbsz, abid):
    def expected(product):
        product.a = product.a[(np.arange(product.blocks) >> cbsz << cbsz) + abid]
        return product.terms().sum(axis=3) + product.c

    check([filled("gfx942", 64, name, modifiers=f"cbsz:{cbsz} abid:{abid}")], expected)


def test_blgp_permutes_the_lanes_of_b():
    lane = np.arange(64)
    sources = [lane % 32, lane % 32 + 32, (lane + 16) % 64, *(lane % 16 + first for first in range(0, 64, 16))]

    def expected(product):
        by_column, places = product.b.transpose(0, 2, 1), product.input_places("b")
        by_column[places] = by_column[places][:, sources[int(product.modifiers[-1]) - 1]]
        return product.terms().sum(axis=3) + product.c

    check([filled("gfx942", 64, "v_mfma_f32_32x32x2_f32", modifiers=f"blgp:{blgp}") for blgp in range(1, 8)], expected)


@pytest.mark.parametrize("signs", [(1, 0, 0), (0, 1, 1), (1, 1, 1)], ids=str)
def test_f64_negation(signs):
    product = filled("gfx942", 64, "v_mfma_f64_16x16x4_f64", modifiers=f"neg:{list(signs)}")
    check([product], lambda p: (-1) ** (signs[0] + signs[1]) * p.terms().sum(axis=3) + (-1) ** signs[2] * p.c)


@pytest.mark.parametrize(("target", "lanes"), RDNA)
def test_neg_lo_and_neg_hi_negate_alternate_factors_and_modify_c(target, lanes):
    product = filled(target, lanes, "v_wmma_f32_16x16x16_f16", modifiers="neg_lo:[1,0,1] neg_hi:[1,1,1]")
    check([product], lambda p: (p.terms() * np.tile([-1, 1], 8)).sum(axis=3) - abs(p.c))


def test_gfx1250_negates_the_absolute_value_of_c():
    names = "v_wmma_f16_16x16x64_fp8_bf8", "v_wmma_bf16f32_16x16x32_bf16"
    products = [filled("gfx1250", 32, name, modifiers="neg_lo:[0,0,1] neg_hi:[0,0,1]") for name in names]
    check(products, lambda p: p.terms().sum(axis=3) - abs(p.c.astype(np.float64)))


@pytest.mark.parametrize("half", [0, 1])
def test_gfx11_writes_one_half_of_each_register(half):
    old = registers(D, [0x12345678] * 8)
    product = filled("gfx1100", 32, "v_wmma_f16_16x16x16_f16", (), f"op_sel:[0,0,{half}]", half=half, inputs=old)
    check([product])
    assert (product.words >> 16 * (1 - half) & 0xFFFF == (0x5678 if half else 0x1234)).all()


@pytest.mark.parametrize(
    ("target", "lanes", "name", "modifiers", "index_set"),
    [
        ("gfx942", 64, "v_smfmac_f32_16x16x32_f16", "abid:3", 3),
        ("gfx942", 64, "v_smfmac_i32_32x32x32_i8", "abid:1", 1),
        ("gfx942", 64, "v_smfmac_f32_16x16x32_f16", "cbsz:1 abid:3", 0),
        ("gfx950", 64, "v_smfmac_f32_16x16x64_bf16", "abid:1", 1),
        ("gfx1201", 32, "v_swmmac_f32_16x16x32_f16", "index_key:1", 1),
        ("gfx1201", 64, "v_swmmac_f32_16x16x32_fp8_bf8", "index_key:3", 3),
    ],
)
def test_choice_of_index_set(target, lanes, name, modifiers, index_set):
    check([filled(target, lanes, name, modifiers=modifiers, index_set=index_set)])


@pytest.mark.parametrize(
    ("target", "lanes", "name", "constant"),
    [
        ("gfx942", 64, "v_mfma_f32_32x32x8_f16", "0"),
        ("gfx942", 64, "v_mfma_f64_16x16x4_f64", "-2.0"),
        ("gfx942", 64, "v_mfma_i32_16x16x32_i8", "-3"),
        ("gfx1100", 32, "v_wmma_f32_16x16x16_bf16", "0.5"),
        ("gfx1201", 32, "v_wmma_bf16_16x16x16_bf16", "4.0"),
    ],
)
def test_constant_addend(target, lanes, name, constant):
    check([filled(target, lanes, name, addend=constant)], lambda p: p.terms().sum(axis=3) + float(constant))


def test_destination_may_overlap_any_source_and_exec_is_ignored():
    name, destinations = "v_mfma_f32_16x16x16_f16", (0, 16, C, C + 2, C - 2)
    check([filled("gfx942", 64, name, destination=first, inputs={"exec": 1}) for first in destinations])


@pytest.mark.parametrize(
    ("target", "lanes", "name", "group"),
    [
        ("gfx1100", 32, "v_wmma_i32_16x16x16_iu8", 2),
        ("gfx1100", 64, "v_wmma_i32_16x16x16_iu4", 4),
        ("gfx1201", 64, "v_wmma_i32_16x16x16_iu8", 8),
        ("gfx1201", 32, "v_swmmac_i32_16x16x64_iu4", 16),
        ("gfx1250", 32, "v_wmma_i32_16x16x64_iu8", 64),
    ],
)
def test_clamp_saturates_after_each_group_of_products(target, lanes, name, group):
    product = filled(target, lanes, name, ("i" + name[-1],) * 2, "neg_lo:[1,1,0] clamp")
    product.c[:] = RANDOM.choice([-(2**31), 2**31 - 1, 2**31 - 9, 0], product.c.shape)

    def expected(product):
        total = product.c.astype(np.float64)
        for first in range(0, product.kept, group):
            total = np.clip(total + product.terms()[..., first : first + group].sum(axis=3), -(2**31), 2**31 - 1)
        return total

    check([product], expected)


@pytest.mark.parametrize(("target", "types"), [*itertools.product(["gfx950"], FORMATS), ("gfx942", "fp8")])
def test_every_minifloat_code_is_a_factor(target, types):
    name = "v_mfma_f32_16x16x128_f8f6f4" if target == "gfx950" else "v_mfma_f32_16x16x32_fp8_fp8"
    products = [
        filled(target, 64, name, (types,) * 2, format_modifiers(target, (types,) * 2) * (target == "gfx950"))
        for _ in range(16)
    ]
    codes = np.arange(256, dtype=np.uint8).reshape(16, 16) % (1 << ml_dtypes.finfo(products[0].a.dtype).bits - 1) * 2
    codes = (codes + np.arange(256).reshape(16, 16) // 128).astype(np.uint8)
    for product, row in zip(products, codes, strict=True):
        product.a[:], product.b[:], product.c[:] = 0, 1, 0
        product.a[0, :, 5] = row.view(product.a.dtype)
    for product in run_products(products):
        assert_same_bits(product.d, (product.terms().sum(axis=3) + 0.0).astype(np.float32), product, any_nan=True)


def test_f32_factors_are_flushed_as_mode_says():
    product = filled("gfx942", 64, "v_mfma_f32_16x16x4_f32")
    product.a[:], product.b[:], product.c[:] = 2.0**-130, 2.0**100, 2.0**-140
    check([product])
    check([product], lambda p: p.c, directives="float_denorm_mode_32=0")


@pytest.mark.parametrize(
    ("target", "snippet"),
    [
        ("gfx942", "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], 0 cbsz:1"),
        ("gfx90a", "v_mfma_f64_4x4x4f64 v[0:1], v[4:5], v[6:7], 0 blgp:1"),
        ("gfx1250", "v_swmmac_f32_16x16x64_f16 v[0:7], v[8:15], v[16:31], v32 index_key:1"),
        ("gfx1250", "v_swmmac_bf16f32_16x16x64_bf16 v[0:7], v[8:15], v[16:31], v32"),
        ("gfx1250", "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], 0 neg_lo:[1,0,0]"),
    ],
)
def test_what_no_source_settles_is_refused(target, snippet):
    with pytest.raises(UnsupportedError):
        run(target, snippet, {"s0": 0x7F7F7F80, "s1": 0x7F7F7F7F}, vgprs=36)


def test_a_scalar_scale_applies_to_every_element():
    product = filled("gfx1250", 32, "v_wmma_scale_f32_32x16x128_f4")
    text, inputs = product.case()
    text = text.replace(f"v{SCALE_A}, v{SCALE_B}", "s0, s1")
    product.read(run("gfx1250", text, inputs | {"s0": 0x80808080, "s1": 0x81818181}, vgprs=104))
    np.testing.assert_array_equal(product.d, 8 * product.terms().sum(axis=3) + product.c)


def test_gfx11_integer_products_ignore_the_third_neg_bit():
    check([filled("gfx1100", 32, "v_wmma_i32_16x16x16_iu8", ("i8", "i8"), "neg_lo:[1,1,1]")])

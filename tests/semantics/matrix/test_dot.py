"""Every dot product against numpy."""

import re

import numpy as np
import pytest

from tests.semantics.bench import run, run_each
from tests.semantics.matrix.operands import TARGETS, assert_same_bits, dtype_of, opcodes, packed, random_codes

DOT = re.compile(r"v_dot(?P<count>\d)(?P<accumulates>c|acc)?_(?P<result>[a-z0-9]+)_(?P<types>\w+)")
RANDOM = np.random.default_rng(3)


def dot_opcodes(target):
    """gfx1250's tables also hold RDNA4's dual float dot products, which it lacks."""
    return [name for name in opcodes(target, DOT) if target != "gfx1250" or "acc" not in name]


def variants(target, name):
    """The types of the factors, and the modifiers."""
    types = DOT.fullmatch(name)["types"].split("_")
    clamps = ["", "clamp"] if types[0][0] in "iu" else [""]
    if types[0].startswith("iu"):
        signs = [(0, 1), (1, 0), (1, 1)]
        return [(["ui"[a] + name[-1], "ui"[b] + name[-1]], f"neg_lo:[{a},{b},0] {c}") for a, b in signs for c in clamps]
    return [([types[0], types[-1]], clamp) for clamp in clamps]


def case(target, name, types, modifiers):
    parts, lanes = DOT.fullmatch(name), 64 if target.startswith("gfx9") else 32
    count, result = int(parts["count"]), dtype_of(parts["result"], target)
    if result.kind in "iu":
        a, b = (random_codes(RANDOM, each, target, (count, lanes)) for each in types)
        limits = np.iinfo(result)
        c = RANDOM.choice([limits.min, limits.max, limits.max - 20, 5], (1, lanes)).astype(result)
    else:
        a, b = (RANDOM.integers(-7, 8, (count, lanes)).astype(dtype_of(each, target)) for each in types)
        c = RANDOM.integers(-99, 99, (1, lanes)).astype(result)
    total = (a.astype(np.float64) * b.astype(np.float64)).sum(axis=0) + c[0].astype(np.float64)
    if result.kind in "iu":
        total = (np.clip(total, limits.min, limits.max) if "clamp" in modifiers else total).astype(np.int64)
    text = f"{name} v2, v0, v1{'' if parts['accumulates'] else ', v2'} {modifiers}"
    if "acc" in name:
        text = f"v_dual_{text[2:]} :: v_dual_mov_b32 v3, v1"
    words = [packed(values, bits)[0] for values, bits in ((a, 32 // count), (b, 32 // count), (c, 8 * c.itemsize))]
    return (text, dict(zip(("v0", "v1", "v2"), words, strict=True))), total.astype(result)


@pytest.mark.parametrize("target", TARGETS)
def test_every_dot_product(target):
    cases = [case(target, name, *variant) for name in dot_opcodes(target) for variant in variants(target, name)]
    states = run_each(target, [each for each, _ in cases], vgprs=4, arithmetic="fast")
    for ((text, _), expected), state in zip(cases, states, strict=True):
        assert_same_bits(state.v[2], packed(expected[None], 8 * expected.itemsize)[0], text)


def halves(low, high):
    return int(np.array([low, high], np.float16).view(np.uint32)[0])


@pytest.mark.parametrize(
    ("target", "snippet", "expected"),
    [
        ("gfx90a", "v_dot2_f32_f16 v3, v0, v1, v2 neg_lo:[1,0,1] neg_hi:[0,1,0]", -10 - 21 - 100),
        ("gfx90a", "v_dot2_f32_f16 v3, v0, v1, v2 op_sel:[1,0,0] op_sel_hi:[0,0,1]", 15 + 10 + 100),
        ("gfx90a", "v_dot2_f32_f16 v3, 2.0, v1, v2 op_sel_hi:[0,1,1]", 10 + 14 + 100),
        ("gfx942", "v_dot2c_f32_f16 v3, v0, v1 quad_perm:[1,0,3,2]", 10 + 21),
        ("gfx1201", "v_dot2_f32_f16 v3, v0, v1, 0.5", 10 + 21 + 0.5),
        ("gfx1201", "v_dot4_f32_bf8_bf8 v3, 0, v1, v2 neg_lo:[0,0,1] neg_hi:[0,0,1]", -100),
    ],
)
def test_modifiers_and_constants(target, snippet, expected):
    inputs = {"v0": halves(2, 3), "v1": halves(5, 7), "v2": np.float32(100)}
    assert (run(target, snippet, inputs).v[3].view(np.float32) == expected).all()


@pytest.mark.parametrize(("target", "bits"), [("gfx90a", 0), ("gfx950", 0xAC800000)])
def test_denormal_factor_gives_what_llvm_developers_measured(target, bits):
    assert (run(target, "v_dot2_f32_f16 v2, v0, v1, 0", {"v0": 0x8001, "v1": 0x0400}).v[2] == bits).all()

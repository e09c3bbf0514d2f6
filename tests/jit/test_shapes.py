"""Scalar code for a shape gives what numpy gives for the lanes, or it gives up."""

import ctypes
import itertools

import numpy as np
import pytest

from difftest.jit.builder import builder
from difftest.jit.control import finish
from difftest.jit.native import native_function
from difftest.jit.speculation import Speculation
from difftest.jit.values import I32, I64, U16, U32, U64, pair, select

LANES = np.arange(64)
OFFSETS = {"rising": LANES, "falling": 4 * (63 - LANES), "rows": LANES % 16 + 1024 * (LANES // 16)}
BASES = [0, 1, 64, 4096, 4100, 2**16 - 30, 2**31 - 4000, 2**31 - 30, 2**31, 2**32 - 4000, 2**32 - 64, 2**32 - 1]
USUAL = 1 << 20, 1 << 14  # a base and a scalar at which nothing may give up


def signed(array):
    return array.view(np.int32)


# Each takes lanes with a shape and a scalar: in the lane language, and in numpy.
OPERATIONS = {
    "add": (lambda a, s: a + s + a, lambda a, s: a + s + a),
    "subtract": (lambda a, s: s - a, lambda a, s: s - a),
    "saturate": (lambda a, s: a.saturating_sub(s), lambda a, s: a - np.minimum(a, s)),
    "multiply": (lambda a, s: a * -12, lambda a, s: 0 - a * 12),
    "left": (lambda a, s: a << 5, lambda a, s: a << 5),
    "right": (lambda a, s: a >> 3, lambda a, s: a >> 3),
    "far right": (lambda a, s: a >> 16, lambda a, s: a >> 16),
    "signed right": (lambda a, s: (a.view(I32) >> 2).view(U32), lambda a, s: (signed(a) >> 2).view(np.uint32)),
    "invert": (lambda a, s: ~a, lambda a, s: ~a),
    "mask": (lambda a, s: a & 0x3F5, lambda a, s: a & 0x3F5),
    "or": (lambda a, s: a | s, lambda a, s: a | s),
    "xor": (lambda a, s: a ^ a << 1, lambda a, s: a ^ a << 1),
    "narrow": (lambda a, s: a.to(U16), lambda a, s: a.astype(np.uint16)),
    "widen": (lambda a, s: a.to(U64) + 7, lambda a, s: a.astype(np.uint64) + 7),
    "extend": (lambda a, s: a.view(I32).to(I64), lambda a, s: signed(a).astype(np.int64)),
    "pair": (pair, lambda a, s: a + (s.astype(np.uint64) << 32)),
    "below": (lambda a, s: a < s, lambda a, s: a < s),
    "carry": (lambda a, s: a + s < a, lambda a, s: a + s < a),
    "signed order": (lambda a, s: a.view(I32) >= s.view(I32), lambda a, s: signed(a) >= signed(s)),
    "equal": (lambda a, s: a == s, lambda a, s: a == s),
    "choose": (lambda a, s: select(s > 9, a, a + 1), lambda a, s: np.where(s > 9, a, a + 1)),
    "lane": (lambda a, s: (a >> 2).lane(37), lambda a, s: a[37:38] >> 2),
}


@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation(name, offsets):
    ours, theirs = OPERATIONS[name]

    def body(source, destination):
        builder().simplifier = speculation = Speculation(rules_out_rarities=True)
        speculation.miss = lambda: finish(1)
        value = ours(speculation.guessed(source.load(U32, 64), offsets, speculation.miss), source.item(U32, 64))
        assert speculation.offsets_of(value) is not None
        destination.store(speculation.cheapest(value).to(U64).spread(64))
        finish(0)

    address = native_function(f"{__name__} {name} {offsets}", body, persistent=False)
    gives_up, result = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p] * 2)(address), np.zeros(64, np.uint64)
    for base, scalar in [USUAL, *itertools.product(BASES, BASES)]:
        given = np.append(base + offsets, scalar).astype(np.uint32)
        if gives_up(given.ctypes.data, result.ctypes.data):
            assert (base, scalar) != USUAL
        else:
            assert (result == theirs(given[:64], given[64:]).astype(np.uint64)).all(), (base, scalar)
    given[11] += 1
    assert gives_up(given.ctypes.data, result.ctypes.data)

"""Numbers in the GPU's formats, by way of ml_dtypes, and their packing into registers."""

import ml_dtypes
import numpy as np

from difftest.isa.opcodes import opcode_names
from difftest.isa.targets import target_named

DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
    "fp6": ml_dtypes.float6_e2m3fn,
    "bf6": ml_dtypes.float6_e3m2fn,
    "fp4": ml_dtypes.float4_e2m1fn,
    "i32": np.int32,
    "u32": np.uint32,
    "i16": np.int16,
    "u16": np.uint16,
    "i8": np.int8,
    "u8": np.uint8,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
}
FNUZ = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
TARGETS = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"]


def opcodes(target, pattern):
    return sorted(name for name in opcode_names(target_named(target)) if pattern.fullmatch(name))


def dtype_of(name, target):
    return np.dtype((DTYPES | FNUZ if target == "gfx942" else DTYPES)[name])


def width_of(name):
    return int(name.lstrip("bfipux"))


def codes_of(values):
    return np.ascontiguousarray(values).view(f"u{values.itemsize}")


def from_codes(codes, dtype):
    return np.asarray(codes).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def random_codes(random, name, target, shape):
    return from_codes(random.integers(0, 1 << width_of(name), shape, np.uint64), dtype_of(name, target))


def packed(values, width):
    """From values by element and lane, to dwords by register and lane."""
    bits = codes_of(values).T[:, :, None].astype(np.uint64) >> np.arange(width, dtype=np.uint64) & 1
    bits = bits.reshape(len(bits), -1).astype(np.uint8)
    bits = np.pad(bits, [(0, 0), (0, -bits.shape[1] % 32)])
    return np.ascontiguousarray(np.packbits(bits, axis=1, bitorder="little")).view(np.uint32).T.copy()


def unpacked(words, width, dtype):
    bits = np.unpackbits(np.ascontiguousarray(words.T).view(np.uint8), axis=1, bitorder="little")
    fields = bits.reshape(len(bits), -1, width).astype(np.uint64) << np.arange(width, dtype=np.uint64)
    return from_codes(fields.sum(axis=2).T, dtype)


def span(first, count, file="v"):
    return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"


def registers(first, words, file="v"):
    return {f"{file}{first + index}": word for index, word in enumerate(words)}


def assert_same_bits(actual, expected, what, *, any_nan=False):
    same = codes_of(actual) == codes_of(expected)
    if any_nan:
        same |= np.isnan(actual.astype(np.float32)) & np.isnan(expected.astype(np.float32))
    wrong = np.argwhere(~same)
    shown = [(*map(int, at), hex(codes_of(actual)[*at]), hex(codes_of(expected)[*at])) for at in wrong[:4]]
    assert not len(wrong), f"{what}: {len(wrong)} wrong, such as (index, got, wanted) {shown}"

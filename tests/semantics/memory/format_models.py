"""Models of formatted buffer accesses. A format is known by LLVM's name for it, which lists the top channel first."""

import re
from functools import cache

import numpy as np

from difftest.isa.opcodes import load_table
from tests.semantics.memory import places
from tests.semantics.memory.models import models, put_half
from tests.semantics.memory.rig import encoded, number, registers

_GFX9_LAYOUTS = (
    "8 16 8_8 32 16_16 10_11_11 11_11_10 10_10_10_2 2_10_10_10 8_8_8_8 32_32 16_16_16_16 32_32_32 32_32_32_32"
)
_GFX9_NUMBERS = {"UNORM": 0, "SNORM": 1, "USCALED": 2, "SSCALED": 3, "UINT": 4, "SINT": 5, "FLOAT": 7}


@cache
def formats():
    """The layout and the kind of number for each code of gfx11 and gfx12."""
    texts = load_table("gfx1100")["format"] | {1: "BUF_FMT_8_UNORM"}  # LLVM leaves the default unprinted
    return {code: re.search(r"FMT_([\d_]+)_([A-Z]+)", texts[code]).groups() for code in range(1, 64)}


def own_code(machine, code):
    layout, kind = formats()[code]
    if machine.is_gfx9:
        return _GFX9_NUMBERS[kind] << 4 | _GFX9_LAYOUTS.split().index(layout) + 1
    texts = load_table(machine.target)["format"]
    return next((own for own, text in texts.items() if text.endswith(f"FMT_{layout}_{kind}]")), 1)


def widths_of(code):
    return [int(width) for width in reversed(formats()[code][0].split("_"))]


def storable(code):
    return "SCALED" not in formats()[code][1] and 11 not in widths_of(code)


def _decoded(bits, width, kind):
    signed = bits - (bits >> width - 1 << width) if kind[0] == "S" else bits
    if kind.endswith("INT"):
        return signed
    if kind == "FLOAT":
        return (
            np.uint32(bits).view(np.float32) if width == 32 else np.uint16(bits << max(15 - width, 0)).view(np.float16)
        )
    return np.float32(signed if "SCALED" in kind else max(signed / (2 ** (width - (kind[0] == "S")) - 1), -1))


def _toward_zero(value):
    half = np.float16(value)
    return half if abs(float(half)) <= abs(float(value)) else np.nextafter(half, np.float16(0))


def _bits(value, is_half):
    if isinstance(value, int):
        return value % (2**16 if is_half else 2**32)
    return number((_toward_zero(value) if is_half else np.float32(value)).tobytes())


def _sample(state, width, kind):
    """A channel's bits. A float is finite, and within the range of f16."""
    if kind == "FLOAT":
        value = abs(state.rng.normal(0, 9))
        return number(np.float32(value).tobytes()) if width == 32 else _bits(value, True) >> max(15 - width, 0)
    return state.pick(0, 2**width - 1, 2 ** (width - 1), number(state.rng.bytes(4)) % 2**width)


def _setting(state, name, code, selectors):
    own = own_code(state.machine, code)
    size, is_typed = sum(widths_of(code)) // 8, name.startswith("t")
    fields = {"selectors": 0} if is_typed else {"format": own, "selectors": selectors}
    place = places.buffer(state, places.slots(state, size), size, **fields)
    count = len(name.rpartition("_")[2])
    data = registers(8, (count + 1) // 2 if "d16" in name else count)
    return place._replace(modifiers=f"format:{own} " * is_typed + place.modifiers), data


@models(r"t?buffer_load_(d16_(hi_)?)?format_(d16_(hi_)?)?[xyzw]+")
def formatted_load(state, name, code=None):
    count, is_half, is_typed = len(name.rpartition("_")[2]), "d16" in name, name.startswith("t")
    code = code or state.pick(*(code for code in formats() if len(widths_of(code)) >= count * is_typed))
    widths, kind = widths_of(code), formats()[code][1]
    selectors = [4, 5, 6, 7] if is_typed else [state.pick(0, 1, *2 * [*range(4, 4 + len(widths))]) for _ in range(4)]
    place, data = _setting(state, name, code, sum(each << 3 * index for index, each in enumerate(selectors)))
    texels = [[_sample(state, width, kind) for width in widths] for _ in range(state.lanes)]
    for cell, texel in zip(place.cells, texels, strict=True):
        cell[:] = encoded(sum(bits << sum(widths[:index]) for index, bits in enumerate(texel)), len(cell))
    yield place.text(name, data)
    for lane in state.active:
        constants = (0, 1) if kind.endswith("INT") else (0.0, 1.0)
        choices = [*constants, None, None, *map(_decoded, texels[lane], widths, [kind] * 4)]
        values = [_bits(choices[selector], is_half) for selector in selectors[:count]]
        if is_half and count % 2:
            put_half(state, 8 + count // 2, lane, values.pop(), "_hi" in name)
        state.put(8, lane, np.array(values, np.uint16 if is_half else np.uint32).view(np.uint8))


@models(r"t?buffer_store_(d16_(hi_)?)?format_(d16_(hi_)?)?[xyzw]+")
def formatted_store(state, name, code=None):
    count, is_half = len(name.rpartition("_")[2]), "d16" in name
    code = code or state.pick(*(code for code in formats() if storable(code) and len(widths_of(code)) == count))
    widths, kind = widths_of(code), formats()[code][1]
    place, data = _setting(state, name, code, 0o7654)
    texels = []
    for lane in range(state.lanes):
        texels.append(0)
        components = state.get(8, lane, 16).view(np.uint16 if is_half else np.uint32)
        for index, width in enumerate(widths):
            largest = 2 ** (width - (kind[0] == "S")) - 1
            lowest = -largest - 1 if kind[0] == "S" else 0
            if kind.endswith("INT"):
                value = int(state.rng.integers(-300 * (kind[0] == "S"), 300))
                bits = min(max(value, lowest), largest)
                value = bits if state.machine.is_gfx9 else value  # saturation is refused there
            else:
                value = (np.float16 if is_half else np.float32)(state.rng.normal(0, 0.8))
                normalized = round(min(max(float(value), -1 if lowest else 0), 1) * largest)
                bits = _bits(value, width == 16) if kind == "FLOAT" else normalized
            components[index + ("_hi" in name)] = _bits(value, is_half)
            texels[-1] |= bits % 2**width << sum(widths[:index])
        state.put(8, lane, components.view(np.uint8))
    yield place.text(name, data=data)
    for lane in state.active:
        place.cells[lane][:] = encoded(texels[lane], len(place.cells[lane]))

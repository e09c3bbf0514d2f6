"""How each family of instructions reaches memory, in a randomly chosen one of its addressing modes.

v0 and v1 hold addresses, s0 to s3 a base or a descriptor, and s4 an offset.
"""

from typing import NamedTuple

import numpy as np

from difftest.isa.targets import Generation
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE

RAW = 3  # oob_select


class Place(NamedTuple):
    address: str  # the operand before the data
    base: str  # those after it
    modifiers: str
    cells: list  # for each lane, a view of its bytes

    def text(self, name, result="", data="", extra=""):
        operands = [result or data, self.address] if "buffer" in name else [result, self.address, data]
        return f"{name} {', '.join(filter(None, [*operands, self.base]))} {self.modifiers} {extra}"


def descriptor(machine, base, records, *, stride=0, swizzle=0, check=None, format=None, selectors=0o7654, more=0):
    """A buffer descriptor as a 128-bit integer. `more` is or-ed into the last dword."""
    if machine.is_gfx1250:
        return base | records << 57 | stride << 108 | swizzle << 124 | (check or 0) << 125 | more << 96
    if machine.is_gfx9:
        code = 0x74 if format is None else format
        last, swizzle = (code & 15) << 15 | code >> 4 << 12, swizzle << 1
    else:
        last = (22 if format is None else format) << 12 | (RAW if check is None else check) << 28
        swizzle <<= machine.is_gfx10
    return base | stride << 48 | swizzle << 62 | records << 64 | (last | selectors | more) << 96


def slots(state, size, collide=False):
    """An offset below 1024 for each lane: end to end, shuffled, or with many lanes at each."""
    if collide:
        return state.rng.integers(0, 16, state.lanes) * size
    return state.pick(np.arange(state.lanes), state.rng.permutation(state.lanes)) * size


def _cells(memory, offsets, size):
    return [memory[offset : offset + size] for offset in offsets]


def ds(state, offsets, size):
    immediate = 16 * int(state.rng.integers(64))
    state.put_each(0, offsets + state.pick(0, -immediate))  # the sum wraps
    return Place("v0", "", f"offset:{immediate}", _cells(state.lds, (state.v[0] + immediate).tolist(), size))


def global_(state, offsets, size, *, immediate=None, may_scale=True):
    immediate = 16 * int(state.rng.integers(-64, 64)) if immediate is None else immediate
    base, modifiers = state.address + 1024 - immediate, f"offset:{immediate}"
    cells = _cells(state.memory, offsets + 1024, size)
    if state.pick(True, False):
        state.put_each(0, offsets + base, 8)
        return Place("v[0:1]", "off", modifiers, cells)
    # The register has its top bit set, which only gfx1250 takes for a sign.
    scale = size if state.machine.is_gfx1250 and may_scale and state.pick(True, False) else 1
    bias = -2000 if state.machine.is_gfx1250 else 2**31
    state.put_each(0, offsets // scale + bias)
    state.put_scalar(0, base - bias * scale, 8)
    return Place("v0", "s[0:1]", modifiers + " scale_offset" * (scale > 1), cells)


def scratch(state, offsets, size):
    modes = [
        "v",
        "s",
        *{"gfx908": [], "gfx90a": [], "gfx1010": [], "gfx1030": [""]}.get(state.machine.target, ["vs", ""]),
    ]
    mode, immediate = state.pick(*modes), state.pick(0, 4, 12)
    scale = size if state.machine.is_gfx1250 and "v" in mode and size <= 16 and state.pick(True, False) else 1
    state.put_each(0, offsets // size % 2 * (16 // scale))
    state.s[4] = 4
    starts = state.v[0] * scale * ("v" in mode) + 4 * ("s" in mode) + immediate
    cells = [state.scratch[lane, start : start + size] for lane, start in enumerate(starts)]
    modifiers = f"offset:{immediate}" + " scale_offset" * (scale > 1)
    return Place("v0" if "v" in mode else "off", "s4" if "s" in mode else "off", modifiers, cells)


def flat(state, offsets, size):
    """The lanes go to all three spaces at once."""
    immediate = state.pick(0, 48, -32 * (state.machine.generation >= Generation.GFX12))
    immediate *= state.machine.target != "gfx1010"  # which loses it
    addresses, cells = [], []
    for lane, offset in enumerate((offsets + 64).tolist()):
        private = PRIVATE_APERTURE + (lane << 52) * state.machine.is_gfx1250
        address, memory = state.pick(
            (state.address + offset, state.memory[offset:]),
            (SHARED_APERTURE + offset, state.lds[offset:]),
            (private + 64, state.scratch[lane, 64:]),
        )
        addresses.append(address - immediate)
        cells.append(memory[:size])
    state.put_each(0, addresses, 8)
    return Place("v[0:1]", "", f"offset:{immediate}", cells)


def buffer(state, offsets, size, **fields):
    immediate = 16 * int(state.rng.integers(64))
    state.put_each(0, offsets)
    state.put_scalar(0, descriptor(state.machine, state.address, 4096, **fields), 16)
    state.s[4] = 32
    cells = _cells(state.memory, offsets + immediate + 32, size)
    return Place("v0", "s[0:3], s4", f"offen offset:{immediate}", cells)


_FAMILIES = {"ds": ds, "global": global_, "cluster": global_, "scratch": scratch, "flat": flat, "buffer": buffer}


def place(state, name, size, collide=False):
    return _FAMILIES[name.split("_")[0]](state, slots(state, size, collide), size)

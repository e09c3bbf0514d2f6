"""A model of each memory opcode, written from the manuals and chosen by its mnemonic. See rig.py for what a case is.

Data operands start at v2 (the second at v4) and results at v8. Scalar data and results start at s16.
"""

import re

import numpy as np

from difftest.isa.targets import target_named
from tests.semantics.memory import places
from tests.semantics.memory.rig import encoded, number, registers

MODELS = []
_NAMED_SIZES = {"byte": 1, "short": 2, "dword": 4}


def models(pattern):
    def register(case):
        MODELS.append((re.compile(pattern), case))
        return case

    return register


def model_of(name):
    found = [case for pattern, case in MODELS if pattern.fullmatch(name)]
    assert len(found) < 2, f"{name} has several models"
    return found[0] if found else None


def element(name):
    """The bytes that a lane moves, and whether they are signed."""
    if match := re.search(r"_([us]?)(byte|short|dword)(?:x(\d+))?", name):
        return _NAMED_SIZES[match[2]] * int(match[3] or 1), match[1] == "s"
    match = re.search(r"_([biu])(\d+)(_|$)", name)
    return int(match[2]) // 8, match[1] == "i"


def widened(data, signed):
    return encoded(number(data, signed), max(len(data), 4))


def put_half(state, register, lane, value, high):
    kept = 0 if target_named(state.machine.target).sram_ecc else int(state.v[register, lane])
    state.v[register, lane] = kept & 0xFFFF | (value & 0xFFFF) << 16 if high else kept & 0xFFFF0000 | value & 0xFFFF


_TYPE = r"(d16_(hi_)?)?([biu]\d+|[us]?(byte|short)|dword(x\d+)?)(_d16(_hi)?)?"


@models(rf"(ds|global|flat|scratch|buffer|cluster)_(load|read)_(monitor_)?{_TYPE}")
def load(state, name):
    size, signed = element(name)
    place = places.place(state, name, size)
    yield "s_mov_b32 m0, 0\n" + place.text(name, registers(8, -(-size // 4)))
    for lane in state.active:
        if "d16" in name:
            put_half(state, 8, lane, number(place.cells[lane], signed), "_hi" in name)
        else:
            state.put(8, lane, widened(place.cells[lane], signed))


@models(rf"(ds|global|flat|scratch|buffer)_(store|write)_{_TYPE}")
def store(state, name):
    size, _ = element(name)
    place = places.place(state, name, size)
    yield place.text(name, data=registers(2, -(-size // 4)))
    for lane in state.active:
        place.cells[lane][:] = state.get(2, lane, 16)[2 * ("_hi" in name) :][:size]


@models(r"(ds|global)_(load|read|store|write)_(addtid_b32|dword_addtid)")
def by_lane_id(state, name):
    is_load = "load" in name or "read" in name
    state.put_scalar(0, state.address + 256, 8)
    memory, base = (state.lds, "") if name.startswith("ds") else (state.memory, ", s[0:1]")
    yield f"s_mov_b32 m0, 0x100100\n{name} {'v8' if is_load else 'v2'}{base} offset:8"
    for lane in state.active:
        cell = memory[264 + 4 * lane :][:4]
        if is_load:
            state.put(8, lane, cell)
        else:
            cell[:] = state.get(2, lane, 4)


@models(r"ds_(read|write|wrxchg|load|store|storexchg)(2|2st64|_2addr|_2addr_stride64)(_rtn)?_b(32|64)")
def two_addresses(state, name):
    size, _ = element(name)
    unit = size * (64 if re.search("st(ride)?64", name) else 1)
    offsets = (2, 5) if unit > size else (200, 3)
    loads, stores = re.search("read|load|xchg", name), re.search("write|store|xchg", name)
    state.put_each(0, places.slots(state, size))
    operands = [registers(8, size // 2)] * bool(loads) + ["v0"] + [registers(n, size // 4) for n in (2, 4) if stores]
    yield f"{name} {', '.join(operands)} offset0:{offsets[0]} offset1:{offsets[1]}"
    for lane in state.active:
        for which, offset in enumerate(offsets):
            cell = state.lds[state.v[0, lane] + offset * unit :][:size]
            if loads:
                state.put(8 + which * size // 4, lane, cell)
            if stores:
                cell[:] = state.get(2 + 2 * which, lane, size)


@models(r"(global|scratch)_(load|store)_block")
def block(state, name):
    """With the rig's 44 registers."""
    chosen, is_load = int(state.s[9]), "load" in name
    if name.startswith("global"):
        place = places.global_(state, state.rng.permutation(state.lanes) % 16 * 128, 128, may_scale=False)
        state.exec &= 0xF0F if is_load else 1 << 5  # their blocks overlap
    else:
        place = places.scratch(state, np.zeros(state.lanes, int), 128)
    yield "s_mov_b32 m0, s9\n" + place.text(name, **{"result" if is_load else "data": "v[8:39]"})
    for lane in state.active:
        for index in (index for index in range(32) if chosen >> index & 1):
            cell = place.cells[lane][4 * index :][:4]
            if is_load:
                state.put(8 + index, lane, cell)
            else:
                cell[:] = state.get(8 + index, lane, 4)


@models(r"(global|scratch)_load_lds_.*")
def load_to_lds(state, name):
    size, signed = element(name)
    place = places.place(state, name, size)
    immediate = int(re.search(r"offset:(-?\d+)", place.modifiers)[1])
    yield "s_mov_b32 m0, 0x400\n" + place.text(name, extra="lds" * ("_lds_" not in name))
    for lane in state.active:
        data = widened(place.cells[lane], signed)
        state.lds[0x400 + immediate + lane * (4 if size <= 4 else 16) :][: len(data)] = data


@models(r"(global|cluster)_(load_async_to|store_async_from)_lds_b\d+")
def async_copy(state, name):
    size, _ = element(name)
    immediate = state.pick(-64, 32, 256)
    place = places.global_(state, places.slots(state, size), size, immediate=immediate)
    inner = places.slots(state, size) + 512
    inner[3] = 0x7FFF_FFFF  # masks the lane
    state.put_each(2, inner)
    yield "s_mov_b32 m0, 0\n" + (place.text(name, "v2") if "load" in name else place.text(name, data="v2"))
    for lane in set(state.active) - {3}:
        near, far = state.lds[inner[lane] + immediate :][:size], place.cells[lane]
        (near if "load" in name else far)[:] = far if "load" in name else near


def scalar_place(state, name, size):
    """The operands that follow the data, and the bytes."""
    immediate, scale = 4 * int(state.rng.integers(1, 64)), 64 if "scratch" in name else 1
    state.s[4] = 8
    if "buffer" in name:
        state.put_scalar(0, places.descriptor(state.machine, state.address + 512, 2048), 16)
    else:
        state.put_scalar(0, state.address + 512, 8)
        immediate *= state.pick(1, -1)
    base = "s[0:3]" if "buffer" in name else "s[0:1]"
    modes = [(f"{immediate}", immediate), ("s4", 8 * scale), (f"s4 offset:{immediate}", 8 * scale + immediate)]
    if state.machine.is_gfx1250 and "buffer" not in name:
        modes += [(f"s4 offset:{immediate} scale_offset", 8 * size + immediate)] * 2
    text, offset = state.pick(*modes)
    return f"{base}, {text}", state.memory[512 + offset :][:size]


@models(rf"s_(buffer_|scratch_)?(load|store)_{_TYPE}")
def scalar_transfer(state, name):
    size, signed = element(name)
    operands, cell = scalar_place(state, name, size)
    yield f"{name} {registers(16, -(-size // 4), 's')}, {operands}"
    if "load" in name:
        state.put_scalar(16, number(cell, signed), max(size, 4))
    else:
        cell[:] = state.s[16:].view(np.uint8)[:size]


@models(r"ds_(append|consume)")
def count_lanes(state, name):
    yield f"s_mov_b32 m0, 0x100\n{name} v8 offset:8"
    cell = state.lds[0x108:0x10C]
    state.v[8, state.active] = number(cell)
    cell[:] = encoded(number(cell) + len(state.active) * (1 if name == "ds_append" else -1), 4)


@models(r"ds_b?permute(_fi)?_b32")
def permute(state, name):
    yield f"{name} v8, v0, v2 offset:12"
    span = 32 if state.machine.target in ("gfx1010", "gfx1030", "gfx1100") else state.lanes
    result = np.zeros(state.lanes, np.uint32)
    for lane in state.active:
        other = lane // span * span + (int(state.v[0, lane]) + 12) // 4 % span
        if name == "ds_permute_b32":
            result[other] = state.v[2, lane]
        elif other in state.active or "_fi" in name:
            result[lane] = state.v[2, other]
    state.v[8, state.active] = result[state.active]


# The two FFT rows are the manual's own examples, which count lanes from 1.
_FFT = "1 11 9 19 5 15 d 1d 3 13 b 1b 7 17 f 1f 2 12 a 1a 6 16 e 1e 4 14 c 1c 8 18 10 20"
_HALF_FFT = "1 9 5 d 3 b 7 f 2 a 6 e 4 c 8 10 11 19 15 1d 13 1b 17 1f 12 1a 16 1e 14 1c 18 20"
SWIZZLES = {
    "swizzle(SWAP,4)": lambda lane: lane ^ 4,
    "swizzle(REVERSE,8)": lambda lane: lane // 8 * 8 + 7 - lane % 8,
    "swizzle(BROADCAST,16,5)": lambda lane: lane // 16 * 16 + 5,
    "swizzle(QUAD_PERM,2,0,3,3)": lambda lane: lane // 4 * 4 + (2, 0, 3, 3)[lane % 4],
    "swizzle(ROTATE,0,3)": lambda lane: (lane + 3) % 32,
    "swizzle(ROTATE,1,5)": lambda lane: (lane - 5) % 32,
    "0xe000": lambda lane: int(_FFT.split()[lane], 16) - 1,
    "0xe010": lambda lane: int(_HALF_FFT.split()[lane], 16) - 1,
}


@models("ds_swizzle_b32")
def swizzle(state, name, pattern="swizzle(SWAP,4)"):
    yield f"{name} v8, v2 offset:{pattern}"
    for lane in state.active:
        source = lane // 32 * 32 + SWIZZLES[pattern](lane % 32)
        state.v[8, lane] = state.v[2, source] * (source in state.active)


# The lanes whose rows make up each square block, in order, and the lanes that get its columns.
_EIGHTS = [list(range(first, first + 8)) for first in range(0, 32, 8)]
_SIXTEENS = [list(range(first, first + 16)) for first in range(0, 64, 16)]
_QUADS = [[group + row + 4 * e for e in range(4)] for group in range(0, 64, 16) for row in range(4)]
_BLOCKS = {
    "(ds|global)_load_tr(16)?_b128": _EIGHTS,
    # The figure in CDNA5 10.9.2. hipBLASLt's fp8 kernels for gfx1201 are right only with this order.
    "(ds|global)_load_tr8?_b64": [[first + n for n in (0, 1, 2, 3, 8, 9, 10, 11)] for first in (0, 4, 16, 20)],
    "(ds|global)_load_tr4_b64": [_EIGHTS[0] + _EIGHTS[2], _EIGHTS[1] + _EIGHTS[3]],
    "(ds|global)_load_tr6_b96": [[lane for lane in range(32) if lane // 4 % 2 == half] for half in (0, 1)],
    "ds_read_b64_tr_b16": _QUADS,
    "ds_read_b64_tr_b8": [group[parity::2] for group in _SIXTEENS for parity in (0, 1)],
    "ds_read_b(64_tr_b4|96_tr_b6)": _SIXTEENS,
}


@models("|".join(_BLOCKS))
def transposing_load(state, name):
    size, _ = element(name)
    blocks = next(blocks for pattern, blocks in _BLOCKS.items() if re.fullmatch(pattern, name))
    place, side = places.place(state, name, size), len(blocks[0])
    state.exec = (1 << state.lanes) - 1
    yield place.text(name, registers(8, size // 4))
    for index, lanes in enumerate(blocks):
        rows = np.unpackbits([place.cells[lane] for lane in lanes], axis=1, bitorder="little").reshape(side, side, -1)
        for column, bits in enumerate(rows.swapaxes(0, 1)):
            state.put(8, index * side + column, np.packbits(bits, bitorder="little"))


_HINTS = {
    r"ds_nop|s_(dcache_(inv|wb)(_vol)?|gl1_inv)|(global|buffer)_(wb|inv|gl[01]_inv)\w*": "",
    r"s_dcache_discard(_x2)?": "s[0:1], 0",
    r"s_atc_probe": "7, s[0:1], 0",
    r"s_atc_probe_buffer": "7, s[0:3], 0",
    r"s_prefetch_(inst|data)": "s[0:1], 0, s4, 1",
    r"s_prefetch_(inst|data)_pc_rel": "0, s4, 1",
    r"s_buffer_prefetch_data": "s[0:3], 0, s4, 1",
    r"global_prefetch_b8": "v[0:1], off",
    r"flat_prefetch_b8": "v[0:1]",
}


@models("|".join(_HINTS))
def hint(state, name):
    """Nothing changes and nothing faults, although the addresses are random."""
    yield f"{name} {next(text for pattern, text in _HINTS.items() if re.fullmatch(pattern, name))}"

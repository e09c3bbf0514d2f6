"""Buffer addressing and range checks: random descriptors against the manuals' rules, and the cases that people met."""

import numpy as np
import pytest

from difftest.errors import UnsupportedError
from tests.semantics.memory import models
from tests.semantics.memory.places import descriptor
from tests.semantics.memory.rig import (
    GFX90A,
    GFX908,
    GFX942,
    GFX950,
    GFX1010,
    GFX1030_64,
    GFX1100,
    GFX1200_64,
    GFX1250,
    check,
    registers,
)

MACHINES = [GFX942, GFX1010, GFX1100, GFX1200_64, GFX1250]


def mnemonic(machine, verb, size):
    if machine.has_old_names:
        return f"buffer_{verb}_" + {2: "ushort" if verb == "load" else "short", 4: "dword", 16: "dwordx4"}[size]
    return f"buffer_{verb}_{'u' if (verb, size) == ('load', 2) else 'b'}{8 * size}"


class RandomBuffer:
    def __init__(self, state, size, indexed):
        machine, pick = state.machine, state.pick
        self.machine, self.size, self.indexed = machine, size, indexed
        self.swizzle = pick(0, 0, 1 if machine.has_old_names or machine.is_gfx1250 else pick(1, 3))
        self.element = 16 if machine.is_gfx1250 or self.swizzle == 3 else 4
        self.rows = 32 if machine.is_gfx1250 else pick(8, 16, 32)
        self.stride = pick(16, 32) if self.swizzle else pick(0, 16, 24)
        self.check = pick(0, 1) if machine.is_gfx1250 else pick(0, 1, 2, 3, 3)
        self.adds_lane = not machine.is_gfx1250 and pick(False, False, False, True)
        self.records, self.scalar_offset = pick(0, 5, 20, 40, 62, 200, 999), pick(0, 0, 4, 16)
        multiplier = pick(0, 1) if machine.is_gfx1250 and not self.swizzle else 0
        more = multiplier << 26 if machine.is_gfx1250 else (self.rows.bit_length() - 4) << 21 | self.adds_lane << 23
        fields = {"stride": self.stride, "swizzle": self.swizzle, "check": self.check, "more": more}
        # With add_tid, gfx9 takes the format for the top of the stride.
        fields["format"] = 0 if self.adds_lane and machine.is_gfx9 else None
        state.put_scalar(0, descriptor(machine, state.address, self.records, **fields), 16)
        state.s[4] = self.scalar_offset
        self.stride *= 4**multiplier

    def address(self, index, offset):
        if not self.swizzle:
            return self.scalar_offset + index * self.stride + offset
        outside, offset = (0, offset + self.scalar_offset) if self.machine.is_gfx1250 else (self.scalar_offset, offset)
        (index_high, index_low), (offset_high, offset_low) = divmod(index, self.rows), divmod(offset, self.element)
        block = (index_high * self.stride + offset_high * self.element) * self.rows
        return outside + block + index_low * self.element + offset_low

    def holds(self, index, end):
        """For a piece that ends at this offset."""
        within_bytes, within_rows = end + self.scalar_offset <= self.records, index < self.records
        if self.machine.is_gfx1250:
            within_stride = not self.check or end + self.scalar_offset <= self.stride
            return self.swizzle or (self.address(index, end) <= self.records and within_stride)
        if self.machine.is_gfx9:
            if self.indexed:
                return within_rows if self.stride else within_bytes
            return self.adds_lane or within_bytes
        if self.check == 0 or (self.check == 3 and self.swizzle and self.stride):
            return within_rows and end <= self.stride
        return (within_rows, self.records != 0, within_bytes)[self.check - 1]


def random_access(state, verb, size, indexed):
    buffer, piece, immediate = RandomBuffer(state, size, indexed), min(size, 4), state.pick(0, 4)
    indices, offsets = state.rng.integers(0, 30, state.lanes), state.rng.integers(0, 12, state.lanes) * piece
    state.put_each(0, indices if indexed else offsets)
    state.put_each(1, offsets)
    if verb == "store":  # the order of overlapping lanes is not defined
        state.exec &= 1 << int(state.rng.integers(state.lanes))
        state.exec |= (not state.exec) << 7
    operands = f"{registers(8, size // piece)}, {'v[0:1]' if indexed else 'v0'}, s[0:3], s4"
    yield f"{mnemonic(state.machine, verb, size)} {operands} {'idxen' * indexed} offen offset:{immediate}"
    for lane in state.active:
        index, offset = int(indices[lane]) * indexed + lane * buffer.adds_lane, int(offsets[lane]) + immediate
        straddles = state.machine.is_gfx1250 and verb == "load" and size > 4 and not indexed
        margin = 4 * (straddles and not buffer.holds(index, offset + size))
        for start in range(0, size, piece):
            is_inside = buffer.holds(index, offset + start + piece + margin)
            cell = state.memory[buffer.address(index, offset + start) :][:piece]
            if verb == "load":
                state.put(8 + start // 4, lane, models.widened(cell * np.uint8(is_inside), False))
            elif is_inside:
                cell[:] = state.get(8 + start // 4, lane, piece)


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_random_descriptors(machine):
    forms = [("load", 16, False), ("load", 16, True), ("load", 2, True), ("store", 16, True), ("store", 4, False)]
    check(machine, [(random_access, *form) for form in forms] * 24)


def load_at(state, words, offset, scalar_offset, real_dwords):
    """`real_dwords` is None if the load does nothing."""
    state.put_scalar(0, words(state), 16)
    state.v[0], state.s[4] = offset, scalar_offset
    yield f"{mnemonic(state.machine, 'load', 16)} v[8:11], v0, s[0:3], s4 offen offset:4"
    for lane in state.active if real_dwords is not None else ():
        start = (offset + 4) % 2**32 + scalar_offset
        state.put(8, lane, np.pad(state.memory[start:][: 4 * real_dwords], (0, 16 - 4 * real_dwords)))


def dropped_store(state, words):
    state.put_scalar(0, words(state), 16)
    state.v[0] = 0
    yield f"{mnemonic(state.machine, 'store', 16)} v[8:11], v0, s[0:3], {0 if state.machine.is_gfx9 else 'null'} offen"


def of_bytes(records, **fields):
    return lambda state: descriptor(state.machine, state.address, records, **fields)


@pytest.mark.parametrize("machine", [GFX942, GFX950], ids=str)
def test_sixteen_bytes_of_records(machine):
    check(machine, [(load_at, of_bytes(16), 4, 0, 2), (load_at, of_bytes(16), 2**32 - 4, 16, 0)])


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_descriptors_that_reach_nothing(machine):
    zeros, image = (lambda state: 0), of_bytes(999, more=2 << 30)
    cases = [(load_at, zeros, 0, 0, 0), (dropped_store, zeros), (load_at, image, 0, 0, None), (dropped_store, image)]
    if not machine.is_gfx1250:
        cases += [(load_at, of_bytes(999, format=0), 0, 0, 0), (dropped_store, of_bytes(999, format=0))]
    check(machine, [*cases, (load_at, of_bytes(999), 2**32 - 4, 0, 4)])


def test_add_tid_lengthens_the_stride_on_gfx9():
    def case(state):
        base = state.address - 2 * 0x4008
        state.put_scalar(0, descriptor(GFX942, base, 0, stride=8, format=1, more=1 << 23), 16)
        state.exec, state.v[0], state.s[4] = 1 << 2, 0, 0
        yield "buffer_load_dword v8, v0, s[0:3], s4 offen"
        state.put(8, 2, state.memory[:4])

    check(GFX942, [case])


def test_an_atomic_or_a_texel_is_in_range_only_as_a_whole():
    def case(state, text, cleared):
        state.put_scalar(0, descriptor(GFX942, state.address, 12, format=0x7B), 16)
        state.v[0] = 8
        yield text
        state.v[8 : 8 + cleared, state.active] = 0

    operands = "v[8:9], v0, s[0:3], 0 offen"
    check(GFX942, [(case, f"buffer_atomic_add_x2 {operands} sc0", 2), (case, f"buffer_load_format_xy {operands}", 2)])


def test_lanes_out_of_range_write_zeros_to_lds():
    def case(state):
        state.put_scalar(0, descriptor(GFX950, state.address, 40), 16)
        state.put_each(0, 16 * np.arange(64))
        yield "s_mov_b32 m0, 0x200\nbuffer_load_dwordx4 v0, s[0:3], 0 offen lds"
        for lane in state.active:
            state.lds[0x200 + 16 * lane :][:16] = np.pad(state.memory[:40], (0, 1024))[16 * lane :][:16]

    check(GFX950, [case] * 3)


def test_loads_to_lds_of_every_size():
    suffixes = "ubyte", "sbyte", "ushort", "sshort", "dword", "dwordx3", "dwordx4"
    check(GFX950, [(models.load_to_lds, f"buffer_load_{suffix}") for suffix in suffixes])


@pytest.mark.parametrize("machine", [GFX908, GFX90A, GFX1010, GFX1030_64], ids=str)
def test_before_gfx942_a_modifier_sends_any_load_to_lds(machine):
    names = [
        f"{family}_load_{suffix}"
        for family in ("buffer", "global", "scratch")
        for suffix in ("sbyte", "ushort", "dword")
    ]
    check(machine, [(models.load_to_lds, name) for name in names])


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_a_scalar_load_is_checked_by_the_dword(machine):
    def case(state, records, stride, real_dwords):
        multiplier = state.machine.is_gfx1250 << 26  # which scalar loads ignore
        state.put_scalar(0, descriptor(machine, state.address, records, stride=stride, more=multiplier), 16)
        yield "s_buffer_load_dwordx4 s[16:19], s[0:3], 8"
        state.s[16:20] = np.pad(state.memory[8:].view(np.uint32)[:real_dwords], (0, 4 - real_dwords))

    check(machine, [(case, 16, 0, 2), (case, 5, 4, 3), (case, 0, 4, 0)])


@pytest.mark.parametrize(
    ("text", "fields", "reason"),
    [
        ("buffer_load_format_xy v[8:9]", {}, "channel that the format lacks"),
        ("buffer_load_format_xy v[8:9]", {"format": 0x0B}, "this buffer format"),
        ("buffer_store_format_x v8", {"format": 0x7B}, "fewer components"),
        ("buffer_store_format_x v8", {"selectors": 5}, "through a swizzle"),
        ("buffer_store_format_x v8", {"format": 0x21}, "scaled or packed"),
        ("buffer_store_format_x v8", {"format": 0x41}, "does not fit"),
    ],
)
def test_formats_that_gpus_differ_on_are_refused(text, fields, reason):
    def case(state):
        state.put_scalar(0, descriptor(GFX942, state.address, 999, **fields), 16)
        state.v[0] = 0
        yield f"{text}, v0, s[0:3], 0 offen"

    with pytest.raises(UnsupportedError, match=reason):
        check(GFX942, [case])

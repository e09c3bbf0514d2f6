"""Runs memory instructions from a random state, and compares all of the state that they leave with a model's.

A case is a generator. It adjusts the state that it is given, yields its assembly, and then does to the state in plain
Python what the manual says that the instruction does.
"""

import copy
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np

from difftest.isa.targets import Generation, target_named
from tests.semantics.bench import run, run_each

GLOBAL_BYTES, LDS_BYTES, SCRATCH_BYTES = 4096, 4096, 160
_SLICE = GLOBAL_BYTES + LDS_BYTES + 64 * SCRATCH_BYTES


class Machine(NamedTuple):
    target: str
    lanes: int

    def __str__(self):
        return f"{self.target}-{self.lanes}"

    @property
    def generation(self):
        return target_named(self.target).generation

    @property
    def is_gfx9(self):
        return self.generation is Generation.GFX9

    @property
    def is_gfx10(self):
        return self.generation is Generation.GFX10

    @property
    def has_old_names(self):
        return self.generation < Generation.GFX11

    @property
    def is_gfx1250(self):
        return self.generation is Generation.GFX125


GFX908, GFX90A, GFX942, GFX950 = (Machine(f"gfx9{name}", 64) for name in ("08", "0a", "42", "50"))
GFX1100, GFX1100_64, GFX1200, GFX1200_64 = (
    Machine(name, lanes) for name in ("gfx1100", "gfx1200") for lanes in (32, 64)
)
GFX1250 = Machine("gfx1250", 32)
GFX1010, GFX1030_64 = Machine("gfx1010", 32), Machine("gfx1030", 64)
MACHINES = [GFX908, GFX90A, GFX942, GFX950, GFX1010, GFX1030_64, GFX1100, GFX1100_64, GFX1200, GFX1200_64, GFX1250]


def registers(first, count, file="v"):
    return f"{file}{first}" if count == 1 else f"{file}[{first}:{first + count - 1}]"


def number(data, signed=False):
    return int.from_bytes(bytes(data), "little", signed=signed)


def encoded(value, size):
    return np.frombuffer((int(value) % 256**size).to_bytes(size, "little"), np.uint8)


class State:
    def __init__(self, machine, seed, address, vgprs):
        self.machine, self.lanes, self.address = machine, machine.lanes, address
        self.rng = rng = np.random.default_rng(seed)
        self.v = rng.integers(0, 2**32, (vgprs, self.lanes), np.uint32)
        self.s = rng.integers(0, 2**32, 32, np.uint32)
        self.exec = (1 << self.lanes) - 1 if rng.random() < 0.4 else number(rng.bytes(self.lanes // 8))
        self.bytes = rng.integers(0, 256, _SLICE, np.uint8)

    @property
    def memory(self):
        """Global memory, from `address` on."""
        return self.bytes[:GLOBAL_BYTES]

    @property
    def lds(self):
        return self.bytes[GLOBAL_BYTES:][:LDS_BYTES]

    @property
    def scratch(self):
        return self.bytes[GLOBAL_BYTES + LDS_BYTES :].reshape(64, SCRATCH_BYTES)

    @property
    def active(self):
        return [lane for lane in range(self.lanes) if self.exec >> lane & 1]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def get(self, register, lane, size):
        return self.v[register : register + -(-size // 4), lane].copy().view(np.uint8)[:size]

    def put(self, register, lane, data):
        self.v[register : register + len(data) // 4, lane] = np.frombuffer(bytes(data), np.uint32)

    def put_each(self, register, values, size=4):
        for lane, value in enumerate(values):
            self.put(register, lane, encoded(value, size))

    def put_scalar(self, register, value, size=4):
        self.s[register : register + size // 4] = encoded(value, size).view(np.uint32)


@cache
def _buffer_address():
    left = run("gfx1100", "s_mov_b64 s[0:1], s[40:41]", buffers=[np.zeros(1, np.uint8)])
    return number(left.s[:2].tobytes())


def _staging(machine, index, vgprs, inward):
    """Copies a case's LDS and scratch from its slice of the buffer, or back. The bench leaves 4 * lane in `lane4`."""
    word, bits = "dword" if machine.has_old_names else "b32", f"b{machine.lanes}"
    exec_, saved = ("exec", "s[60:61]") if machine.lanes == 64 else ("exec_lo", "s60")
    lane4, data, far, near = (f"v{vgprs + offset}" for offset in range(4))
    read, write = ("read", "write") if machine.has_old_names else ("load", "store")
    lines = [f"s_mov_{bits} {saved}, {exec_}", f"s_mov_{bits} {exec_}, -1"]
    for start, end, step, pitch, near_start, store, load in (
        (
            GLOBAL_BYTES,
            LDS_BYTES,
            4 * machine.lanes,
            1,
            lane4,
            f"ds_{write}_b32 {near}, {data}",
            f"ds_{read}_b32 {data}, {near}",
        ),
        (
            GLOBAL_BYTES + LDS_BYTES,
            SCRATCH_BYTES,
            4,
            SCRATCH_BYTES // 4,
            0,
            f"scratch_store_{word} {near}, {data}, off",
            f"scratch_load_{word} {data}, {near}, off",
        ),
    ):
        lines += ["s_mov_b32 s62, 0", "1:", f"s_add_u32 s63, s62, {index * _SLICE + start}"]
        lines += [f"v_mad_u32_u24 {far}, {lane4}, {pitch}, s63", f"v_mad_u32_u24 {near}, {near_start}, 1, s62"]
        if inward:
            lines += [f"global_load_{word} {data}, {far}, s[40:41]", store]
        else:
            lines += [load, f"global_store_{word} {far}, {data}, s[40:41]"]
        lines += [f"s_add_u32 s62, s62, {step}", f"s_cmp_lt_u32 s62, {end}", "s_cbranch_scc1 1b"]
    return "\n".join([*lines, f"s_mov_{bits} {exec_}, {saved}"])


def check(machine, cases, *, vgprs=12, seed=0, **settings):
    """A case is a generator function, or a tuple of one and the arguments that follow the state."""
    snippets, starts, ends, texts = [], [], [], []
    for index, case in enumerate(cases):
        function, *arguments = case if isinstance(case, tuple) else (case,)
        entropy = seed, index, zlib.crc32(str(machine).encode())
        state = State(machine, entropy, _buffer_address() + index * _SLICE, vgprs)
        steps = function(state, *arguments)
        texts.append(next(steps))
        start = copy.deepcopy(state)
        assert next(steps, None) is None
        inputs = {f"v{n}": row for n, row in enumerate(start.v)} | {f"s{n}": word for n, word in enumerate(start.s)}
        inward, outward = (_staging(machine, index, vgprs, inward) for inward in (True, False))
        snippets.append((f"{inward}\n{texts[-1]}\n{outward}", inputs | {"exec": start.exec}))
        starts.append(start.bytes)
        ends.append(state)
    buffer = np.stack(starts)
    settings |= {"lds": LDS_BYTES, "scratch": SCRATCH_BYTES}
    left = run_each(machine.target, snippets, lanes=machine.lanes, vgprs=vgprs, buffers=[buffer], **settings)
    failures = []
    for text, wanted, got, memory in zip(texts, ends, left, buffer, strict=True):
        for name, ours, model in ("v", got.v, wanted.v), ("s", got.s, wanted.s), ("bytes", memory, wanted.bytes):
            for place in map(tuple, np.argwhere(ours != model)[:1].tolist()):
                failures.append(f"{text}: {name}{list(place)} is {ours[place]:#x}, not {model[place]:#x}")
    assert not failures, "\n".join(failures)

"""Runs snippets of assembly on one wave, from given registers, and returns the registers that each left.

Inputs are v0 up, a0 up, s0 to s31, VCC, SCC and EXEC. Buffer i's address is in s[40 + 2i : 41 + 2i]. The bench keeps
s80 and up, and the two VGPRs after the last input, for itself.
"""

import itertools
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import difftest
from difftest.isa.targets import Generation, target_named

SCALARS = 32
_VCC, _SCC, _EXEC = 32, 34, 36


class Registers(NamedTuple):
    v: np.ndarray  # uint32, by register and lane
    a: np.ndarray
    s: np.ndarray
    vcc: int
    scc: int
    exec: int
    assumptions: tuple[str, ...] = ()  # of the whole launch


def kernel_source(target, body, *, lanes, vgprs=128, agprs=0, lds=0, scratch=0, directives=""):
    """A kernel named `bench`, with the kernarg address in s[0:1]. Denormals are kept unless `directives` says not."""
    record = target_named(target)
    wanted = {
        "next_free_vgpr": vgprs + agprs if record.unified_registers else max(vgprs, agprs),
        "next_free_sgpr": 96,
        "user_sgpr_kernarg_segment_ptr": 1,
        "group_segment_fixed_size": lds,
        "private_segment_fixed_size": scratch,
        "float_denorm_mode_32": 3,
    }
    if record.unified_registers:
        wanted["accum_offset"] = vgprs
    if len(record.wave_sizes) > 1:
        wanted["wavefront_size32"] = int(lanes == 32)
    wanted |= {name: int(value) for name, value in (item.split("=") for item in directives.split())}
    listed = "\n".join(f".amdhsa_{name} {value}" for name, value in wanted.items())
    return f"""
.text
.globl bench
.p2align 8
.type bench,@function
bench:
{body}
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel bench
{listed}
.end_amdhsa_kernel
"""


def assemble(target, body, *, lanes=None, options=(), **settings):
    """The kernel, ready to launch."""
    lanes = lanes or target_named(target).wave_sizes[0]
    wave64 = ["-mwavefrontsize64"] * (lanes == 64 and len(target_named(target).wave_sizes) > 1)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "bench.s"
        source.write_text(kernel_source(target, body, lanes=lanes, **settings))
        return difftest.load(source, target, options=[*wave64, *options])["bench"]


def _frame(target, lanes, vgprs, agprs):
    """The code that loads every register before a snippet, and the code that stores them after it."""
    has_old_names = target_named(target).generation < Generation.GFX11
    word, bits = "dword" if has_old_names else "b32", f"b{lanes}"
    s_load = "s_load_dwordx{}" if has_old_names else "s_load_b{1}"
    exec_, vcc = ("exec", "vcc") if lanes == 64 else ("exec_lo", "vcc_lo")
    offset, spare = f"v{vgprs}", f"v{vgprs + 1}"

    def mask(first):
        return f"s[{first}:{first + 1}]" if lanes == 64 else f"s{first}"

    def advance(base):
        return [f"s_add_u32 s{base}, s{base}, {4 * lanes}", f"s_addc_u32 s{base + 1}, s{base + 1}, 0"]

    def load(register):
        return [f"global_load_{word} {register}, {offset}, s[80:81]", *advance(80)]

    def store(register):
        return [f"global_store_{word} {offset}, {register}, s[82:83]", *advance(82)]

    before = [f"s_mov_{bits} {exec_}, -1", f"v_mbcnt_lo_u32_b32 {offset}, -1, 0"]
    before += [f"v_mbcnt_hi_u32_b32 {offset}, -1, {offset}", f"v_lshlrev_b32 {offset}, 2, {offset}"]
    before += [f"{s_load.format(16, 512)} s[{first}:{first + 15}], s[80:81], {4 * first}" for first in (0, 16)]
    before += [f"{s_load.format(8, 256)} s[88:95], s[80:81], {4 * _VCC}", *advance(80), *advance(80)]
    for index in range(vgprs):
        before += load(f"v{index}")
    for index in range(agprs):
        before += [*load(spare), f"v_accvgpr_write_b32 a{index}, {spare}"]
    before += ["s_mov_b32 exec_hi, 0"] * (lanes == 32)
    before += [f"s_mov_{bits} {vcc}, {mask(88)}", "s_cmp_lg_u32 s90, 0", f"s_mov_{bits} {exec_}, {mask(92)}"]

    after = ["s_cselect_b32 s90, 1, 0", f"s_mov_{bits} {mask(88)}, {vcc}", f"s_mov_{bits} {mask(92)}, {exec_}"]
    after += [f"s_mov_{bits} {exec_}, -1"]
    for first in 0, 32:
        numbers = range(SCALARS) if first == 0 else range(88, 96)
        after += [f"v_writelane_b32 {spare}, s{number}, {lane}" for lane, number in enumerate(numbers)]
        after += store(spare)
    for index in range(vgprs):
        after += store(f"v{index}")
    for index in range(agprs):
        after += [f"v_accvgpr_read_b32 {spare}, a{index}", *store(spare)]
    return before, after


def _words(values, lanes):
    array = np.asarray(values)
    bits = (
        array.view(np.uint32) if array.dtype.itemsize == 4 else (array.astype(np.int64) & 0xFFFF_FFFF).astype(np.uint32)
    )
    return np.broadcast_to(bits, lanes)


def run_each(target, cases, *, lanes=None, vgprs=16, agprs=0, buffers=(), faults=(), arithmetic="exact", **settings):
    """A case is (assembly, inputs). Inputs go by name: v3, a0, s4 (integers or four-byte arrays), vcc, scc, exec.

    Neighbouring cases with the same assembly share it, as a loop.
    """
    record = target_named(target)
    lanes = lanes or record.wave_sizes[0]
    rows = 2 + vgprs + agprs
    given = np.zeros((len(cases), rows, lanes), np.uint32)
    for state, (_, inputs) in zip(given, cases, strict=True):
        scalars = state[:2].reshape(-1)
        for name, values in ({"exec": -1} | inputs).items():
            if name in ("vcc", "exec"):
                place = _VCC if name == "vcc" else _EXEC
                scalars[place : place + 2] = values & 0xFFFF_FFFF, values >> 32 & 0xFFFF_FFFF
            elif name[0] == "s":
                scalars[_SCC if name == "scc" else int(name[1:])] = _words(values, 1)[0]
            else:
                state[2 + int(name[1:]) + vgprs * (name[0] == "a")] = _words(values, lanes)
    before, after = _frame(target, lanes, vgprs, agprs)
    pair = "s_load_dwordx2" if record.generation < Generation.GFX11 else "s_load_b64"
    lines = [f"{pair} s[{40 + 2 * i}:{41 + 2 * i}], s[0:1], {16 + 8 * i}" for i in range(len(buffers))]
    lines += [f"{pair} s[80:81], s[0:1], 0", f"{pair} s[82:83], s[0:1], 8"]
    # As blocks of their own, these are the same for every case, and so are fused only once.
    lines += [".macro before", *before, "s_branch 0", ".endm"]
    lines += [".macro after", "s_branch 0", *after, "s_branch 0", ".endm"]
    for index, (snippet, same) in enumerate(itertools.groupby(snippet for snippet, _ in cases)):
        lines += [f"s_mov_b32 s84, {len(list(same))}", f".Lcase{index}:", "before", snippet, "after"]
        lines += ["s_sub_u32 s84, s84, 1", "s_cmp_lg_u32 s84, 0", f"s_cbranch_scc1 .Lcase{index}"]
    kernel = assemble(target, "\n".join(lines), lanes=lanes, vgprs=vgprs + 4 + -vgprs % 4, agprs=agprs, **settings)
    left = np.zeros_like(given)
    launched = kernel.launch(
        workgroups=1, workgroup_size=lanes, args=[given, left, *buffers], faults=faults, arithmetic=arithmetic
    )

    def mask(words):
        return (int(words[0]) | int(words[1]) << 32) & (1 << lanes) - 1

    return [
        Registers(
            state[2 : 2 + vgprs],
            state[2 + vgprs :],
            state[0, :SCALARS],
            mask(state[1]),
            int(state[1, 2]),
            mask(state[1, 4:]),
            launched.assumptions,
        )
        for state in left
    ]


def run(target, snippet, inputs=None, **settings):
    return run_each(target, [(snippet, inputs or {})], **settings)[0]

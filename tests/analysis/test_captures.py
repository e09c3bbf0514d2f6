"""Captures in each format. The emulator makes them, with the differences that another machine would add."""

import json
import random
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.compute as pc
import pytest

from difftest import BadInputError, bisect, compare, load_workload
from difftest.analysis.observations import Difference
from difftest.analysis.rounding import within_bound
from difftest.machine.address_space import AddressSpace
from difftest.machine.execution import execute
from difftest.machine.intervention import Intervention
from difftest.report.hints import hints_for
from difftest.report.record import Divergence
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.trace.header import Filter
from difftest.trace.importers.debug_agent import read_dump
from difftest.trace.reader import Trace
from tests.analysis.subjects import record, subject_named
from tests.analysis.test_black_box import exchange
from tests.trials import SEED

ROOT = Path(__file__).resolve().parents[2]
SUBJECTS = ["hh", "gemm_desc", "attention on gfx950", "gemm on gfx942", "bb"]


def elsewhere(workload):
    regions = AddressSpace(workload.copy(), ()).regions
    return [msgspec.structs.replace(each, address=each.address - 0x1234_5678_9000) for each in regions]


def place_of(row):
    return row["dispatch"], (row["workgroup_x"], row["workgroup_y"], row["workgroup_z"]), row["wave"], row["step"]


def last_bits(table, generator):
    """Moves approximate results by one unit in the last place."""

    def act(view):
        for name, values in view.written().items():
            is_normal = (values >> 23 & 0xFF) % 0xFF != 0
            view.set_register(name, values ^ (generator.integers(0, 2, len(values), np.uint32) * is_normal))

    rows = table.drop_columns(["state", "writes", "memory"]).to_pylist()
    return [Intervention(*place_of(row), act) for row in rows if facts_of(row["instruction"]).is_approximate]


def as_a_debugger_sees_it(trace, waves, generator, path):
    """Only registers, only where they change, starting from garbage, and with no word of where the buffers are."""
    lanes, table = trace.header.dispatches[0].wave_size, trace.to_arrow()
    lines = [{"header": {"filter": {"waves": waves}}}]
    rows = table.filter(pc.field("wave").isin(waves)).drop_columns(["memory"]).to_pylist()
    names = {entry["register"]: len(entry["values"]) for row in rows for entry in row["writes"]}
    held = {}
    for row in sorted(rows, key=lambda row: (-row["wave"], place_of(row))):
        dispatch, workgroup, wave, step = place_of(row)
        line = {"dispatch": dispatch, "workgroup": workgroup, "wave": wave, "pc": hex(row["pc"]), "writes": {}}
        if step == 0:
            held = {name: generator.integers(0, 2**32, size).tolist() for name, size in sorted(names.items())}
            held |= {entry["register"]: entry["values"] for entry in row["state"]}
            line["state"] = {name: values[:] if len(values) > 1 else values[0] for name, values in held.items()}
        for entry in row["writes"]:
            name, values = entry["register"], entry["values"]
            mask = entry["lanes"] if len(values) == lanes else 1
            new = [each if mask >> lane & 1 and each != held[name][lane] else None for lane, each in enumerate(values)]
            if new != [None] * len(new):
                line["writes"][name] = new if len(new) > 1 else new[0]
                held[name] = [old if each is None else each for old, each in zip(held[name], new, strict=True)]
        lines.append(line | {"exec": row["exec"], "end": row["end"]})
    path.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-8")
    return path


def softmax_like(folder):
    """Each wave also takes a result of another's from LDS."""
    source = """kernel void soft(global const float *in, global float *out) {
      unsigned item = __builtin_amdgcn_workitem_id_x();
      float power = __builtin_amdgcn_exp2f(in[item]);
      local float powers[256];
      powers[item] = power;
      __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
      __builtin_amdgcn_s_barrier();
      __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
      out[item] = power * __builtin_amdgcn_rcpf(1 + powers[item ^ 64]) + __builtin_amdgcn_sinf(power);
    }"""
    (folder / "soft.cl").write_text(source)
    (folder / "soft.toml").write_text(
        '[buffers]\nin = { dtype = "f32", shape = 256, fill = "random" }\nout = { dtype = "f32", shape = 256 }\n'
        '[[dispatch]]\ncode = "soft.cl"\ntarget = "gfx942"\nworkgroups = 1\nworkgroup_size = 256\nargs = ["in", "out"]'
    )
    return load_workload(folder / "soft.toml")


@pytest.mark.parametrize("name", ["soft", SUBJECTS[SEED % len(SUBJECTS)]])
def test_an_untidy_capture_agrees_until_an_error_is_added(name, tmp_path):
    workload = softmax_like(tmp_path) if name == "soft" else subject_named(name, SEED).workload
    table, generator, waves = record(workload)[0].to_arrow(), np.random.default_rng(SEED), [1, 3]

    def verdict_with(errors):
        interventions = [*last_bits(table, generator), *errors]
        trace, _ = record(workload, regions=elsewhere(workload), interventions=interventions)
        return bisect(workload, as_a_debugger_sees_it(trace, waves, generator, tmp_path / "capture.JSONL"))

    verdict = verdict_with([])
    assert verdict.verdict == "agree", verdict.summary
    assert "adopted" in verdict.notes[-1]
    rows = [row for row in table.filter(pc.field("wave") == 3).to_pylist() if row["exec"]]
    approximate = [row for row in rows if facts_of(row["instruction"]).is_approximate]
    later = [row for row in rows[rows.index(approximate[0]) :] if row["instruction"].startswith(("v_mul", "v_add"))]
    for row in map(random.Random(SEED).choice, (approximate, later)):
        register = next(write["register"] for write in row["writes"] if write["values"][1:])
        lane = row["exec"].bit_length() - 1

        def act(view, register=register, lane=lane):
            values = view.written()[register]
            values[lane] ^= 1 << 30
            view.set_register(register, values)

        found = verdict_with([Intervention(*place_of(row), act)]).divergence
        assert (found.dispatch, found.workgroup, found.wave, found.step) == place_of(row)
        assert (found.lanes, found.certainty) == ((lane,), "proved"), found.unobserved


def test_a_trace_of_some_waves_may_load_what_the_others_rounded(tmp_path):
    workload = softmax_like(tmp_path)
    rounding = last_bits(record(workload)[0].to_arrow(), np.random.default_rng(SEED))
    whole, _ = record(workload, regions=elsewhere(workload), interventions=rounding)
    header = msgspec.structs.replace(whole.header, filter=Filter(waves=(1,)))
    verdict = bisect(workload, Trace.from_batches(header, whole.to_arrow().filter(pc.field("wave") == 1).to_batches()))
    assert (verdict.verdict, verdict.notes[-2][:6]) == ("agree", "1 load")


@pytest.mark.parametrize(("accumulator", "is_within"), [(1000.0, True), (1e-4, False)])
def test_a_sum_that_cancels_has_the_error_of_its_terms(accumulator, is_within):
    ours, theirs, before = (np.full(64, each, np.float32).view(np.uint32) for each in (1e-4, 2e-4, accumulator))
    close = within_bound("v_dot2_f32_f16 v0, v1, v2, v3", {"v0": ours}, {"v0": theirs}, {"v3": before}.get)
    assert close["v0"].all() == is_within


@pytest.mark.parametrize(
    ("text", "ulps", "is_within"),
    [("v_rcp_f32_e32", 2, True), ("v_rcp_f32_e32", 5, False), ("v_add_f32_e32", 1, False), ("v_sin_f32_e32", 8, True)],
)
def test_bounds(text, ulps, is_within):
    ours = np.full(32, 1.5, np.float32).view(np.uint32)
    assert within_bound(text, {"v0": ours}, {"v0": ours + ulps})["v0"].all() == is_within


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("{", "truncated"),
        ('{"write": {}}', "unknown field"),
        ('{"writes": {"v0": [1, 2]}}', "2 values"),
        ('{"writes": {"r0": 1}}', "not a register"),
        ('{"writes": {"v0": 1}}', "each lane"),
        ('{"writes": {"s0": 4294967296}}', "32 bits"),
        ('{"dispatch": 1}', "no dispatch 1"),
        ('{"memory": [{"size": 4, "addresses": 0, "data": "00"}]}', "1 bytes"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, problem):
    (tmp_path / "bad.jsonl").write_text(f'{{"offset": 0}}\n\n{line}\n')
    with pytest.raises(BadInputError, match=rf"bad\.jsonl, line 3: .*{problem}"):
        bisect(exchange(tmp_path, "gfx1250"), tmp_path / "bad.jsonl")


def test_the_reference_capture_is_the_reference_trace():
    verdict = compare(ROOT / "traces/format-1.jsonl", ROOT / "traces/format-1.arrow")
    assert (verdict.verdict, verdict.compared.waves) == ("agree", 1)


def write_thread_trace(path, rows, detour):
    pcs = sorted({row["pc"] for row in rows})
    code = [["; gemm", 0, 0, "", 1, pcs[0], 0, 0, 0, 0]]
    code += [["", 0, line, "", 1, pc, 1, 0, 0, 0] for line, pc in enumerate(pcs, 1)]
    executed = [[0, 1, 0, 4, pcs.index(row["pc"]) + 1] for row in detour(rows)]
    path.mkdir(exist_ok=True)
    (path / "code.json").write_text(json.dumps({"header": "", "version": "3", "code": code}))
    (path / "se0_sm1_sl0_wv0.json").write_text(json.dumps({"name": "SE0", "wave": {"cu": 1, "instructions": executed}}))


def write_gem5(path, rows, detour):
    line = "5: system.cpu.CUs0: CU0: WF[0][1]: wave[9] Executing inst: {} (pc: {:#x}; seqNum: 3)\n"
    path.write_text(
        "gem5 Simulator\n" + "".join(line.format(row["instruction"], row["pc"] + 2**40) for row in detour(rows))
    )


@pytest.mark.parametrize("write", [write_thread_trace, write_gem5])
def test_pcs_alone_show_a_branch_that_goes_another_way(write, tmp_path):
    workload, path = load_workload(ROOT / "corpus/gemm/gemm.toml"), tmp_path / "capture"
    rows = record(workload)[0].to_arrow().filter((pc.field("wave") == 1) & (pc.field("workgroup_x") == 1))
    rows = rows.filter(pc.field("workgroup_y") == 0).select(["pc", "instruction"]).to_pylist()
    write(path, rows, lambda same: [row for row in same if facts_of(row["instruction"]).action is not Action.WAIT])
    assert bisect(workload, path).verdict == "inconclusive"
    loop = next(step for step, row in enumerate(rows[:-1]) if rows[step + 1]["pc"] < row["pc"])
    last = max(step for step, row in enumerate(rows) if row["pc"] == rows[loop]["pc"])
    write(path, rows, lambda same: same[: loop + 1] + same[last + 1 :])
    found = bisect(workload, path).divergence
    assert (found.pc, found.step, found.kind, found.certainty) == (rows[loop]["pc"], loop, "control", "suspected")


def write_gem5_registers(path, trace):
    """As with GPUExec, GPUVRF and GPUSRF. The waves come in reverse, and each has registers of its own in the SIMD."""
    lines, held = [], {}
    for tick, row in enumerate(
        sorted(trace.to_arrow().to_pylist(), key=lambda row: (-row["workgroup_x"], -row["wave"]))
    ):
        wave, start = 8 * row["workgroup_x"] + row["wave"], f"{tick}: system.cpu.CUs0: "
        held |= {entry["register"]: entry["values"] for entry in row["state"] or ()}
        lines.append(f"{start}CU0: WF[0][1]: wave[{wave}] Executing inst: ? (pc: {row['pc'] + 2**40:#x}; seqNum: 3)")
        for deed, names in ("Read", row["reads"]), ("Write", [entry["register"] for entry in row["writes"]]):
            held |= {entry["register"]: entry["values"] for entry in row["writes"] if deed == "Write"}
            for name in (name for name in names if name[0] in "vs" and name[1:].isdigit() and name in held):
                physical = f"{name[0]}[{int(name[1:]) + 24 * wave}]"
                lines.append(f"{start}{deed} {physical}")
                for lane, value in enumerate(held[name]):
                    place = f"WV[{wave}] {physical}[{lane}]" if name[0] == "v" else f"Id{wave} {physical}"
                    lines.append(f"{start}WF[0][1]: {place} = {value and hex(value)}")
    path.write_text("\n".join(lines))
    return path


def test_a_gem5_log_shows_the_result_that_is_read_wrong(tmp_path):
    workload = softmax_like(tmp_path)
    table = record(workload)[0].to_arrow()

    def verdict_with(*errors):
        interventions = [*last_bits(table, np.random.default_rng(SEED)), *errors]
        trace, _ = record(workload, regions=elsewhere(workload), interventions=interventions)
        return bisect(workload, write_gem5_registers(tmp_path / "gem5.log", trace))

    verdict = verdict_with()
    assert (verdict.verdict, "values read agree" in verdict.summary) == ("inconclusive", True)
    for kind in "global_load", "v_exp":  # wave 3 gets either's result from wave 2, through LDS
        row = next(
            row for row in table.filter(pc.field("wave") == 2).to_pylist() if row["instruction"].startswith(kind)
        )
        error = Intervention(*place_of(row), lambda view: view.set_register(*view.written(), [0x4100_0000] * 64))
        found = verdict_with(error).divergence
        assert (found.wave, found.pc, found.certainty) == (2, row["pc"], "suspected")


def test_a_real_debug_agent_dump_is_read(shared):
    ((place, wave),) = read_dump(shared / "data/samples/debug-agent.txt").waves
    assert place == 0x10E8
    assert [int(wave.registers[name][0]) for name in ("s3", "exec_lo", "exec_hi", "v2")] == [0xEA4FAC, 1, 0, 0x22222222]


def write_dump(path, rows, stop):
    """Of the wave whose rows come first."""
    held = {entry["register"]: entry["values"] for row in rows[: stop["step"]] for entry in row["writes"]}
    lines = [f"wave_7: pc={stop['pc'] + 2**40:#x} (stopped, reason: ASSERT_TRAP)", "scalar registers:"]
    for name, values in held.items():
        words = " ".join(f"[{lane}] {value:08x}" for lane, value in enumerate(values))
        lines.append(f"  {name}: {words if len(values) > 1 else words[4:]}")
    path.write_text("\n".join([*lines, f"loaded at: [{2**40:#x}-{2**41:#x}]"]))
    return path


def test_a_dump_may_have_other_rounding_and_a_load_in_flight(tmp_path):
    workload = softmax_like(tmp_path)
    rounding = last_bits(record(workload)[0].to_arrow(), np.random.default_rng(SEED))
    rows = record(workload, interventions=rounding)[0].to_arrow().filter(pc.field("wave") == 2).to_pylist()
    load = next(row for row in rows if row["instruction"].startswith("ds_read"))
    load["writes"][0]["values"] = [0xDEAD] * 64
    assert bisect(workload, write_dump(tmp_path / "dump.txt", rows, rows[load["step"] + 1])).verdict == "inconclusive"


@pytest.mark.parametrize("shift", [3, 4])
def test_a_dump_is_matched_with_its_wave(tmp_path, shift):
    workload, theirs = exchange(tmp_path, "gfx942"), exchange(tmp_path, "gfx942", f"-DSHIFT={shift}")
    table = record(theirs, regions=elsewhere(theirs))[0].to_arrow()
    rows = table.filter(pc.field("workgroup_x") == 1).to_pylist()
    stop = next(row for row in rows if row["instruction"].startswith("ds_write"))
    verdict = bisect(workload, write_dump(tmp_path / "dump.txt", rows, stop))
    if shift == 3:
        assert verdict.verdict == "inconclusive"
        return
    found = verdict.divergence
    assert (found.pc, found.workgroup) == (bisect(workload, theirs).divergence.pc, (1, 0, 0))


def write_kerncap(folder, workload, target="out", items=128):
    finished = workload.copy()
    execute(finished)
    bases = {"in": 0x7000_0000_0000, "out": 0x7000_0020_0000}
    (folder / "memory").mkdir(parents=True)
    for name, base in bases.items():
        finished.buffers[name].data.tofile(folder / f"memory/region_{base:x}.bin")
    regions = [{"base": base, "size": 512, "is_pool": True} for base in (*bases.values(), 0x1000)]
    (folder / "memory_regions.json").write_text(json.dumps({"regions": regions}))
    launch = {"mangled_name": "exchange.kd", "grid": [items, 1, 1], "block": [64, 1, 1]}
    (folder / "dispatch.json").write_text(json.dumps(launch | {"group_segment_size": 256}))
    np.array([bases["in"], bases[target]], np.uint64).tofile(folder / "kernarg.bin")
    (folder / "kernel.hsaco").write_bytes(workload.dispatches[0].kernel.code_object.elf)
    (folder / "capture_complete").touch()
    return folder


def test_kerncap(tmp_path):
    workload = exchange(tmp_path, "gfx1250")
    assert bisect(write_kerncap(tmp_path / "right", workload)).verdict == "agree"
    partial = load_workload(write_kerncap(tmp_path / "partial", workload, items=100)).dispatches[0]
    assert (partial.workgroups, partial.grid) == ((2, 1, 1), (100, 1, 1))
    lost = bisect(write_kerncap(tmp_path / "lost", workload, items=64))
    assert (lost.verdict, "256 bytes" in lost.summary) == ("inconclusive", True)
    assert "also writes" in bisect(write_kerncap(tmp_path / "in-place", workload, "in")).summary
    other = exchange(tmp_path, "gfx1250", "-DSHIFT=4").dispatches[0].kernel.code_object.elf
    (tmp_path / "right/kernel.hsaco").write_bytes(other)
    assert bisect(tmp_path / "right").verdict == "diverge"


@pytest.mark.parametrize(
    ("instruction", "pairs", "hint"),
    [
        ("global_load_sbyte", [("0xffffff80", "0x00000080")], "A sign-extends 8 bits"),
        ("global_load_sbyte", [("0xffffff80", "0x00000080"), ("0x00000001", "0x00000002")], None),
        ("v_cvt_f16_f32", [("0x00003c01", "0x00003c00"), ("0x0000bc05", "0x0000bc04")], "truncates"),
        ("v_cvt_f16_f32", [("0x00003c01", "0x00003c00"), ("0x0000bc05", "0x0000bc06")], None),
        ("buffer_load_short_d16", [("0x0000be80", "0x3f60be80"), ("0x00003f60", "0x3f60be80")], "wider load"),
        ("v_mul_f32", [("0x00000123", "0x00000000")], "flushed denormal"),
        ("v_addc_co_u32", [("0x00007f01", "0x00007f00")], "lost carry"),
        ("s_lshr_b64", [("0x00000001", "0x00000000")], None),
        ("v_perm_b32", [("0x12345678", "0x56781234")], "Swapped halves"),
        ("ds_swizzle_b32", [("0x00000005", "0x00000009"), ("0x00000009", "0x00000005")], "xor 1"),
        ("ds_read_b32", [("0x00000005", "0x0000dead")], "stale"),
        ("global_store_b32", [("c+0x0", "c+0x100"), ("c+0x4", "c+0x104")], "A's +0x100"),
        ("global_store_b32", [("c+0x0", "c+0x100"), ("c+0x4", "c+0x108")], None),
    ],
)
def test_a_hint_explains_every_lane_or_is_not_given(instruction, pairs, hint):
    differences = tuple(Difference("v0", lane, pair, "0x0000dead") for lane, pair in enumerate(pairs))
    place = {"dispatch": 0, "workgroup": (0, 0, 0), "wave": 0, "step": 0, "pc": 0, "instruction": instruction}
    kind = "address" if "store" in instruction else "value"
    hints = list(hints_for(Divergence(**place, kind=kind, certainty="proved", differences=differences)))
    assert [hint in text for text in hints] == [True] if hint else not hints


def test_bisect_gives_hints():
    (hint,) = bisect(ROOT / "corpus/lds-direct-offset/workload.toml", "fault:lds-direct-offset").divergence.hints
    assert hint.startswith("A constant offset")

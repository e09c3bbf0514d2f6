"""Bisects against executors that give only outputs. Each is the emulator with something wrong in it."""

import random
import shlex
import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from difftest import BadInputError, bisect, capture, load_workload
from difftest.bisection.outputs.variants import NOP
from difftest.bisection.sides.executor import Command
from difftest.isa.encoder import encode
from difftest.workload.build import load_code
from difftest.workload.model import Buffer, BufferPointer, Dispatch, Workload
from tests.analysis.executors import emulator, mutating
from tests.analysis.subjects import record, triton_workload
from tests.trials import SEED

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ["gfx900", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1200", "gfx1250"]


def exchange(folder, target, *options):
    text = (ROOT / "traces/exchange.toml").read_text().replace("gfx1250", target)
    path = folder / f"{len(options)}.toml"
    path.write_text(text.replace('"exchange.cl"', f'"{ROOT}/traces/exchange.cl"\noptions = {list(options)}'))
    return load_workload(path)


def wrong_shift(folder, target):
    """The workload, the change that an executor makes to it, and the true divergence."""
    right, wrong = exchange(folder, target), exchange(folder, target, "-DSHIFT=4")
    truth = bisect(right, wrong).divergence
    return right, mutating(right.dispatches[0].kernel, wrong.dispatches[0].kernel, truth.pc), truth


@pytest.mark.parametrize("target", random.Random(SEED).sample(TARGETS, 2))
def test_probes_work_on_every_target(target, tmp_path):
    workload, change, truth = wrong_shift(tmp_path, target)
    assert bisect(workload, emulator()).verdict == "agree"
    verdict = bisect(workload, emulator(change))
    found = verdict.divergence
    assert verdict.output_map.buffer == "out"
    assert (found.pc, found.step, found.lanes, found.certainty) == (truth.pc, truth.step, truth.lanes, "proved"), (
        verdict
    )


def test_a_flaky_side_is_found_but_never_proved(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    moods = cycle([change, lambda same: same, change])
    found = bisect(workload, emulator(lambda each: next(moods)(each))).divergence
    assert (found.pc, found.certainty) == (truth.pc, "suspected")


def test_a_failure_that_the_probe_hides_is_not_searched(tmp_path):
    workload, change, _ = wrong_shift(tmp_path, "gfx1250")
    entry = workload.dispatches[0].kernel.entry
    verdict = bisect(
        workload, emulator(lambda each: change(each) if each.dispatches[0].kernel.entry == entry else each)
    )
    assert (verdict.verdict, verdict.divergence.certainty) == ("diverge", "suspected")
    assert any("the failure goes away" in note for note in verdict.notes)


def test_a_crash_from_running_over_the_buffer_that_holds_the_dumps(tmp_path):
    workload = exchange(tmp_path, "gfx942")
    kernel, rows = workload.dispatches[0].kernel, record(workload)[0].to_arrow().to_pylist()
    pc = next(row["pc"] for row in rows if row["instruction"].startswith("global_load"))
    workload.buffers["in"].data[:] = 0  # so that the load gives the same from the zeros past its end
    load = kernel.instruction_at(pc)
    further = encode(load._replace(modifiers=load.modifiers | {"offset": 512}), kernel.code_object.target, 64)
    found = bisect(workload, emulator(mutating(kernel, kernel.patched({pc: further}), pc))).divergence
    assert (found.pc, found.kind) == (pc, "address")


def test_the_first_failing_dispatch_is_searched(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    harmless = exchange(tmp_path, "gfx1250", "-DSHIFT=1", "-O2").dispatches[0]
    workload.dispatches[:] = [harmless, replace(workload.dispatches[0], workgroups=(1, 1, 1)), harmless]
    workload.buffers["last"] = workload.buffers["out"].copy()
    workload.dispatches[2] = replace(harmless, args=[BufferPointer("out"), BufferPointer("last")])
    found = bisect(workload, emulator(change)).divergence
    assert (found.dispatch, found.pc, found.certainty) == (1, truth.pc, "proved")


BANKED = """
.text
.globl banked
.p2align 8
.type banked,@function
banked:
  s_load_b64 s[0:1], s[0:1], 0
  v_lshlrev_b32 v1, 2, v0
  s_set_vgpr_msb 0x40
  v_add_nc_u32 v2, 5, v0  // v258
  s_set_vgpr_msb 0x4000
  v_add_nc_u32 v3, 7, v0
  s_set_vgpr_msb 0x01
  v_add_nc_u32 v3, v2, v3  // v258 again
  s_set_vgpr_msb 0x0100
  s_wait_kmcnt 0
  global_store_b32 v1, v3, s[0:1]
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel banked
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 272
  .amdhsa_next_free_sgpr 8
.end_amdhsa_kernel
"""


@pytest.mark.parametrize("nth", [0, 1])
def test_a_lost_switch_of_vgpr_banks_is_blamed_and_not_the_next_instruction(tmp_path, nth):
    (tmp_path / "banked.s").write_text(BANKED)
    kernel = load_code(tmp_path / "banked.s", "gfx1250")["banked"]
    dispatch = Dispatch(kernel, (1, 1, 1), (32, 1, 1), [BufferPointer("out")])
    workload = Workload("banked", {"out": Buffer(np.zeros(32, np.uint32))}, [dispatch])
    switch = [row["pc"] for row in record(workload)[0].to_arrow().to_pylist() if "msb" in row["instruction"]][nth]
    assert bisect(workload, emulator(mutating(kernel, kernel.patched({switch: NOP}), switch))).divergence.pc == switch


def test_other_rounding_agrees_and_does_not_hide_an_error(triton_kernel):
    workload = triton_workload(triton_kernel("gemm", "gfx942"))
    verdict = bisect(workload, emulator(arithmetic="fast"))
    assert (verdict.verdict, verdict.notes) == ("agree", ("Probes show no difference but rounding.",)), verdict
    rows = record(workload)[0].to_arrow().select(["pc", "instruction"]).to_pylist()
    third = [row["pc"] for row in rows if row["instruction"].startswith("v_mfma")][2]
    kernel = workload.dispatches[0].kernel
    change = mutating(kernel, kernel.patched({third: 2 * NOP}), third)
    assert bisect(workload, emulator(change, arithmetic="fast")).divergence.pc == third


def test_a_captured_window_shows_the_fault(tmp_path):
    workload, change, truth = wrong_shift(tmp_path, "gfx1250")
    window = {"workgroup": (1, 0, 0), "wave": 1, "step": truth.step - 2, "steps": 4}
    assert len(capture(workload, emulator(), tmp_path / "right.arrow", **window).to_arrow()) == 4
    assert bisect(workload, tmp_path / "right.arrow").verdict == "inconclusive"
    capture(workload, emulator(change), tmp_path / "wrong.arrow", **window)
    found = bisect(workload, tmp_path / "wrong.arrow").divergence
    assert (found.workgroup, found.wave, found.pc, found.certainty) == ((1, 0, 0), 1, truth.pc, "proved")


def python(script):
    return f"{shlex.quote(sys.executable)} -c {shlex.quote(script)}"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("import time; time.sleep(60)", "did not finish in 0.5 seconds"),
        ("raise SystemExit('no GPU')", "status 1: no GPU"),
        ("pass", "left no in.npy"),
    ],
)
def test_a_command_that_fails(tmp_path, script, reason):
    timeout = 0.5 if "sleep" in script else 60
    assert reason in Command(python(script), timeout).run(exchange(tmp_path, "gfx1250")).reason


def test_a_command_that_always_fails_blames_nothing(tmp_path):
    verdict = bisect(exchange(tmp_path, "gfx1250"), "exec:false")
    assert (verdict.verdict, verdict.divergence) == ("inconclusive", None)


@pytest.mark.parametrize("text", ["", "'unclosed", "no-such-command; true"])
def test_a_command_that_cannot_run(tmp_path, text):
    with pytest.raises(BadInputError):
        bisect(exchange(tmp_path, "gfx1250"), f"exec:{text}")


def test_a_command_gets_a_manifest_and_leaves_arrays(tmp_path):
    script = "import sys, difftest; difftest.run(sys.argv[1], save=sys.argv[2])"
    outputs = Command(python(script)).run(exchange(tmp_path, "gfx1250"))
    assert outputs["out"][:2].tolist() == [63 << 3, 62 << 3]

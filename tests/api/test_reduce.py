import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.machine.intervention import Intervention
from tests.analysis.executors import emulator, mutating_everywhere
from tests.analysis.subjects import record
from tests.analysis.test_black_box import exchange

CORPUS = Path(__file__).resolve().parents[2] / "corpus"


def test_two_builds_shrink_in_step_and_keep_their_divergence(tmp_path):
    sides = [difftest.load_workload(CORPUS / f"gemm/{name}.toml") for name in ("faulty", "gemm")]
    before = difftest.bisect(*sides, output_map=False)
    first, second = (replace(side, dispatches=side.dispatches * 2) for side in sides)
    verdict = difftest.reduce(first, tmp_path, second)
    reduced = difftest.load_workload(tmp_path / "workload.toml")
    assert [dispatch.workgroups for dispatch in reduced.dispatches] == [(1, 1, 1)]
    assert reduced.buffers["a"].data.nbytes < first.buffers["a"].data.nbytes / 10
    again = difftest.bisect(tmp_path / "workload.toml", tmp_path / "other/workload.toml", output_map=False)
    assert (verdict.divergence.pc, again.divergence.pc, again.findings) == (before.divergence.pc,) * 2 + ((),)


def test_a_reduced_wrong_output_passes_once_the_kernel_is_mended(workloads, command):
    assert "from 2 workgroups and 1,024 bytes to 1 workgroup and 512 bytes" in command("reduce wrong.toml", 1)
    assert difftest.run("reduced/workload.toml").outputs[0].poisoned == 0
    (code,) = Path("reduced").glob("*.hsaco")
    code.write_bytes(difftest.load("exchange.cl", "gfx1250").code_object.elf)
    command("run reduced/workload.toml")
    assert "not an empty folder" in command("reduce wrong.toml", 2)


def test_an_overrun_is_not_made_by_shrinking_a_buffer(workloads):
    workload = difftest.load_workload("unchecked.toml")
    workload.dispatches = [replace(workload.dispatches[0], workgroups=(50, 1, 1))]
    assert difftest.reduce(workload, "reduced").verdict == "fault"
    reduced = difftest.load_workload("reduced/workload.toml")
    assert (reduced.dispatches[0].workgroups, reduced.buffers["in"].data.size) == ((3, 1, 1), 128)


def test_a_hazard_is_kept(tmp_path):
    verdict = difftest.reduce(CORPUS / "hazards/early-barrier/faulty.toml", tmp_path, hazards=True)
    assert [finding.kind for finding in verdict.findings] == ["race"]


def test_what_cannot_be_reduced_is_said(workloads, command):
    assert "no failure to reduce" in command("reduce good.toml")
    Path("gem5.log").write_text("wave[0] Executing inst: s_nop (pc: 0x100; seqNum: 1)")
    assert "cannot run a smaller workload" in command("reduce good.toml --against gem5.log", 2)
    lost = difftest.load_workload("good.toml")
    lost.dispatches = [replace(lost.dispatches[0], workgroups=(1, 1, 1))]
    with pytest.raises(difftest.BadInputError, match="never stored"):
        difftest.reduce(lost, "reduced")
    assert not Path("reduced").exists()
    np.testing.assert_array_equal(lost.buffers["out"].data, difftest.load_workload("good.toml").buffers["out"].data)


def test_a_folder_of_outputs_becomes_the_expectation(workloads, command):
    command("run wrong.toml --save observed", 1)
    assert "to 1 workgroup" in command("reduce unchecked.toml --against observed", 1)
    assert np.load("reduced/expected/out.npy").tolist() == [item << 2 for item in reversed(range(64))]


@pytest.mark.parametrize("model", ["lds-direct-offset", "tdm-zero-extent", "global-offset-unsigned"])
def test_a_fault_models_instruction_gets_a_test_that_fails_wherever_its_buffers_lie(model, tmp_path):
    blamed = difftest.reduce(CORPUS / model / "workload.toml", tmp_path, f"fault:{model}").divergence
    test = tmp_path / "instruction/workload.toml"
    assert f"\n  {blamed.instruction}\n" in (test.parent / "instruction.s").read_text()
    assert difftest.run(test, straddle=True, hazards=True).verdict == "agree"
    assert difftest.bisect(test, f"fault:{model}").divergence.instruction == blamed.instruction
    assert difftest.bisect(test, test.parent / "observed").reproduced_by[0] == model


def test_an_executors_instruction_gets_a_test_with_both_results(tmp_path):
    workload, wrong = exchange(tmp_path, "gfx942"), exchange(tmp_path, "gfx942", "-DSHIFT=4")
    pc = difftest.bisect(workload, wrong).divergence.pc
    executor = emulator(mutating_everywhere(*(each.dispatches[0].kernel for each in (workload, wrong)), pc))
    verdict = difftest.reduce(workload, tmp_path / "small", executor)
    assert (verdict.divergence.pc, "to 1 workgroup and 512 bytes" in verdict.notes[0]) == (pc, True)
    for side, shift in ("expected", 3), ("observed", 4):
        results = np.load(tmp_path / f"small/instruction/{side}/results.npy")
        assert results[0].tolist() == [item << shift for item in range(64)]


def test_a_captures_instruction_gets_a_test_with_the_captured_results(tmp_path):
    workload = exchange(tmp_path, "gfx1100")
    trace, _ = record(workload)
    row = next(
        row for row in trace.to_arrow().to_pylist() if re.match(r"v_lshlrev_b32\w* v\d+, 3,", row["instruction"])
    )
    spoil = Intervention(0, (0, 0, 0), 0, row["step"], lambda view: view.set_register(*view.written(), [7] * 32))
    difftest.reduce(workload, tmp_path / "small", record(workload, interventions=[spoil])[0])
    assert re.search(r"// +v\d+ +5 0x00000028 +0x00000007", (tmp_path / "small/instruction/instruction.s").read_text())
    assert difftest.run(tmp_path / "small/instruction/workload.toml").verdict == "agree"

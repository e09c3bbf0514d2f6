import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import difftest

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
    shutil.copy(CORPUS.parent / "traces/format-1.arrow", "t.arrow")
    assert "recorded side" in command("reduce good.toml --against t.arrow", 2)
    lost = difftest.load_workload("good.toml")
    lost.dispatches = [replace(lost.dispatches[0], workgroups=(1, 1, 1))]
    with pytest.raises(difftest.BadInputError, match="never stored"):
        difftest.reduce(lost, "reduced")
    assert not Path("reduced").exists()
    np.testing.assert_array_equal(lost.buffers["out"].data, difftest.load_workload("good.toml").buffers["out"].data)

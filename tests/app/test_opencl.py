"""Programs on AMD's own OpenCL."""

import signal

import pytest

import difftest
from tests.app.rocm import LIBRARIES


@pytest.fixture(scope="module")
def program(built):
    return built("tests/app/opencl.hip", "gfx942", "--offload-host-only", f"-Wl,{LIBRARIES}/libamdocl64.so")


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_a_correct_program_passes_and_its_partial_workgroups_replay(program, target, tmp_path, capfd):
    verdict = difftest.app([program, "partial_workgroups", "printing"], target, record=tmp_path / "all")
    assert (verdict.exit_status, capfd.readouterr().out) == (0, "2 and 3,4\n")
    manifest = tmp_path / "all/000000-mirror/workload.toml"
    assert "work_items = [45, 7, 1]" in manifest.read_text() and difftest.run(manifest).verdict == "agree"
    replayed = difftest.run(next(tmp_path.glob("all/*-report/workload.toml")))
    assert (replayed.verdict, replayed.printed.text) == ("agree", "2 and 3,4\n")


def test_a_memory_fault_aborts_it(program):
    verdict = difftest.app([program, "overrun"], "gfx942")
    assert verdict.program.status == -signal.SIGABRT
    assert [(each.kind, each.kernel, each.workgroup) for each in verdict.findings] == [
        ("out-of-bounds", "mirror", (2, 1, 0))
    ]

"""Faulty programs, on AMD's own HIP: what each is told, and what the report says."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import difftest
from difftest.hosts.hsa import patience, runtime

SOURCE = Path(__file__).with_name("faults.hip")


@pytest.fixture(scope="module")
def program(built):
    return built("tests/app/faults.hip", "gfx942")


def line_of(word):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if line.endswith(word))


@pytest.mark.parametrize(
    ("scene", "kind", "kernel", "dispatch", "detail", "is_told"),
    [
        ("overrun", "out-of-bounds", "store", 1, "+0x3e9, of 0x3e9 bytes", True),
        ("over_read", "out-of-bounds", "twice", 0, "up to 1 byte outside it, and the kernel uses", False),
        ("load_after_unregistering", "out-of-bounds", "twice", 1, "(freed pinned", True),
        ("use_after_free", "out-of-bounds", "store", 0, "(freed device", True),
        ("use_of_freed_host_memory", "out-of-bounds", "store", 0, "(freed host", True),
        ("use_of_plain_host_memory", "out-of-bounds", "store", 0, "(unmapped)", True),
        ("unwritten", "uninitialized", "twice", 0, "in lane 63,", False),
        ("unwritten_copy", "uninitialized", "twice", 1, "in lanes 0-63,", False),
        ("unwritten_rows", "uninitialized", "twice", 1, "in lanes 0-3, 16-19, 32-35, 48-51,", False),
        ("race", "race", "collide", 0, "device", False),
        ("race_in_host_memory", "race", "collide", 0, "host", False),
        ("trap", "trap", "trap", 0, "trap 2", True),
        ("spin", "deadlock", "spin", 0, "the wave spins", True),
    ],
)
def test_a_fault_is_placed(program, capfd, scene, kind, kernel, dispatch, detail, is_told):
    verdict = difftest.app([program, scene], "gfx942")
    finding, *others = verdict.findings
    assert [each.kind for each in others] == ["uninitialized"] * (scene == "over_read")
    assert (verdict.exit_status, finding.kind, finding.dispatch) == (1, kind, dispatch)
    assert finding.kernel.startswith(f"faulty::{kernel}(") and detail in finding.message
    assert finding.dispatches == (3 if scene == "unwritten" else 1)
    assert {each.line for each in verdict.sources if each.pc == finding.pc} == {line_of(kernel.upper())}
    assert capfd.readouterr().out.endswith("failed\n" if is_told else "succeeded\n")


def test_an_allowed_finding_is_shown_and_a_recording_keeps_the_allowance(program, tmp_path):
    verdict = difftest.app([program, "race"], "gfx942", allow=["race:collide"], record=tmp_path / "recorded")
    assert (verdict.exit_status, [each.allowed for each in verdict.findings]) == (0, [True])
    assert difftest.check(tmp_path / "recorded").exit_status == 0
    assert difftest.app([program, "race"], "gfx942", allow=["race:store"]).exit_status == 1


def test_a_failed_assertion_prints_and_stops_the_program(program, capfd):
    verdict = difftest.app([program, "assertion"], "gfx942")
    assert [(each.kind, each.dispatch) for each in verdict.findings] == [("trap", 1)] and verdict.program.status
    assert "assertion `value == 1' failed" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        ("unsupported", "s_sendmsghalt"),
        ("sharing", "ipc_memory_create"),
        ("kernels_that_need_each_other", "only one kernel runs at a time"),
    ],
)
def test_what_is_not_supported_is_named(program, scene, cause):
    verdict = difftest.app([program, scene], "gfx942")
    assert verdict.exit_status == 3 and cause in verdict.summary


def test_a_spin_is_not_called_a_deadlock_while_the_program_could_end_it(program, monkeypatch):
    monkeypatch.setattr(patience, "LONGEST_WAIT_SECONDS", 1.5)
    verdict = difftest.app([program, "watched_spin"], "gfx942")
    assert verdict.exit_status == 3 and "still active" in verdict.summary


def test_kernels_that_a_program_leaves_behind_are_still_checked(program):
    verdict = difftest.app([program, "forgotten_overrun"], "gfx942")
    assert (verdict.program.status, [each.kind for each in verdict.findings]) == (0, ["out-of-bounds"])


def test_those_that_take_too_long_leave_the_verdict_open(program, monkeypatch):
    monkeypatch.setattr(runtime, "_AFTERLIFE_SECONDS", 0.2)
    verdict = difftest.app([program, "early_exit"], "gfx942")
    assert verdict.exit_status == 4 and "2 dispatches still running or queued" in verdict.summary


@pytest.mark.skipif(not Path("/usr/include/gtest").exists(), reason="needs googletest (libgtest-dev)")
def test_a_finding_names_the_test_that_was_running(built):
    verdict = difftest.app([built("tests/app/googletest.hip", "gfx942", "-lgtest", "-lgtest_main")], "gfx942")
    assert [(each.test, each.dispatch, each.dispatches) for each in verdict.findings] == [("Some/Grid.Fills/1", 2, 2)]


def test_an_interrupt_ends_a_long_kernel(program):
    def restore_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", "difftest", "app", "--target", "gfx942", "--", program, "toil"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=restore_interrupts, process_group=0) as server:
        client = int(server.stdout.readline())
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait(30) in (-signal.SIGINT, 128 + signal.SIGINT)
    assert not Path(f"/proc/{client}").exists()


def test_a_program_for_another_gpu_is_told_so(program):
    with pytest.raises(difftest.BadInputError, match="holds no code for gfx90a; it has gfx942"):
        difftest.app([program, "overrun"], "gfx90a")

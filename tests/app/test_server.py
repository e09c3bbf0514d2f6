"""The runtime's calls and its lifetime, without ROCm."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import difftest

CLIENT = [sys.executable, str(Path(__file__).with_name("client.py"))]
APP = [sys.executable, "-m", "difftest", "app", "--target", "gfx1100", "--"]


@pytest.mark.parametrize("scene", ["bad_pointers", "forked", "handler", "teardown", "blocked_handler"])
def test_calls_answer_as_the_headers_say(scene):
    assert difftest.app([*CLIENT, scene], "gfx942").program.status == 0


def test_an_unsupported_call_fails_and_is_named():
    verdict = difftest.app([*CLIENT, "unsupported"], "gfx942")
    assert (verdict.exit_status, verdict.program.status) == (3, 1) and "hsa_amd_ipc_memory_create" in verdict.summary


def test_processes_that_have_ended_are_forgotten():
    script = 'for each in 1 2 3 4 5 6 7 8; do "$@"; done; grep -c memfd:DIFFTEST /proc/$PPID/maps'
    run = subprocess.run([*APP, "sh", "-c", script, "sh", *CLIENT, "bad_pointers"], capture_output=True)
    assert 1 <= int(run.stdout) <= 3


def test_another_users_process_is_turned_away(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert difftest.app([*CLIENT, "handler"], "gfx942").program.status == -signal.SIGKILL


def test_the_program_keeps_its_input_and_output():
    run = subprocess.run([*APP, "sh", "-c", "cat; echo $1; exit 7", "sh", "--help"], input=b"in\n", capture_output=True)
    assert (run.returncode, run.stdout) == (1, b"in\n--help\n")
    assert b"exited with 7" in run.stderr


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_process_that_waits_for_the_gpu_ends_with_difftest(tmp_path, number):
    """The shell makes it a grandchild, which gets no signal of its own."""
    command = [*APP, "sh", "-c", '"$@"; true', "sh", *CLIENT, "wait_for_ever"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}

    def restore_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, preexec_fn=restore_interrupts) as server:
        client = int(server.stdout.readline())
        server.send_signal(number)
        assert server.wait(30) in (-number, 128 + number)
    deadline = time.monotonic() + 30
    while is_alive(client) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_alive(client) and not list(tmp_path.iterdir())


def test_a_signal_that_another_thread_takes_ends_difftest():
    with subprocess.Popen([*APP, *CLIENT, "wait_for_ever"], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            other = max(int(each.name) for each in Path(f"/proc/{server.pid}/task").iterdir())
            assert ctypes.CDLL(None).tgkill(server.pid, other, signal.SIGTERM) == 0
            assert server.wait(30) == 128 + signal.SIGTERM
        finally:
            server.kill()


def test_difftest_ends_when_the_program_is_killed():
    with subprocess.Popen([*APP, *CLIENT, "wait_for_ever"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        os.kill(int(server.stdout.readline()), signal.SIGKILL)
        assert b"signal 9" in server.communicate(timeout=30)[1] and server.returncode == 1

"""Kills, signals, a full disk and a damaged cache leave earlier results as they were."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from difftest.cli.main import main
from difftest.jit.cache import cached
from tests.robustness.caps import lowered, time_cap
from tests.semantics.bench import assemble

EARLIER = b"an earlier result"
PRODUCT = "v_wmma_f32_16x16x16_f16 v[16:23], v[0:7], v[8:15], v[16:23]\n"


def endless(body="", workgroups=1):
    kernel = assemble("gfx1100", f"again: s_add_u32 s4, s4, 1\n{body}s_branch again")
    Path("endless.hsaco").write_bytes(kernel.code.code_object.elf)
    Path("endless.toml").write_text(
        f'[[dispatch]]\ncode = "endless.hsaco"\nworkgroups = {workgroups}\nworkgroup_size = 32'
    )


def partial_files():
    return list(Path().rglob(".*.partial"))


def is_in_mid_write():
    with suppress(FileNotFoundError):  # a file may go between the listing and the look at it
        return any(path.stat().st_size for path in partial_files())
    return False


@contextmanager
def running(line, until):
    with subprocess.Popen([sys.executable, "-m", "difftest", *line.split()]) as process:
        try:
            while not until():
                assert process.poll() is None
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(("number", "status", "left"), [(signal.SIGKILL, -9, 1), (signal.SIGTERM, 143, 0)])
def test_a_kill_in_mid_write_leaves_the_earlier_files(workloads, command, number, status, left):
    endless()
    outputs = Path("trace.arrow"), Path("report.json")
    for path in outputs:
        path.write_bytes(EARLIER)
    line = "run endless.toml --trace trace.arrow --json report.json"
    with running(line, until=is_in_mid_write) as process:
        process.send_signal(number)
        assert process.wait() == status
    assert [path.read_bytes() for path in outputs] == [EARLIER, EARLIER]
    assert len(partial_files()) == left
    command("run good.toml --trace trace.arrow --json report.json")
    command("compare trace.arrow trace.arrow")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_workers_end_with_their_sweep(workloads, number, status):
    def busy_workers():
        children = psutil.Process().children(recursive=True)
        return [each for each in children if "spawn_main" in " ".join(each.cmdline()) and each.cpu_times().user > 1.5]

    endless(PRODUCT)
    shutil.copy("endless.toml", "second.toml")
    with running("check endless.toml second.toml --jobs 2", until=lambda: len(busy_workers()) == 2) as process:
        workers = busy_workers()
        process.send_signal(number)
        assert process.wait(10) == status
    _, alive = psutil.wait_procs(workers, timeout=5)
    survivors = [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
    for each in survivors:
        each.kill()
    assert not survivors


def test_termination_ends_the_executor_too(workloads):
    Path("stuck.sh").write_text("#!/bin/sh\necho $$ $1 > noted; mv noted started; exec sleep 600")
    Path("stuck.sh").chmod(0o755)
    with running("bisect good.toml --against exec:./stuck.sh", until=Path("started").exists) as process:
        process.terminate()
        assert process.wait() == 143
    executor, manifest = Path("started").read_text().split()
    assert not Path("/proc", executor).exists() and not Path(manifest).exists()


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_native_code(workloads, command, threads):
    """Matrix products are slow, so a fixed count of instructions between looks at signals would not do."""
    endless(PRODUCT * 16, workgroups=2)
    command("run endless.toml --max-instructions 100", 1)
    started, sent = time.process_time(), []

    def interrupt():
        while time.process_time() < started + 0.3:
            time.sleep(0.005)
        sent.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    try:
        with time_cap():
            status = main(["run", "endless.toml", "--threads", str(threads)])
    except SystemExit as leaving:
        status = leaving.code
    finally:
        signal.signal(signal.SIGINT, previous)
    assert status == 130 and time.process_time() - sent[0] < threads


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("run good.toml --trace trace.arrow", "trace.arrow"),
        ("run good.toml --trace trace.parquet", "trace.parquet"),
        ("run good.toml --save saved", "saved/in.npy"),
        ("run good.toml --json report.json", "report.json"),
        ("run wrong.toml --html report.html", "report.html"),
        ("check good.toml --jobs 1 --results results.parquet", "results.parquet"),
        ("bisect good.toml --against wrong.toml --json report.json", "report.json"),
    ],
)
def test_a_full_disk_leaves_the_earlier_file(workloads, command, line, output):
    path = Path(output)
    main(line.split())
    earlier = path.read_bytes()
    with lowered(resource.RLIMIT_FSIZE, 300):
        printed = command(line, 2)
    assert "make room" in printed.splitlines()[-1]
    assert path.read_bytes() == earlier and not partial_files()


def test_a_cache_on_a_full_disk_is_bypassed_and_left_clean(tmp_path):
    with lowered(resource.RLIMIT_FSIZE, 300):
        assert cached(tmp_path / "code", "name", lambda: bytes(1000)) == bytes(1000)
    assert not list((tmp_path / "code").iterdir())


def test_a_run_survives_any_damage_to_the_cache(workloads, tmp_path):
    def verdict():
        environment = os.environ | {"DIFFTEST_CACHE": str(tmp_path / "cache")}
        line = [sys.executable, "-m", "difftest", "run", "good.toml"]
        return subprocess.check_output(line, env=environment, text=True).partition(":")[0]

    assert verdict() == "agree"
    assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "cache", *tmp_path.glob("cache/**/*")])
    entries = {path: path.read_bytes() for path in sorted(tmp_path.glob("cache/*/*"))}
    contents = list(entries.values())
    assert len(entries) > 10
    for index, (path, data) in enumerate(entries.items()):
        flipped = data[:200] + bytes([data[200] ^ 1]) + data[201:]
        path.write_bytes([b"", data[: len(data) // 2], flipped, bytes(len(data)), contents[index - 1]][index % 5])
    assert verdict() == "agree"
    assert {path: path.read_bytes() for path in entries} == entries


def test_a_lack_of_memory_and_a_fault_of_ours_are_not_divergences(workloads, command, monkeypatch):
    for error, status, words in (MemoryError, 2, "not enough memory"), (ZeroDivisionError, 70, "a fault in difftest"):

        def fail(*_, error=error):
            raise error

        monkeypatch.setattr("difftest.bisection.single_run.check_outputs", fail)
        assert words in command("run good.toml", status)


def test_an_unknown_cpu_is_not_a_divergence(workloads):
    line = [sys.executable, "-m", "difftest", "run", "good.toml"]
    result = subprocess.run(line, env=os.environ | {"DIFFTEST_CPU": "avx2"}, capture_output=True, text=True)
    assert (result.returncode, "x86-64-v3" in result.stderr) == (2, True)

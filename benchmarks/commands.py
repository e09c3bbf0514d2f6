"""The rows that time traces, and whole commands."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

import difftest
from benchmarks.kernels import f16_library, speed_kernel
from benchmarks.process import command
from benchmarks.timing import Measurement, measure, timed

_ROWS = 5_000_000
_FAULT = "fault:global-offset-unsigned"


def _record(path: Path) -> float:
    waves, instructions_in_loop = 64, 11
    args = [*np.zeros((2, 64 * waves), np.uint32), np.int32(_ROWS // waves // instructions_in_loop)]
    workload = speed_kernel("alu").workload(workgroups=waves // 4, workgroup_size=256, args=args)
    path.unlink(missing_ok=True)
    return timed(lambda: difftest.run(workload, trace=path, hazards=False))()


def _read(path: Path) -> pa.Table:
    """Into memory: mapping the file alone would read nothing."""
    return pa.ipc.open_file(pa.OSFile(str(path))).read_all()


def tracing() -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.arrow"), Path(folder, "theirs.arrow")
        _record(ours)
        table = _read(ours)

        def write() -> None:
            with pa.ipc.new_file(str(theirs), table.schema) as writer:
                writer.write_table(table)

        def baseline() -> float:
            theirs.unlink(missing_ok=True)
            return timed(write)()

        return measure(lambda: _record(ours), baseline, 3)._replace(instructions=table.num_rows)


def comparing() -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{side}.arrow") for side in "ab"]
        for path in paths:
            _record(path)

        def compare() -> None:
            assert difftest.compare(*paths).verdict == "agree"

        result = measure(timed(compare), timed(lambda: [_read(path) for path in paths]), 3)
        return result._replace(mebibytes=command("compare", *paths).mebibytes)


def long_bisect() -> Measurement:
    """The fault strikes in the last workgroup, which is the worst case."""
    workgroups, passes = 1024, 20_000
    kernel = difftest.load(Path(__file__).with_name("late_fault.cl"), "gfx1250")["late_fault"]
    args = [np.zeros(256 * workgroups, np.uint32), np.int32(passes), np.uint32(workgroups - 1)]
    workload = kernel.workload(workgroups=workgroups, workgroup_size=256, args=args)

    def bisect() -> None:
        found = difftest.bisect(workload, _FAULT, hazards=False).divergence
        assert found and found.workgroup == (workgroups - 1, 0, 0)

    result = measure(timed(bisect), timed(lambda: difftest.run(workload, threads=1, hazards=False)), 2)
    with tempfile.TemporaryDirectory() as folder:
        report = command("bisect", difftest.save_workload(workload, folder), "--against", _FAULT, "--no-hazards")
    return result._replace(
        instructions=difftest.run(workload, hazards=False).stats.instructions, mebibytes=report.mebibytes
    )


def _process(*arguments: object, empty_cache: bool = False) -> Callable[[], float]:
    def seconds() -> float:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | ({"DIFFTEST_CACHE": folder} if empty_cache else {})
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
            words = [sys.executable, *map(str, arguments)]
            return timed(lambda: subprocess.run(words, env=environment, check=True, stdout=subprocess.DEVNULL))()

    return seconds


def replay_command(empty_cache: bool) -> Measurement:
    replay = "replay", f16_library(), "--size", "64,64,1,512", "--sample", 1, "--no-hazards"
    baseline = _process("-c", "import numpy, pyarrow, llvmlite.binding")
    return measure(_process("-m", "difftest", *replay, empty_cache=empty_cache), baseline)

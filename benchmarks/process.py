"""Runs the command as a user would, in a process of its own."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import difftest
from difftest.workload.model import Workload

# A process starts with its parent's peak of memory, so a small one has to stand between.
_PEAK_OF = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 1)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Report(NamedTuple):
    verdict: str
    instructions: int
    seconds: float  # as the verdict gives them: translation counts, and start-up does not
    mebibytes: float  # the peak resident size


def peak_mebibytes(*arguments: object) -> float:
    words = sys.executable, "-m", "difftest", *map(str, arguments)
    return int(subprocess.check_output([sys.executable, "-c", _PEAK_OF, *words])) / 1024


def command(*arguments: object) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        peak = peak_mebibytes(*arguments, "--json", path)
        report = json.loads(path.read_text())
    return Report(report["verdict"], report["stats"]["instructions"], report["stats"]["seconds"], peak)


def run_by_command(workload: Workload, repeats: int = 4) -> Report:
    """On one thread. The memory is what it takes beyond the workload's arrays."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = difftest.save_workload(workload, folder)
        best = min(
            (command("run", manifest, "--threads", 1, "--no-hazards") for _ in range(repeats)),
            key=lambda each: each.seconds,
        )
    assert best.verdict in ("agree", "ran")
    arrays = sum(each.data.nbytes * (2 if each.expect else 1) for each in workload.buffers.values())
    return best._replace(mebibytes=best.mebibytes - arrays / 2**20)

"""Plants a fault in the kernel of a real test program, and asks `difftest app --against` for its dispatch and pc.

python -m benchmarks.programs ROOT RUNNER..., where ROOT holds Debian's ROCm 6.4 and RUNNER runs a program of it.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import difftest
from difftest.workload.export import recorded_manifests
from tests.analysis.subjects import finished, record
from tests.trials.mutations import Mutation, harmful_mutation

TESTS = [
    ("test_device_reduce", "RocprimDeviceReduceTests/0.ReduceSum"),
    ("test_block_scan", "RocprimBlockScanSingleValueTestsIntegral/3.InclusiveScan"),
    ("test_warp_sort", "RocprimWarpSortShuffleBasedTestsIntegral/2.Sort"),
    ("test_device_histogram", "RocprimDeviceHistogramEven/0.Even"),
    ("test_device_select", "RocprimDeviceSelectTests/0.Flagged"),
    ("test_block_radix_sort", "RocprimBlockRadixSortIntegral/0.SortKeys"),
    ("test_device_transform", "RocprimDeviceTransformTests/0.Transform"),
    ("test_block_reduce", "RocprimBlockReduceSingleValueTestsIntegral/0.Reduce"),
    ("test_rocrand_kernel_xorwow", "*.rocrand_normal"),
    ("test_rocrand_kernel_philox4x32_10", "*.rocrand_uniform"),
]
TARGETS = "gfx90a", "gfx1100"
_MOST_TRACED = 200_000  # instructions


def under_app(target: str, command: list[str], folder: Path, *options: str) -> dict:
    words = [sys.executable, "-m", "difftest", "app", "--target", target, "--json", str(folder / "report.json")]
    subprocess.run([*words, "--no-hazards", *options, "--", *command], capture_output=True, timeout=900)
    return json.loads((folder / "report.json").read_text())


def planted(recording: dict[int, Path], generator: random.Random) -> tuple[int, Mutation]:
    """The first dispatch whose outputs it changes is found by running each, and comparing bytes."""
    workloads = {number: difftest.load_workload(path) for number, path in list(recording.items())[:40]}
    small = [each for each in workloads.values() if finished(each)[1].instructions < _MOST_TRACED]
    chosen = generator.choice(small or [min(workloads.values(), key=lambda each: finished(each)[1].instructions)])
    subject = SimpleNamespace(workload=chosen, table=record(chosen)[0].to_arrow())
    while True:
        mutation = harmful_mutation(subject, generator, may_fault=False)
        for number, workload in workloads.items():
            if workload.dispatches[0].kernel.name == mutation.kernel.name:
                right, run = finished(workload)
                wrong, run = finished(workload.with_kernel(0, mutation.kernel), max_instructions=9 * run.instructions)
                pairs = zip(right.buffers.values(), wrong.buffers.values(), strict=True)
                if run.findings:
                    break
                if any(ours.data.tobytes() != theirs.data.tobytes() for ours, theirs in pairs):
                    return number, mutation


def trial(program: Path, test: str, target: str, runner: list[str], generator: random.Random) -> str:
    with TemporaryDirectory() as name:
        folder, option = Path(name), f"--gtest_filter={test}"
        good = under_app(target, [*runner, str(program), option], folder, "--record", str(folder / "good"))
        assert good["verdict"] == "ran", good["summary"]
        recording = recorded_manifests(folder / "good")
        number, mutation = planted(recording, generator)
        code = difftest.load_workload(recording[number]).dispatches[0].kernel.code_object
        faulty = shutil.copy(program, folder / "faulty")
        faulty.write_bytes(program.read_bytes().replace(code.elf, mutation.kernel.code_object.elf))
        report = under_app(target, [*runner, str(faulty), option], folder, "--against", str(folder / "good"))
    found = report["divergence"] or {}
    is_right = (found.get("dispatch"), found.get("pc")) == (number, mutation.pc)
    answer = f"right, {found['certainty']}" if is_right else " ".join(["MISSED:", report["summary"], *report["notes"]])
    return f"| {program.name} | {target} | {number} of {len(recording)} | {mutation} | {answer} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a part of the programs' names")
    parser.add_argument("root", type=Path)
    parser.add_argument("runner", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    print("| Program | Target | Dispatch | Fault | Answer |\n|---|---|---|---|---|")
    for nth, (name, test) in enumerate(TESTS):
        if options.only in name:
            program, target = next(options.root.rglob(name)), TARGETS[nth % len(TARGETS)]
            print(trial(program, test, target, options.runner, random.Random(f"{options.seed} {name}")), flush=True)


if __name__ == "__main__":
    main()

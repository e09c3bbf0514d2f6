"""Times `difftest app` on AMD's HIP: `DIFFTEST_ROCM=FOLDER python -m benchmarks.app [DISPATCHES]`."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.app import rocm

_TARGET = "gfx942"


def figures(program: Path, mode: str, options: list[str]) -> dict[str, str]:
    command = [sys.executable, "-m", "difftest", "app", "--target", _TARGET, *options, "--", str(program), mode]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == (4 if mode == "copies" else 0), run.stderr
    return dict(map(str.split, run.stdout.splitlines()))


def seconds_for_one_kernel(program: Path, options: list[str]) -> float:
    started = time.perf_counter()
    figures(program, "1", options)
    return time.perf_counter() - started


def main(dispatches: str = "100000") -> None:
    with TemporaryDirectory() as folder:
        program, source = Path(folder, "program"), Path(__file__).with_name("program.hip")
        hipcc = rocm.install_hipcc(Path(folder, "rocm"))
        subprocess.run([hipcc, "-O2", f"--offload-arch={_TARGET}", source, "-o", program], check=True)
        columns = [
            {"seconds-for-one-kernel": f"{min(seconds_for_one_kernel(program, options) for _ in range(5)):.2f}"}
            | {f"{name}-over-memcpy": speed for name, speed in figures(program, "copies", options).items()}
            | figures(program, dispatches, options)
            for options in ([], ["--no-hazards"])
        ]
    print("| Figure | Checked | Unchecked |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name.replace('-', ' ')} |", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])

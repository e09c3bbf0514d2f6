"""Replays the GEMMs of Llama 3 8B: `python -m benchmarks.real_sizes LIBRARY.dat [OPTION...]`.

The library must be hipBLASLt's for bf16 with A transposed. docs/real-sizes.md has the method.
"""

import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

# M and K: the fused QKV projection, the output projection, the fused gate and up projections, and the down projection.
_LAYER = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
_LOGITS = 128256, 4096
_TOKENS = 8192, 2048, 32, 1  # two prefills, and two steps of decoding


def tuned_sizes(node: object) -> Iterator[tuple[list[int], int]]:
    """The sizes in the library's selection tree, each with the index of its solution."""
    if isinstance(node, dict) and "key" in node and "index" in node:
        yield node["key"], node["index"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from tuned_sizes(child)


def log_lines(library: Path) -> Iterator[str]:
    """Each problem gets the solution that was tuned for the nearest size."""
    tuned = list(tuned_sizes(msgspec.msgpack.decode(library.read_bytes())["library"]))
    for n in _TOKENS:
        for m, k in (*_LAYER, _LOGITS):
            wanted = [math.log(extent) for extent in (m, n, k)]
            _, index = min(tuned, key=lambda each: math.dist(wanted, [math.log(each[0][at]) for at in (0, 1, -1)]))
            yield (
                f"hipblaslt-bench -m {m} -n {n} -k {k} --lda {k} --ldb {k} --ldc {m} --ldd {m} --alpha 1 --beta 0 "
                f"--transA T --transB N --precision bf16_r --compute_type f32_r --c_equal_d --solution_index {index}\n"
            )


def main(library: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, report, started = Path(folder, "llama.log"), Path(folder, "report.json"), time.monotonic()
        log.write_text("".join(log_lines(Path(library))))
        arguments = "replay", log, "--library", library, "--jobs", "1", "--threads", "1", "--json", report, *options
        subprocess.run([sys.executable, "-m", "difftest", *arguments], check=False)
        for case in msgspec.json.decode(report.read_bytes())["results"]:
            print(f"{case['name']}: {case['status']}, {case['seconds']:.1f} s of emulation. {case['reason']}")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{used.ru_utime + used.ru_stime:.0f} CPU-seconds in {time.monotonic() - started:.0f} s")
    print(f"{used.ru_maxrss / 2**20:.2f} GiB at most")


if __name__ == "__main__":
    main(*sys.argv[1:])

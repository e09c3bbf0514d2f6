"""Times each kernel against PoCL, on one thread: `python -m benchmarks.pocl [tuned | held_out] [KERNEL...]`."""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopencl as cl

import difftest
from benchmarks.process import run_by_command
from benchmarks.timing import measure, timed
from difftest.workload.model import Workload

ITEMS, WORKGROUP, TARGET = 1 << 22, 256, "gfx942"


class Problem:
    """PoCL's output is what the emulator must give."""

    def __init__(self, source: Path) -> None:
        random = np.random.default_rng(0)
        self._inputs = random.integers(0, 2**32, ITEMS, np.uint32), random.random(ITEMS, np.float32)
        self.kernels = difftest.load(source, TARGET)
        platform = next(each for each in cl.get_platforms() if "Portable" in each.name)
        self._queue = cl.CommandQueue(cl.Context(platform.get_devices()[:1]))
        self._program = cl.Program(self._queue.context, source.read_text()).build(["-I", str(source.parent)])

    def on_host(self, name: str) -> tuple["cl.Kernel", Workload]:
        flags, out = cl.mem_flags.COPY_HOST_PTR, np.zeros(ITEMS, np.float32)
        self._buffers = [cl.Buffer(self._queue.context, flags, hostbuf=each) for each in (*self._inputs, out)]
        kernel, expected = cl.Kernel(self._program, name), np.empty_like(out)
        kernel.set_args(*self._buffers, np.uint32(ITEMS))
        self.run(kernel)
        cl.enqueue_copy(self._queue, expected, self._buffers[-1])
        args = [*self._inputs, out, np.uint32(ITEMS)]
        workload = self.kernels[name].workload(workgroups=ITEMS // WORKGROUP, workgroup_size=WORKGROUP, args=args)
        difftest.expect(workload, "arg2", expected, rtol=1e-5, atol=0, poison=False)
        return kernel, workload

    def run(self, kernel: "cl.Kernel") -> None:
        cl.enqueue_nd_range_kernel(self._queue, kernel, (ITEMS,), (WORKGROUP,)).wait()


def _row(problem: Problem, name: str) -> tuple[float, ...]:
    kernel, workload = problem.on_host(name)

    def emulating(hazards: bool) -> Callable[[], float]:
        return lambda: difftest.run(workload, threads=1, hazards=hazards).stats.seconds

    result = measure(emulating(False), timed(lambda: problem.run(kernel)), 3)
    first = run_by_command(workload).seconds / result.baseline_seconds
    ratios = result.ratio, first, measure(emulating(True), emulating(False), 3).ratio
    cells = (f"{each:.1f}" for each in (result.baseline_seconds * 1e3, *ratios))
    print(f"| {name} |", " | ".join(cells), "|", flush=True)
    return ratios


def main(group: str = "held_out", *names: str) -> None:
    problem = Problem(Path(__file__).with_name(f"{group}.cl"))
    print("| Kernel | PoCL's milliseconds | From Python | Command | With checks |\n|---|--:|--:|--:|--:|")
    columns = list(zip(*(_row(problem, name) for name in names or problem.kernels), strict=True))
    for title, summary in ("Geometric mean", statistics.geometric_mean), ("Worst", max):
        print(f"| {title} | |", " | ".join(f"{summary(column):.1f}" for column in columns), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])

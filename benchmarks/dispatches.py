"""Shows that a dispatch costs the same however many came before it: `python -m benchmarks.dispatches [COUNT]`."""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import difftest
from benchmarks import variety

_OTHERS = 5  # live buffers for each dispatch, in the crowded case
Work = Callable[[], object]


def _one_launch() -> difftest.Workload:
    return variety.workload_of(variety.CASES["reduction"], "gfx942", 1)


def in_one_workload(count: int, hazards: bool) -> Work:
    workload = _one_launch()
    workload.dispatches *= count
    return lambda: difftest.launch(workload, hazards=hazards)


def on_one_device(count: int, hazards: bool, others: int = 0) -> Work:
    """Each dispatch gets new buffers."""
    workload, device = _one_launch(), difftest.Device(hazards=hazards)
    [dispatch] = workload.dispatches
    kernel, grid = difftest.Kernel(dispatch.kernel), {"workgroups": 1, "workgroup_size": dispatch.workgroup_size}
    for _ in range(others):
        device.allocate(16, np.uint32)

    def work() -> None:
        for _ in range(count):
            buffers = {name: device.upload(buffer.data) for name, buffer in workload.buffers.items()}
            args = [each if isinstance(each, bytes) else buffers[each.buffer] for each in dispatch.args]
            device.dispatch(kernel, args=args, **grid)
            for buffer in buffers.values():
                device.free(buffer)

    return work


def among_many_buffers(count: int, hazards: bool) -> Work:
    return on_one_device(count, hazards, _OTHERS * count)


def empty(count: int, hazards: bool) -> Work:
    with TemporaryDirectory() as folder:
        (source := Path(folder, "empty.cl")).write_text("kernel void empty(global int *out) {}")
        kernel, device = difftest.load(source, "gfx942")["empty"], difftest.Device(hazards=hazards)
    args = [device.allocate(16, np.uint32)]

    def work() -> None:
        for _ in range(count):
            device.dispatch(kernel, workgroups=1, workgroup_size=64, args=args)

    return work


def _seconds(work: Work) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main(count: int = 20_000) -> None:
    print(f"| Dispatches | Hazards | µs each, of {count:,} | Time against {count // 10:,} | Peak MiB so far |")
    print("|---" * 5 + "|")
    for case in empty, on_one_device, in_one_workload, among_many_buffers:
        for hazards in False, True:
            case(1, hazards)()
            few, many = (_seconds(case(each, hazards)) for each in (count // 10, count))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            name = case.__name__.replace("_", " ")
            print(f"| {name} | {'yes' if hazards else 'no'} | {many / count * 1e6:.0f} | {many / few:.1f} | {peak} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

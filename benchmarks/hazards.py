"""The rows that time a run with every hazard check against the same run without, both on one thread."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks import kernels
from benchmarks.timing import Measurement, measure
from difftest.hazards.checked import execute_checked
from difftest.machine import execute
from difftest.machine.outcome import Outcome


def checking(make: Callable[[], kernels.Race]) -> Measurement:
    workload = make().workload

    def seconds(run: Callable[..., Outcome]) -> float:
        started = time.process_time()
        outcome = run(workload, threads=1, arithmetic="fast")
        assert not outcome.findings and not (outcome.hazards and outcome.hazards.findings), outcome
        return time.process_time() - started

    return measure(partial(seconds, execute_checked), partial(seconds, execute), repeats=2)

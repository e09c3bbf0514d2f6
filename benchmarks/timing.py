"""How a row is measured: ours and its baseline in turn, several times, keeping the best of each."""

import time
from collections.abc import Callable
from typing import NamedTuple

REPEATS = 10


class Measurement(NamedTuple):
    seconds: float
    baseline_seconds: float
    instructions: int = 0
    mebibytes: float = 0  # the peak of the same work by command

    @property
    def ratio(self) -> float:
        return self.seconds / self.baseline_seconds


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return seconds


def measure(ours: Callable[[], float], baseline: Callable[[], float], repeats: int = REPEATS) -> Measurement:
    """Both return their seconds. The first round only warms the caches."""
    rounds = [(ours(), baseline()) for _ in range(1 + repeats)][1:]
    return Measurement(*map(min, zip(*rounds, strict=True)))

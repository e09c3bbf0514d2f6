"""Runs a workload again and again with its rounding perturbed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from difftest.errors import UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.workload.model import Workload
from difftest.workload.noise import Noise, PerturbedRun, Scatter

_DETOUR = 10_000  # instructions, besides twice those of the unperturbed run


def scatter_of(start: Workload, finished: Workload, settings: Settings, instructions: int) -> Scatter:
    """`finished` is what a run of so many instructions made of `start`. Neither may change while this is in use."""
    outputs = {name: buffer.data for name, buffer in finished.buffers.items()}
    return Scatter(outputs, _perturbed_runs(start, settings, instructions), len(start.dispatches))


def noise_of(start: Workload, finished: Workload, settings: Settings, instructions: int) -> Noise:
    return Noise(scatter_of(start, finished, settings, instructions))


def _perturbed_runs(start: Workload, settings: Settings, instructions: int) -> Iterator[PerturbedRun]:
    settings = settings.unchecked.limited_to(2 * instructions + _DETOUR)
    for seed in count(1):
        try:
            run = execute(copy := start.copy(), replace(settings, perturbation=seed))
        except UnsupportedError:  # on a path that the unperturbed run never took
            run = None
        if run is None or run.findings or 2 * run.instructions + _DETOUR < instructions:
            yield PerturbedRun({})
        else:
            yield PerturbedRun({name: buffer.data for name, buffer in copy.buffers.items()}, run.narrowings)

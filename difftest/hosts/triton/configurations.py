"""Compares what the configurations of an autotuned kernel make of the same inputs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from difftest.machine.perturbation import noise_of
from difftest.machine.settings import Settings
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import OutputCheck, check_outputs
from difftest.workload.model import Expectation, Workload
from difftest.workload.tolerance import Tolerance


class Trial(NamedTuple):
    configuration: str
    number: int  # of its launch
    start: Workload
    finished: Workload
    instructions: int

    @property
    def outputs(self) -> set[str]:
        """Not Triton's scratch, which has no fixed address and depends on the grid."""
        pairs = ((name, each, self.finished.buffers[name]) for name, each in self.start.buffers.items())
        return {name for name, old, new in pairs if old.address and np.any(bits_of(old.data) != bits_of(new.data))}

    def expecting(self, other: "Trial", workload: Workload) -> Workload:
        buffers = dict(workload.buffers)
        for name in (self.outputs | other.outputs) & buffers.keys() & other.finished.buffers.keys():
            values = other.finished.buffers[name].data
            if values.shape == buffers[name].data.shape:  # a hook may give each configuration a tensor of its own
                buffers[name] = replace(buffers[name], expect=Expectation(values, Tolerance.default_for(values)))
        return replace(workload, buffers=buffers)

    def differences(self, other: "Trial", settings: Settings) -> list[OutputCheck]:
        """Those that are more than rounding."""
        noise = noise_of(self.start, self.finished, settings, self.instructions)
        return [check for check in check_outputs(self.expecting(other, self.finished), noise) if check.wrong]


class Outlier(NamedTuple):
    configurations: list[str]  # that agree with each other
    others: list[str]  # the largest such group
    checks: list[OutputCheck]
    number: int
    workload: Workload  # it expects what the others gave


class Trials:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: list[tuple[Trial, list[str]]] = []  # each with its first member, whose memory is kept

    def add(self, trial: Trial) -> None:
        for first, names in self._groups:
            if not trial.differences(first, self._settings):
                names.append(trial.configuration)
                return
        self._groups.append((trial, [trial.configuration]))

    def outliers(self) -> list[Outlier]:
        (usual, others), *rest = sorted(self._groups, key=lambda group: -len(group[1]))
        return [
            Outlier(names, others, checks, trial.number, trial.expecting(usual, trial.start))
            for trial, names in rest
            if (checks := trial.differences(usual, self._settings))
        ]

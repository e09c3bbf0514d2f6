"""Turns the keywords of a public function into the values that the rest of the package takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from difftest.machine.settings import Settings
from difftest.workload.model import Workload
from difftest.workload.reuse import as_given

if TYPE_CHECKING:
    from difftest.machine.monitoring import Check


def as_workload(workload: Workload | Path | str) -> Workload:
    """For a function that leaves the buffers alone."""
    from difftest.workload.manifest import load_disposable  # a replay reads no manifest

    return as_given(workload) if isinstance(workload, Workload) else load_disposable(workload)


def judging_settings(*, hazards: bool, faults: Sequence[str] = (), **others: Any) -> Settings:
    """For what gives a verdict. Hazards are faults of the kernel, which a fault model would be mistaken for."""
    return settings_of(hazards=hazards and not faults, faults=tuple(faults), **others)


def settings_of(*, hazards: "bool | Sequence[Check]" = False, **others: Any) -> Settings:
    if not hazards or isinstance(hazards, Sequence):
        return Settings(checks=hazards or (), **others)
    from difftest.hazards.checked import CHECKS  # an unchecked run does not even import the checks

    return Settings(checks=CHECKS, **others)

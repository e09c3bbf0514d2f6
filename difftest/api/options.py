"""Turns the keywords of a public function into the values that the rest of the package takes."""

from pathlib import Path
from typing import Any

from difftest.machine.settings import Settings
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload


def as_workload(workload: Workload | Path | str) -> Workload:
    return workload if isinstance(workload, Workload) else load_workload(workload)


def settings_of(*, hazards: bool = False, **others: Any) -> Settings:
    if not hazards:
        return Settings(**others)
    from difftest.hazards.checked import CHECKS  # an unchecked run does not even import the checks

    return Settings(checks=CHECKS, **others)

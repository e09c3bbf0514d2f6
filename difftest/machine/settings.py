"""How to emulate. The command or function that the user called makes one value, and all below it pass that on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, get_args

from difftest.errors import BadInputError
from difftest.state.form import Arithmetic
from difftest.workload.allowances import allowances

if TYPE_CHECKING:
    from difftest.machine.monitoring import Check

MAX_THREADS = 1024
MAX_INSTRUCTIONS = 10**11


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int | None = None  # by default, every core
    arithmetic: Arithmetic | None = None  # by default, the workload's
    checks: Sequence["Check"] = ()
    schedule: "Check | None" = None  # another timing, in place of the checks
    allow: Sequence[str] = ()  # findings that do not fail, besides the workload's own
    faults: Sequence[str] = ()  # names of fault models
    max_instructions: int | None = None
    straddle: bool = False  # each buffer lies across a multiple of 4 GiB
    keeps_images: bool = True  # of translations, for later processes
    perturbation: int = 0  # the seed of perturbed rounding; with 0, rounding is the hardware's

    def __post_init__(self) -> None:
        object.__setattr__(self, "allow", allowances(self.allow))
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise BadInputError(f"the number of threads must be from 1 to {MAX_THREADS}, not {self.threads}")
        if self.max_instructions is not None and self.max_instructions < 1:
            raise BadInputError(f"the limit of instructions must be positive, not {self.max_instructions}")
        if self.arithmetic not in (None, *get_args(Arithmetic)):
            raise BadInputError(f"the arithmetic must be exact or fast, not {self.arithmetic!r}")
        if self.checks and self.faults:
            raise BadInputError("hazards are faults of the kernel, so they cannot be checked under a fault model")

    @property
    def options(self) -> list[str]:
        """Those of `difftest run` that can change its verdict."""
        valued = [("--fault", name) for name in self.faults] + [("--allow", text) for text in self.allow]
        valued += [("--arithmetic", self.arithmetic or ""), ("--max-instructions", str(self.max_instructions or ""))]
        switches = ["--no-hazards"] * (not self.checks and not self.faults) + ["--straddle"] * self.straddle
        return [*(word for pair in valued if pair[1] for word in pair), *switches]

    @property
    def unchecked(self) -> Self:
        return replace(self, checks=())

    def limited_to(self, instructions: int) -> Self:
        return replace(self, max_instructions=instructions)


DEFAULTS = Settings()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Runs a workload with every check on."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from difftest.errors import BadInputError
from difftest.hazards.findings import Narrator
from difftest.hazards.monitor import HazardMonitor, WatchedLaunch
from difftest.machine import execute
from difftest.machine.outcome import Finding, Hazards, Outcome
from difftest.workload.model import Workload


class FlaggedHazards(Hazards, frozen=True):
    flag_accesses: frozenset[tuple[int, int]]  # by dispatch and pc; what they find may depend on timing


def execute_checked(workload: Workload, *, faults: Sequence[str] = (), **options: Any) -> Outcome:
    """Takes the options of `execute`."""
    if faults:
        raise BadInputError("hazards are faults of the kernel, so they cannot be checked under a fault model")
    found: dict[object, Finding] = {}
    flags: list[str] = []
    accesses: set[tuple[int, int]] = set()

    def collect(watched: WatchedLaunch) -> None:
        kernel = watched.launch.dispatch.kernel
        narrator = Narrator(watched)
        flags.extend(narrator.taken_for_flags())
        accesses.update(narrator.flag_accesses())
        for finding in narrator.findings():
            found.setdefault((kernel.code_object, finding.kind, finding.pc, finding.other_pc), finding)

    monitor = HazardMonitor(workload, collect)
    outcome = execute(workload, monitor=monitor, **options)
    monitor.finish()
    targets = dict.fromkeys(dispatch.kernel.code_object.target for dispatch in workload.dispatches)
    omitted = (f"Wait states are checked only on CDNA 1 to 4, not on {each.name}." for each in targets if not each.cdna)
    hazards = FlaggedHazards(tuple(found.values()), (*omitted, *dict.fromkeys(flags)), frozenset(accesses))
    return replace(outcome, hazards=hazards)

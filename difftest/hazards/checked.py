"""Every check, as `Settings.checks` takes them."""

from difftest.hazards.findings import Narrator
from difftest.hazards.monitor import HazardMonitor, WatchedLaunch
from difftest.machine.outcome import Finding, Hazards
from difftest.workload.model import Workload


class _AllChecks(HazardMonitor):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, self._collect)
        self._targets = dict.fromkeys(dispatch.kernel.code_object.target for dispatch in workload.dispatches)
        self._found: dict[object, Finding] = {}
        self._flags: list[str] = []
        self._accesses: set[tuple[int, int]] = set()

    def _collect(self, watched: WatchedLaunch) -> None:
        kernel = watched.launch.dispatch.kernel
        narrator = Narrator(watched)
        self._flags.extend(narrator.taken_for_flags())
        self._accesses.update(narrator.flag_accesses())
        for finding in narrator.findings():
            self._found.setdefault((kernel.code_object, finding.kind, finding.pc, finding.other_pc), finding)

    def finish(self) -> Hazards:
        self.end_launch()
        unchecked = (each.name for each in self._targets if not each.software_wait_states)
        omitted = (f"Wait states are checked only on CDNA 1 to 4, not on {name}." for name in unchecked)
        return Hazards(tuple(self._found.values()), (*omitted, *dict.fromkeys(self._flags)), frozenset(self._accesses))


CHECKS = (_AllChecks,)

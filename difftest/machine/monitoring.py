"""What a device tells whatever watches its dispatches."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import Kernel
from difftest.machine.instrumentation import Instrument
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.mappings import Mapping
from difftest.machine.outcome import Hazards
from difftest.machine.over_reads import OverReads
from difftest.machine.translator import Translation


class Monitor:
    """It lasts as long as its device."""

    instrument: Callable[[Kernel], Instrument]  # translations are shared between monitors that have the same

    def mapped(self, mapping: Mapping) -> None:
        """For each that is writable."""

    def host_wrote(self, mapping: Mapping, part: slice) -> None:
        pass

    def host_copied(self, target: Mapping, place: slice, origin: Mapping, part: slice) -> None:
        self.host_wrote(target, place)

    def host_forgot(self, mapping: Mapping, flags: NDArray[np.bool_]) -> None:
        """The flagged bytes hold leftovers, which are not NaNs."""

    def may_be_tentative(self, translation: Translation) -> bool:
        """Such a run lasts only if `confirm` says so. It can use several threads, and other shortcuts."""
        return False

    def confirm(self, over_reads: OverReads, is_whole: bool) -> bool:
        """Whether a tentative run stands. If not, its stores have been undone, and the launch starts again."""
        return True

    def start_launch(self, launch: ResidentLaunch, kept: object = None) -> None:
        """`kept` is from `worth_keeping`, after an earlier run of the same launch."""

    def worth_keeping(self, cluster: ResidentCluster) -> object:
        """Before `finish`, after a short run in this cluster."""

    def attach(self, cluster: ResidentCluster) -> None:
        """Before the cluster's memory is first used. Each wave's `shadow` is the monitor's to set."""

    def finish(self, over_reads: OverReads) -> Hazards:
        """After each dispatch."""
        return Hazards(tuple(over_reads.findings((), "unknown")))


class Check(Protocol):
    def monitor(self, checks: Sequence[Any]) -> Monitor:
        """One for all of a device's checks, of which this is the first."""

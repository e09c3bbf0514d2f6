"""Runs a set of checkers on a device."""

from typing import Any
from weakref import WeakSet

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.hazards import copies
from difftest.hazards.instrument import HazardInstrument, instrument_for
from difftest.hazards.native.handlers import Checks, are_ours, handlers
from difftest.hazards.native.shadow import SEATS
from difftest.hazards.plugin import Plugin
from difftest.hazards.stock import Stock
from difftest.hazards.watched import WatchedLaunch
from difftest.machine.launch import ResidentCluster, ResidentLaunch
from difftest.machine.mappings import Mapping
from difftest.machine.monitoring import Monitor
from difftest.machine.outcome import Finding, Hazards
from difftest.machine.over_reads import OverReads
from difftest.machine.translator import Translation


class HazardMonitor(Monitor):
    _watched: WatchedLaunch  # while a launch runs

    def __init__(self, checks: Checks) -> None:
        if len(checks) > SEATS:
            raise BadInputError(f"at most {SEATS} checkers can run together")
        self._checks, self.instrument = checks, instrument_for(checks)
        self._are_ours = are_ours(checks)
        self._checkers: list[Plugin] = []  # of the launch that is running
        self._confirmed: Hazards | None = None
        self._stock = Stock()
        self._repeated: WeakSet[Any] = WeakSet()  # the instruments of kernels whose tentative runs did not stand
        self._misjudged: WeakSet[Any] = WeakSet()  # and of those that only stored to what was taken for an input

    def mapped(self, mapping: Mapping) -> None:
        copies.make_room(mapping)
        for checker in self._checkers:
            checker.mapped(mapping.record)

    def host_wrote(self, mapping: Mapping, part: slice) -> None:
        copies.note_written(mapping, part)

    def host_copied(self, target: Mapping, place: slice, origin: Mapping, part: slice) -> None:
        copies.note_copied(target, place, origin, part)

    def host_forgot(self, mapping: Mapping, flags: NDArray[np.bool_]) -> None:
        copies.note_forgotten(mapping, flags)

    def start_launch(self, launch: ResidentLaunch, kept: object = None) -> None:
        if self._checkers:  # the last run was undone, or ended in an error
            self._watched.end()
        if not isinstance(kept, WatchedLaunch):
            instrument = launch.translation.instrument
            assert isinstance(instrument, HazardInstrument)
            routines = handlers(self._checks, launch.lanes).routines
            kept = WatchedLaunch(
                launch, instrument.table, routines, self._stock, [each.launch_state for each in self._checks]
            )
        self._watched = watched = kept
        watched.begin()
        watched.shadow.guesses_inputs = launch.translation.instrument not in self._misjudged
        self._checkers = [check(watched, seat) for seat, check in enumerate(self._checks)]
        for seat, state in watched.states.items():
            self._checkers[seat].prepare(state)

    def attach(self, cluster: ResidentCluster) -> None:
        if cluster in self._watched.clusters:
            return
        shadows = self._watched.attach(cluster)
        for checker in self._checkers:
            if layout := checker.wave_state:
                for shadow in shadows:
                    shadow.states[checker.seat] = self._watched.take(layout.record_size)
                checker.attach([layout.at(shadow.states[checker.seat]) for shadow in shadows])

    def worth_keeping(self, cluster: ResidentCluster) -> WatchedLaunch | None:
        watched = self._watched
        return watched if self._are_ours and watched.may_run_again and watched.clusters == [cluster] else None

    def may_be_tentative(self, translation: Translation) -> bool:
        """Only our own checkers are known to put up with that."""
        return self._are_ours and translation.instrument not in self._repeated

    def confirm(self, over_reads: OverReads, is_whole: bool) -> bool:
        if is_whole and not self._watched.shadow.is_abandoned:
            self._confirmed = self._hazards(over_reads)
            if all(each.over_read for each in self._confirmed.findings):
                return True
        self._watched.undo()
        instrument = self._watched.launch.translation.instrument
        is_known = self._watched.shadow.guesses_inputs or instrument in self._misjudged
        (self._repeated if is_known else self._misjudged).add(instrument)
        self._confirmed = None
        return False

    def finish(self, over_reads: OverReads) -> Hazards:
        self._mend_twin()
        hazards = self._confirmed or self._hazards(over_reads)
        self._watched.end()
        self._checkers, self._confirmed = [], None
        del self._watched
        return hazards

    def _hazards(self, over_reads: OverReads) -> Hazards:
        """A repeat mostly ends as the last did. If that had nothing to report, the checkers need not look again."""
        if over_reads or not (watched := self._watched).is_repeat:
            return self._concluded(over_reads)
        outcome = watched.outcome()
        if watched.last_clean and watched.last_clean[0] == outcome:
            return watched.last_clean[1]
        hazards = self._concluded(over_reads)
        if not (hazards.findings or hazards.flag_accesses):  # those name their dispatch
            watched.last_clean = outcome, hazards
        return hazards

    def _concluded(self, over_reads: OverReads) -> Hazards:
        """There is one finding of a kind for each pair of instructions."""
        described = (self._checkers[hit.seat].describe(hit) for hit in self._watched.hits())
        uses = next(filter(None, (checker.unwritten_uses() for checker in self._checkers)), ((), "unknown"))
        hazards = Hazards((*over_reads.findings(*uses), *filter(None, described)))
        for checker in self._checkers:
            hazards = checker.conclude(hazards)
        found: dict[object, Finding] = {}
        for finding in hazards.findings:
            found.setdefault(finding.identity, finding)
        return replace(hazards, findings=tuple(found.values()))

    def _mend_twin(self) -> None:
        """A store that faults may have reached a buffer in some lanes, but the twin never made it."""
        if not (wild := [each for each in self._watched.clusters if each.has_gone_wild]):
            return
        addresses = {address for each in wild for address in each.wild_addresses}
        for mapping in set(map(self._watched.launch.space.tree.below, addresses)):
            if mapping.record.writable:
                self.host_wrote(mapping, slice(None))

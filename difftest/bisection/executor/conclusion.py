"""Puts the blamed step to further tests, and says how sure the answer is."""

from msgspec.structs import replace

from difftest.analysis.evidence import Evidence
from difftest.analysis.observations import SYNCHRONISATION, Difference
from difftest.analysis.remarks import Inexact, Race, Remark, Unseen
from difftest.bisection.executor.barrier_trial import lets_waves_through
from difftest.bisection.executor.culprit import Culprit, describe, hidden_inputs, is_rounding, step_in, with_survey
from difftest.bisection.executor.fall_through import after_falling_through
from difftest.bisection.executor.gaps import Unobserved
from difftest.bisection.executor.paths import is_workgroup_barrier
from difftest.bisection.executor.prober import Look
from difftest.bisection.executor.search import FLAKY_REPEATS, Bracket, Search
from difftest.bisection.executor.shifted_load import load_offset
from difftest.bisection.executor.survey import survey
from difftest.bisection.side import Crash
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.trace.executed import Executed
from difftest.trace.row import Write

_MOST_SURVEYS = 4
_MOST_BARRIER_TRIALS = 8


class Conclusion:
    def __init__(self, search: Search, bracket: Bracket, culprit: Culprit, dispatch: int) -> None:
        self._search, self._prober, self._bracket, self._dispatch = search, search.prober, bracket, dispatch
        self._culprit, self._row, self._path = culprit, culprit.row, search.prober.paths[culprit.row.key.wave]

    def evidence(self) -> Evidence:
        row, doubts = self._row, list(hidden_inputs(self._prober, self._bracket, self._culprit))
        if sign := self._sign_of_a_race():
            return self._leaking_barrier() or self._described(row, *doubts, sign)
        if self._search.repeats > 1:
            doubts.append(Race("flaky", runs=FLAKY_REPEATS))
        is_rounded = not self._path.taints[row.step].rounded.keys().isdisjoint(("lds", "global"))
        if self._search.loosely and row.memory and is_rounded:
            doubts.append(Inexact("loose-memory"))
        if is_rounding(self._bracket, row):
            doubts.append(Inexact("within-bound"))
        if doubts:
            return self._described(row, *doubts)
        fenced = self._fenced_after(row.step - 1)
        if self._is_cured(fenced):
            return self._leaking_barrier() or self._race()
        if fenced and not isinstance(fenced.theirs, Crash) and not self._search.gap(fenced).is_like(self._bracket.gap):
            return self._leaking_barrier() or self._described(row, Race("unsteady"))
        if row.memory and row.step and (not fenced or isinstance(fenced.theirs, Crash)):
            return self._described(row, Race("unfenced"))
        if facts_of(row.instruction).is_transfer and not row.writes:
            return self._branch()
        if offset := load_offset(self._prober, self._bracket, row):
            return replace(self._described(row), load_offset=offset)
        return self._surveyed()

    def _described(self, row: Executed, *doubts: Remark) -> Evidence:
        return Evidence(site=describe(self._prober, self._bracket, row, self._dispatch), doubts=list(doubts))

    def _sign_of_a_race(self) -> Remark | None:
        """A step can change the order of earlier ones: the good dump ends a wave before it can overtake another."""
        gap, row, between = self._bracket.gap, self._row, self._bracket.steps(self._prober.paths)
        if gap.is_torn:
            return Race("torn")
        accesses = (access for rows in between for each in rows for access in each.memory)
        stores = any(access.store and access.space != "scratch" for access in accesses)
        written = [{name for each in rows for name in each.writes} for rows in between]
        is_foreign = any(registers.keys() - written[wave] for wave, registers in gap.registers.items())
        if is_foreign and (stores or facts_of(row.instruction).is_barrier):
            return Race("overtaken-load")
        may_reach_memory = stores or facts_of(row.instruction).may_store or facts_of(row.instruction).is_transfer
        if gap.memory and not may_reach_memory:
            return Race("earlier-stores")
        return None

    def _fenced_after(self, step: int) -> Look | None:
        fence = self._path.fence_after(step) if step >= 0 else None
        return fence and self._search.look_again(self._bracket.bad.site, fence)

    def _is_cured(self, fenced: Look | None) -> bool:
        return bool(fenced and not self._search.gap(fenced))

    def _barriers(self) -> list[Executed]:
        """Those of the whole workgroup that the wave has waited at, latest first."""
        rows = self._path.rows[self._row.step :: -1]
        return [
            row for row in rows if is_workgroup_barrier(row) and facts_of(row.instruction).action is not Action.SIGNAL
        ]

    def _leaking_barrier(self) -> Evidence | None:
        """The earliest counts: a wave that has skipped one wait passes later ones early too."""
        recent = list(dict.fromkeys(row.pc for row in self._barriers()))[:_MOST_BARRIER_TRIALS]
        firsts = (self._path.rows[step] for step in sorted(self._path.steps_at[pc][0] for pc in recent))
        if not (barrier := next((row for row in firsts if lets_waves_through(self._prober, self._path, row)), None)):
            return None
        site = replace(
            describe(self._prober, self._bracket._replace(gap=Unobserved()), barrier, self._dispatch),
            kind="control",
            differences=(Difference(SYNCHRONISATION, None, ("a barrier", "none that works")),),
            symptom=step_in(self._dispatch, self._row),
        )
        return Evidence(site=site, doubts=[Race("leaking-barrier")])

    def _race(self) -> Evidence:
        for barrier in self._barriers()[:1]:
            if self._is_cured(self._fenced_after(barrier.step)):
                return self._described(self._row, Race("cured-after-barrier", pc=barrier.pc))
        return self._described(self._row, Race("cured-by-fence"))

    def _branch(self) -> Evidence:
        row, site = self._row, describe(self._prober, self._bracket, self._row, self._dispatch)
        if not (after := after_falling_through(self._search, self._bracket, row)):
            return Evidence(site=site)
        changed = after.gap.registers.get(row.key.wave, {})
        if not changed and after.bad is not self._bracket.bad:
            outcome = Difference("outcome", None, ("branches", "falls through"))
            return Evidence(site=replace(site, differences=(outcome,)))
        if len(changed) != 1 or not all(len(lanes) > 1 for lanes in changed.values()):
            return Evidence(site=site)
        writing = row._replace(writes={name: Write(0, lanes) for name, lanes in changed.items()})
        doubt = Unseen("detour", register=min(changed))
        return Evidence(site=describe(self._prober, after, writing, self._dispatch), doubts=[doubt])

    def _surveyed(self) -> Evidence:
        """The blamed wave's bytes may be wrong only because another wave's store, at the same step, hit them."""
        peers = [row for rows in self._bracket.steps(self._prober.paths) for row in rows if row.pc == self._row.pc]
        for row in sorted(peers, key=lambda peer: peer.key != self._row.key)[:_MOST_SURVEYS]:
            if not (sides := survey(self._prober, self._bracket, row, peers)):
                return self._described(self._row, *[Race("right-alone")] * (row.key != self._row.key))
            if stores := sides.difference:
                site = with_survey(self._prober, describe(self._prober, self._bracket, row, self._dispatch), stores)
                return Evidence(site=site, doubts=list(hidden_inputs(self._prober, self._bracket, Culprit(row, 1))))
        return self._described(self._row, Race("right-alone"))

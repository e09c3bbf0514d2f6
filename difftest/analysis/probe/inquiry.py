"""Searches one workgroup for its first bad step, and checks the answer before giving it."""

import numpy as np
from msgspec.structs import replace

from difftest.analysis import mnemonics
from difftest.analysis.blame import SYNCHRONISATION
from difftest.analysis.probe.culprit import Culprit, describe, find_culprit, hidden_inputs, step_in
from difftest.analysis.probe.gaps import Gap
from difftest.analysis.probe.prober import Crash, Look, Snapshot
from difftest.analysis.probe.search import FLAKY_REPEATS, Bracket, Search
from difftest.analysis.rounding import within_bound
from difftest.analysis.verdict import Difference, Divergence
from difftest.errors import UnsupportedError
from difftest.trace.executed import Executed

_MOST_ROUNDS = 6
_FLAKY = f"the other side is flaky, so a step counted as good after {FLAKY_REPEATS} runs that agreed"


class Inquiry:
    def __init__(self, search: Search, dispatch: int) -> None:
        self._search, self._prober, self._dispatch = search, search.prober, dispatch
        self._lead = 0

    def run(self) -> Divergence | None:
        """None if the sides differ only by rounding."""
        search, led = self._search, {0}
        good, bad = self._ends()
        for round_number in reversed(range(_MOST_ROUNDS)):
            if not search.gap(bad):
                return None
            bracket = search.narrow(self._lead, good, bad)
            culprit = find_culprit(self._prober, bracket, self._lead)
            row, (good, bad, _) = culprit.row, bracket
            if not round_number:
                break
            if culprit.steps > 1 and row.key.wave not in led:
                self._lead = row.key.wave
                led.add(self._lead)
            elif not search.loosely and self._is_rounding(bracket, row):
                search.loosely, bad = True, self._ends()[1]
            elif self._lost_its_probe(bracket, culprit) and round_number == _MOST_ROUNDS - 1:
                search.discard(bad.site)
                bad = self._ends()[1]
            elif search.repeats == 1 and not self._repeats_itself(bracket):
                search.distrust()
                good, bad = self._ends()
            else:
                break
        return self._conclude(bracket, culprit)

    def _ends(self) -> tuple[Look, Look]:
        search = self._search
        start, end = search.look(self._prober.paths[0].site(0)), search.look(None)
        if not start or not end:
            raise UnsupportedError("a probe of this kernel does not work in the emulator")
        if gap := search.gap(start):
            differing = [
                *(name for own in gap.registers.values() for name in own),
                *(key or "LDS" for key in gap.memory),
            ]
            detail = gap.crash or (f"{', '.join(differing[:4])} differ" if differing else "a wave leaves no dump")
            raise UnsupportedError(f"a probe before the first instruction already shows a difference ({detail})")
        return start, end

    def _is_rounding(self, bracket: Bracket, row: Executed) -> bool:
        good, (_, ours, theirs, *_), gap = bracket
        if gap.memory or gap.strayed or not isinstance(theirs, Snapshot):
            return False
        for wave, differing in gap.registers.items():
            if not differing.keys() <= row.writes.keys() <= ours.registers[wave].keys():
                return False
            results = {name: ours.registers[wave][name] for name in row.writes}
            inputs = good.ours.registers.get(wave, {})
            close = within_bound(row.instruction, results, theirs.registers[wave], inputs.get)
            if not all(map(np.all, close.values())):
                return False
        return True

    @staticmethod
    def _lost_its_probe(bracket: Bracket, culprit: Culprit) -> bool:
        """Such an instruction cannot keep a wave from the next, so it is the probe there that does not work."""
        harmless = not culprit.row.memory and not mnemonics.is_transfer(culprit.row.instruction)
        return harmless and bracket.bad.site is not None and bool(bracket.gap.strayed or bracket.gap.crash)

    def _repeats_itself(self, bracket: Bracket) -> bool:
        good, bad = (self._search.look_again(look.site) for look in bracket[:2])
        if not good or not bad or self._search.gap(good):
            return False
        again, first = self._search.gap(bad), bracket.gap
        return bool(again) and (bool(again.crash), again.registers.keys()) == (
            bool(first.crash),
            first.registers.keys(),
        )

    def _conclude(self, bracket: Bracket, culprit: Culprit) -> Divergence:
        row, unobserved = culprit.row, list(hidden_inputs(self._prober, bracket, culprit))
        path = self._prober.paths[row.key.wave]
        if self._search.repeats > 1:
            unobserved.append(_FLAKY)
        if self._search.loosely and row.memory and not path.taints[row.step].rounded.isdisjoint(("lds", "global")):
            unobserved.append("memory that holds rounded results was compared loosely")
        if self._is_rounding(bracket, row):
            unobserved.append("its result is within its error bound, so this may be only rounding")
        is_tried = False
        if not unobserved and row.step and (fence := path.fence_after(row.step - 1)):
            fenced = self._search.look_again(bracket.bad.site, fence)
            if fenced and not self._search.gap(fenced):
                unobserved.append(
                    "the difference vanishes if the waves wait for their accesses and for one another just before"
                    " this instruction: a wait or a barrier is missing, or does not work there"
                )
                if barrier := self._idle_barrier(bracket, row):
                    return barrier
            is_tried = fenced is not None and not isinstance(fenced.theirs, Crash)
        if not unobserved and row.memory and row.step and not is_tried:
            unobserved.append("it could not be tried with the waves in step, so this may be a race")
        return describe(self._prober, bracket, row, self._dispatch, tuple(unobserved))

    def _idle_barrier(self, bracket: Bracket, row: Executed) -> Divergence | None:
        """The wave's latest barrier, if a second one in the same place also cures the difference."""
        path = self._prober.paths[row.key.wave]
        barrier = next((each for each in path.rows[row.step :: -1] if mnemonics.is_barrier(each.instruction)), None)
        if not barrier or not (fence := path.fence_after(barrier.step)):
            return None
        fenced = self._search.look_again(bracket.bad.site, fence)
        if not fenced or self._search.gap(fenced):
            return None
        reason = "the difference vanishes if this barrier is doubled and the waves wait for their accesses there"
        found = describe(self._prober, bracket._replace(gap=Gap()), barrier, self._dispatch, (reason,))
        difference = Difference(SYNCHRONISATION, None, ("a barrier", "none that works"))
        return replace(found, kind="control", differences=(difference,), symptom=step_in(self._dispatch, row))

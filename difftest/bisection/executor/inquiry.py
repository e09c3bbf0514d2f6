"""Searches one workgroup for its first bad step, and goes on while there is cause to doubt the step found."""

from difftest.analysis.evidence import Evidence
from difftest.bisection.executor.conclusion import Conclusion
from difftest.bisection.executor.culprit import Culprit, find_culprit, is_rounding
from difftest.bisection.executor.gaps import Unobserved
from difftest.bisection.executor.prober import Look
from difftest.bisection.executor.search import Bracket, Search
from difftest.errors import UnsupportedError
from difftest.semantics.catalog import facts_of
from difftest.trace.executed import Executed

_MOST_ROUNDS = 8


class Inquiry:
    def __init__(self, search: Search, dispatch: int) -> None:
        self._search, self._prober, self._dispatch = search, search.prober, dispatch
        self._lead = 0

    def run(self) -> Evidence | None:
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
            elif unsaved := self._unsaved(good, bracket.gap):
                self._prober.plan.keep(unsaved)
                good = self._ends()[0]
            elif earlier := self._bad_just_before(bracket, row):
                search.discard(good.site)
                good, bad = self._ends()[0], earlier
            elif not search.loosely and is_rounding(bracket, row):
                search.loosely, bad = True, self._ends()[1]
            elif self._lost_its_probe(bracket, culprit) and round_number == _MOST_ROUNDS - 1:
                search.discard(bad.site)
                bad = self._ends()[1]
            elif search.repeats > 1:
                break
            elif (again := self._bad_again(bracket)) and (unsaved := self._unsaved(bad, search.gap(again))):
                self._prober.plan.keep(unsaved)
                good, bad = self._ends()[0], again
            elif not self._repeats_itself(bracket, again):
                search.distrust()
                good, end = self._ends()
                bad = end if search.gap(end) or bracket.gap.crash else bad  # a difference seen once is still one
            else:
                break
        return Conclusion(search, bracket, culprit, self._dispatch).evidence()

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

    def _unsaved(self, look: Look, gap: Unobserved) -> set[str]:
        """The VGPR that this look gave up, if it differs in another look's gap: it may have differed long before."""
        plan = self._prober.plan
        given_up = {plan.name(look.site.scratch)} - plan.needed if look.site else set()
        return given_up.intersection(name for own in gap.registers.values() for name in own)

    def _bad_again(self, bracket: Bracket) -> Look | None:
        """This dump gives up another VGPR if it can, as the step may have written to the first."""
        site, search = bracket.bad.site, self._search
        differing = {name for own in bracket.gap.registers.values() for name in own}
        other = site and self._prober.plan.other_scratch(site.scratch, differing)
        look = search.look_again(site._replace(scratch=other)) if site and other else None
        return look or search.look_again(site)

    def _bad_just_before(self, bracket: Bracket, row: Executed) -> Look | None:
        """At earlier visits the good probe ran the instruction from elsewhere, which may have cured it there."""
        if not bracket.good.site or not bracket.good.site.visit:
            return None
        site = self._prober.paths[row.key.wave].site(row.step - 1)
        look = site and self._search.look(site)
        return look if look and self._search.gap(look) else None

    @staticmethod
    def _lost_its_probe(bracket: Bracket, culprit: Culprit) -> bool:
        """Such an instruction cannot keep a wave from the next, so it is the probe there that does not work."""
        harmless = not culprit.row.memory and not facts_of(culprit.row.instruction).is_transfer
        return harmless and bracket.bad.site is not None and bool(bracket.gap.strayed or bracket.gap.crash)

    def _repeats_itself(self, bracket: Bracket, bad: Look | None) -> bool:
        good = self._search.look_again(bracket.good.site)
        return bool(good and bad and not self._search.gap(good) and self._search.gap(bad).is_like(bracket.gap))

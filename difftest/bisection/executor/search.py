"""Finds two neighbouring cuts: one at which both sides' states are the same, and one at which they are not."""

from collections.abc import Sequence
from typing import NamedTuple

from difftest.bisection.executor.gaps import GapFinder, Unobserved
from difftest.bisection.executor.paths import ProbedPath, ProbeSite
from difftest.bisection.executor.prober import Look, Prober
from difftest.bisection.side import Crash
from difftest.trace.executed import Executed

FLAKY_REPEATS = 4


class Bracket(NamedTuple):
    good: Look
    bad: Look
    gap: Unobserved  # at the bad cut

    def steps(self, paths: Sequence[ProbedPath]) -> list[list[Executed]]:
        """Those that each wave takes between the cuts."""
        return [path.rows[path.cut_at(self.good.site) : path.cut_at(self.bad.site)] for path in paths]


class Search:
    def __init__(self, prober: Prober, gaps: GapFinder, repeats: int) -> None:
        """`repeats` is how many runs must agree before a cut counts as good."""
        self.prober, self.gaps, self.repeats = prober, gaps, repeats
        self.loosely = False
        self._looks: dict[ProbeSite | None, Look | None] = {}

    def gap(self, look: Look) -> Unobserved:
        return self.gaps.find(look, self.loosely)

    def look(self, site: ProbeSite | None) -> Look | None:
        if site not in self._looks:
            self._looks[site] = self.look_again(site)
        return self._looks[site]

    def look_again(self, site: ProbeSite | None, fence: ProbeSite | None = None) -> Look | None:
        """The most telling of several runs: one that differs, else one that agrees, else a crash."""
        best = None
        for _ in range(self.repeats):
            look = self.prober.look(site, fence)
            if not look or (self.gap(look) and not isinstance(look.theirs, Crash)):
                return look
            best = look if not best or isinstance(best.theirs, Crash) else best
        return best

    def distrust(self) -> None:
        self.repeats, self._looks = FLAKY_REPEATS, {}

    def discard(self, site: ProbeSite | None) -> None:
        self._looks[site] = None

    def narrow(self, wave: int, good: Look, bad: Look) -> Bracket:
        """Tries first visits before later ones: a probe there moves no instruction that the wave then executes."""
        path = self.prober.paths[wave]
        seen = {path.cut_at(site): site for site, look in self._looks.items() if site and look}
        between = range(path.cut_at(good.site) + 1, path.cut_at(bad.site))
        known = [cut for cut in sorted(seen) if cut in between and path.site(cut) == seen[cut]]
        good, bad = self._halve(wave, known, good, bad)
        for first_visits in (True, False):
            cuts = range(path.cut_at(good.site) + 1, path.cut_at(bad.site))
            usable = [
                cut for cut in cuts if path.visit_of(cut) == 0 or not (first_visits or path.visit_of(cut) is None)
            ]
            good, bad = self._halve(wave, usable, good, bad)
        return Bracket(good, bad, self.gap(bad))

    def _halve(self, wave: int, cuts: Sequence[int], good: Look, bad: Look) -> tuple[Look, Look]:
        while cuts:
            middle = len(cuts) // 2
            look = self.look(self.prober.paths[wave].site(cuts[middle]))
            if not look:
                cuts = [*cuts[:middle], *cuts[middle + 1 :]]
            elif self.gap(look):
                bad, cuts = look, cuts[:middle]
            else:
                good, cuts = look, cuts[middle + 1 :]
        return good, bad

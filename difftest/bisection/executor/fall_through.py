"""Asks whether the other side's wave gets to the instruction after a blamed branch, and in what state."""

from contextlib import suppress

from difftest.bisection.executor.gaps import Unobserved
from difftest.bisection.executor.prober import Snapshot
from difftest.bisection.executor.search import Bracket, Search
from difftest.errors import UnsupportedError
from difftest.trace.executed import Executed


def after_falling_through(search: Search, bracket: Bracket, row: Executed) -> Bracket | None:
    """Its gap has the registers that the wave has changed by then. None if it does not get there."""
    prober, wave, (good, bad, _) = search.prober, row.key.wave, bracket
    if not good.site:
        return None
    after = row.pc + prober.plan.kernel.instruction_at(row.pc).size
    look = bad if bad.site and bad.site.pc == after else None
    if not look:
        visit = sum(step < row.step for step in prober.paths[wave].steps_at.get(after, ()))
        with suppress(UnsupportedError):  # what follows a jump need not be code
            look = prober.look(good.site, their_site=good.site._replace(pc=after, visit=visit))
    if not look or not isinstance(look.theirs, Snapshot) or wave not in look.theirs.registers:
        return None
    changed = search.gap(look).registers.get(wave)
    return Bracket(good, look, Unobserved({wave: changed} if changed else {}))

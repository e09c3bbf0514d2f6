"""Whether some order of the atomics at one address gives each what it found in a capture."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from difftest.bisection.captured.atomics import Update
from difftest.trace.index import WaveKey


class Misfit(NamedTuple):
    updates: list[Update]  # one of them must be wrong, and nothing tells which
    due: int  # what memory held when none could go next


def find_order(updates: Sequence[Update]) -> Misfit | bool:
    """They are all of them, in the emulator's order. False if neither an order nor a misfit was found."""
    if any(each.seen is None for each in updates):
        return False
    programs: dict[WaveKey, deque[list[Update]]] = defaultdict(deque)  # a wave keeps the order of its instructions
    for (key, _), lanes in groupby(updates, lambda each: (each.key, each.step)):
        programs[key].append(list(lanes))
    ready: dict[int | None, deque[Update]] = defaultdict(deque)  # by what they found; last, those that change nothing

    def release(key: WaveKey) -> None:
        for each in programs[key][0] if programs[key] else ():
            ready[each.seen].insert(len(ready[each.seen]) * (each.after(each.seen) == each.seen), each)

    for key in programs:
        release(key)
    held, has_chosen = updates[0].held, False
    while ready[held]:
        update = ready[held].pop()
        if (left := update.after(held)) is None:
            return False
        has_chosen |= left != held and bool(ready[held])
        held, program = left, programs[update.key]
        program[0].remove(update)
        if not program[0]:
            program.popleft()
            release(update.key)
    waiting = [each for program in programs.values() for lanes in program for each in lanes]
    if not waiting:
        return True
    supply = Counter([updates[0].held, *(each.after(each.seen) for each in updates)])
    if has_chosen and (supply[None] or Counter(each.seen for each in updates) <= supply):
        return False  # another choice might have led on
    return Misfit(_likeliest(waiting, held), held)


def _likeliest(waiting: list[Update], due: int) -> list[Update]:
    """Those that found what no other leaves; best of all if finding `due` would have explained another such."""
    unexplained = Counter(each.seen for each in waiting) - Counter(each.after(each.seen) for each in waiting)
    orphans = [each for each in waiting if each.seen in unexplained] or waiting
    return [each for each in orphans if unexplained[each.after(due)] > (each.after(due) == each.seen)] or orphans

"""Finds pairs of instructions that lie too close together, along the paths that waves took."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

from difftest.hazards.footprint import footprint_of
from difftest.hazards.wait_state_rules import LONGEST, RULES, Operation, Rule, operation_of
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import Context


class Shortfall(NamedTuple):
    first: Placed
    second: Placed
    registers: int
    needed: int
    present: int


class _Timed(NamedTuple):
    operation: Operation
    states: int  # that it counts as
    reach: int  # the most wait states that it can ask for
    armed: int  # the registers through which it can be the first of a pair
    exposed: int  # and the second


@cache
def _rules(cdna: int, first: frozenset[str] | None, second: frozenset[str] | None) -> list[Rule]:
    return [
        rule
        for rule in RULES
        if cdna in rule.versions
        and (first is None or rule.first[0] in first)
        and (second is None or rule.second[0] in second)
    ]


@lru_cache(maxsize=1 << 16)
def _timed(code: bytes, context: Context) -> _Timed:
    cdna, footprint = context.configuration.target.cdna, footprint_of(code, context)
    operation = operation_of(footprint, cdna)
    leading, following = _rules(cdna, operation.classes, None), _rules(cdna, None, operation.classes)
    return _Timed(
        operation,
        1 + (footprint.instruction.modifiers.get("simm16", 0) & 15) * (operation.name == "s_nop"),
        LONGEST if operation.passes else 5 * bool(leading),
        reduce(or_, (operation.operands[rule.first[1]] for rule in leading), 0),
        reduce(or_, (operation.operands[rule.second[1]] for rule in following), 0),
    )


def _needed(cdna: int, first: Operation, second: Operation) -> tuple[int, int]:
    """The wait states, and the registers that ask for them."""
    needs = (
        (rule.states if isinstance(rule.states, int) else rule.states(cdna, first, second), shared)
        for rule in _rules(cdna, first.classes, second.classes)
        if (shared := first.operands[rule.first[1]] & second.operands[rule.second[1]])
    )
    return max(needs, default=(0, 0))


def _scan(path: Sequence[Placed], first_judged: int) -> Iterator[Shortfall]:
    cdna, now = path[0].context.configuration.target.cdna, 0
    recent: list[tuple[Placed, _Timed, int]] = []  # each with the time at which it ended
    for index, placed in enumerate(path):
        timed = _timed(placed.code, placed.context)
        recent = [each for each in recent if now - each[2] < each[1].reach]
        for earlier, first, ended in recent if index >= first_judged else ():
            if first.armed & timed.exposed:
                needed, registers = _needed(cdna, first.operation, timed.operation)
                if needed > now - ended:
                    yield Shortfall(earlier, placed, registers, needed, now - ended)
        now += timed.states
        recent.append((placed, timed, now))


def shortfalls(
    block: int, came_from: int | None, blocks: Mapping[int, Sequence[Placed]], entered_from: Mapping[int, Sequence[int]]
) -> Iterator[Shortfall]:
    """Those within a block, or else those that reach into it through `came_from`, from however far back."""
    if came_from is None:
        yield from _scan(blocks[block], 0)
        return
    paths = [(came_from, list(blocks[came_from][-LONGEST:]))]
    while paths:
        earliest, path = paths.pop()
        yield from _scan([*path, *blocks[block][:LONGEST]], len(path))
        if len(path) < LONGEST:
            paths += [(each, [*blocks[each][len(path) - LONGEST :], *path]) for each in entered_from.get(earliest, ())]

"""Finds pairs of instructions that lie too close together, along the paths that waves took."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


def _judge(
    earlier: Placed, first: _Timed, placed: Placed, second: _Timed, present: int, stall: int
) -> Iterator[Shortfall]:
    """A matrix instruction also waits out the passes of one that lies between, and TensileLite relies on that."""
    needed, registers = _needed(placed.context.configuration.target.cdna, first.operation, second.operation)
    if needed > present + stall * bool(second.operation.passes):
        yield Shortfall(earlier, placed, registers, needed, present)


def shortfalls(
    blocks: Mapping[int, Sequence[Placed]], edges: Iterable[tuple[int, int]]
) -> Iterator[tuple[tuple[int, int], Shortfall]]:
    """Each with an edge into the block of its second instruction. A wave's first edge comes from block 0."""
    successors = defaultdict(list)
    ways_in: dict[int, tuple[int, int]] = {}
    for edge in edges:
        successors[edge[0]].append(edge[1])
        ways_in.setdefault(edge[1], edge)
    timings = {block: [_timed(placed.code, placed.context) for placed in blocks[block]] for block in ways_in}
    for origin, way_in in ways_in.items():
        for index, (earlier, first) in enumerate(zip(blocks[origin], timings[origin], strict=True)):
            soonest: dict[int, int] = {}  # the fewest wait states with which each block has been reached
            paths = [(way_in, index + 1, 0, 0)] if first.armed else []
            while paths:
                edge, start, present, stall = paths.pop()
                block, timing = edge[1], timings[edge[1]]
                for later in range(start, len(timing)):
                    if first.armed & timing[later].exposed:
                        for shortfall in _judge(earlier, first, blocks[block][later], timing[later], present, stall):
                            yield edge, shortfall
                    present += timing[later].states
                    stall = max(stall - timing[later].states, timing[later].operation.passes - 1, 0)
                    if present >= first.reach:
                        break
                else:
                    for successor in successors[block]:
                        if present < soonest.get(successor, first.reach):
                            soonest[successor] = present
                            paths.append(((block, successor), 0, present, stall))

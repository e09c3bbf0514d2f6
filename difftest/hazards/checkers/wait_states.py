"""Finds pairs of instructions that lie too close together, along the paths that waves took."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from difftest.hazards.checkers import Checker
from difftest.hazards.footprint import SCALARS, footprint_of
from difftest.hazards.native.hits import report
from difftest.hazards.native.shadow import SITE_BITS, Shadow
from difftest.hazards.wait_state_rules import LONGEST, Operation, Rule, operation_of, rules_of
from difftest.isa.targets import Target
from difftest.jit.control import when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.values import U32, U64
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import Context
from difftest.machine.outcome import Finding, Hazards
from difftest.semantics.facts import Action, Flow, Pipe
from difftest.wording import count

Edge = tuple[int, int]  # from one block to another, by their first sites
_KNOWN_EDGES = 1024
_LONGEST_NOP = 8  # wait states; every CDNA allows this many


class ClosePair(NamedTuple):
    first: Placed
    second: Placed
    registers: int
    needed: int
    present: int


@dataclass(frozen=True, eq=False, slots=True)
class _Timed:
    operation: Operation
    target: Target
    passes: int
    states: int  # that it counts as
    reach: int  # the most wait states that it can ask for
    armed: int  # the registers through which it can be the first of a pair
    exposed: int  # and the second
    replaces: int  # those that the SALU writes, which it does only after an earlier write has landed


@cache
def _rules(target: Target, first: frozenset[str] | None, second: frozenset[str] | None) -> list[Rule]:
    return [
        rule
        for rule in rules_of(target)
        if (first is None or rule.first[0] in first) and (second is None or rule.second[0] in second)
    ]


@lru_cache(maxsize=1 << 16)
def _timed(code: bytes, context: Context) -> _Timed:
    target, footprint = context.configuration.target, footprint_of(code, context)
    operation = operation_of(footprint, target)
    leading, following = _rules(target, operation.classes, None), _rules(target, None, operation.classes)
    return _Timed(
        operation,
        target,
        operation.passes,
        1 + (footprint.instruction.modifiers.get("simm16", 0) & 15) * (footprint.facts.action is Action.NOP),
        LONGEST if operation.passes else 5 * bool(leading),
        reduce(or_, (operation.operands[rule.first[1]] for rule in leading), 0),
        reduce(or_, (operation.operands[rule.second[1]] for rule in following), 0),
        footprint.writes & SCALARS if footprint.facts.pipe is Pipe.SALU else 0,
    )


@lru_cache(maxsize=1 << 16)
def _needed(earlier: _Timed, later: _Timed, replaced: int) -> tuple[int, int]:
    """The wait states, and the registers that ask for them."""
    target, first, second = earlier.target, earlier.operation, later.operation
    needs = (
        (rule.states if isinstance(rule.states, int) else rule.states(target, first, second), shared)
        for rule in _rules(target, first.classes, second.classes)
        if (shared := first.operands[rule.first[1]] & second.operands[rule.second[1]] & ~replaced)
    )
    return max(needs, default=(0, 0))


class _Gap(NamedTuple):
    """An instruction that may still ask for wait states, and how far a path has got from it."""

    placed: Placed
    timed: _Timed
    present: int = 0
    stall: int = 0  # the passes that are left of a matrix instruction which lies between
    replaced: int = 0  # its results that no longer stand


def _follow(
    window: _Gap, block: Sequence[Placed], timing: Sequence[_Timed], start: int, found: list[ClosePair]
) -> _Gap | None:
    """Judges the rest of a block, and returns the window if it is still open at the end."""
    earlier, first, present, stall, replaced = window
    for index in range(start, min(len(timing), start + first.reach)):
        second = timing[index]
        if first.armed & second.exposed:
            needed, registers = _needed(first, second, replaced)
            # A matrix instruction also waits out the passes of one that lies between, and TensileLite relies on that.
            if needed > present + (stall if second.passes else 0):
                found.append(ClosePair(earlier, block[index], registers, needed, present))
        present, replaced = present + second.states, replaced | first.armed & second.replaces
        if present >= first.reach:
            return None
        if stall or second.passes:
            stall = max(stall - second.states, second.passes - 1, 0)
    return _Gap(earlier, first, present, stall, replaced)


class _TimedBlock:
    def __init__(self, placed: Sequence[Placed]) -> None:
        self.placed, self.timing = placed, [_timed(each.code, each.context) for each in placed]
        self.shortfalls: list[ClosePair] = []  # of pairs within it
        windows = (
            _follow(_Gap(placed[index], timed), placed, self.timing, index + 1, self.shortfalls)
            for index, timed in enumerate(self.timing)
            if timed.armed
        )
        self.open_windows = [window for window in windows if window]
        flow = footprint_of(placed[-1].code, placed[-1].context).facts.flow
        self.return_address = placed[-1].pc + len(placed[-1].code) if flow in (Flow.CALL, Flow.INDIRECT_CALL) else None
        self.may_return = flow is Flow.JUMP


class _Paths:
    """A translation's. It remembers its work, as the launches of a kernel mostly take the same paths."""

    def __init__(self, blocks: Mapping[int, Sequence[Placed]]) -> None:
        self._block = cache(lambda site: _TimedBlock(blocks[site]))
        self._latest: tuple[set[Edge], list[tuple[Edge, ClosePair]]] = set(), []

    def shortfalls(self, edges: Collection[Edge]) -> list[tuple[Edge, ClosePair]]:
        """Each with an edge into the block of its second instruction. A wave's first edge comes from block 0."""
        if self._latest[0] != set(edges):
            self._latest = set(edges), list(self._along(edges))
        return self._latest[1]

    def _along(self, edges: Collection[Edge]) -> Iterator[tuple[Edge, ClosePair]]:
        successors: dict[int, dict[int, int]] = defaultdict(dict)  # each one's site, with its pc
        ways_in: dict[int, Edge] = {}
        for edge in edges:
            successors[edge[0]][edge[1]] = self._block(edge[1]).placed[0].pc
            ways_in.setdefault(edge[1], edge)
        for origin, way_in in ways_in.items():
            yield from ((way_in, shortfall) for shortfall in self._block(origin).shortfalls)
            for window in self._block(origin).open_windows:
                yield from self._beyond(origin, window, successors)

    def _beyond(
        self, origin: int, opened: _Gap, successors: Mapping[int, Mapping[int, int]]
    ) -> Iterator[tuple[Edge, ClosePair]]:
        """A path that enters a function leaves it for its own caller, not for any that the function has had."""
        soonest: dict[tuple[int, int | None, int], int] = {}  # the fewest wait states with which each has been reached
        paths: list[tuple[int, _Gap, int | None]] = [(origin, opened, None)]
        while paths:
            site, window, caller = paths.pop()
            block, onward = self._block(site), successors[site]
            caller = block.return_address or caller
            if block.may_return and caller in onward.values():
                onward, caller = {each: pc for each, pc in onward.items() if pc == caller}, None
            for successor in onward:
                if window.present < soonest.get(way := (successor, caller, window.replaced), window.timed.reach):
                    soonest[way] = window.present
                    following = self._block(successor)
                    found: list[ClosePair] = []
                    if still_open := _follow(window, following.placed, following.timing, 0, found):
                        paths.append((successor, still_open, caller))
                    yield from (((site, successor), shortfall) for shortfall in found)


_PATHS = WeakKeyDictionary[object, _Paths]()  # by translation


class _LatestBlock(Layout):
    site = Field(U32)


class _KnownEdges(Layout):
    keys = Array(U64, _KNOWN_EDGES)


class WaitStates(Checker):
    """Its hits are no problems, but the ways from block to block that waves took."""

    wave_state, launch_state = _LatestBlock, _KnownEdges

    @staticmethod
    def started(shadow: Shadow) -> None:
        _LatestBlock(shadow.state).site = 0

    @staticmethod
    def entered(shadow: Shadow, site: U32) -> None:
        latest = _LatestBlock(shadow.state)
        key = latest.site.to(U64) << SITE_BITS | site.to(U64)
        place = _KnownEdges(shadow.launch_state).keys + ((site + latest.site * 31) & _KNOWN_EDGES - 1) * 8
        with when(place.load(U64) != key, likely=False):
            place.store(key)
            report(shadow, site=site, other_site=latest.site)
        latest.site = site

    def conclude(self, hazards: Hazards) -> Hazards:
        if not self.target.software_wait_states:
            note = f"Wait states are checked only on CDNA 1 to 4, not on {self.target.name}."
            return replace(hazards, omitted=(note, *hazards.omitted))
        edges = {(hit.other_site, hit.site): hit for hit in self.hits}
        paths = _PATHS.setdefault(self.launch.translation, _Paths(self.watched.blocks))
        found = (self._too_close(edges[edge], shortfall) for edge, shortfall in paths.shortfalls(edges))
        return replace(hazards, findings=(*hazards.findings, *found))

    def _too_close(self, hit: Any, shortfall: ClosePair) -> Finding:
        first, second, shared, needed, present = shortfall
        register = self.register((shared & -shared).bit_length() - 1)
        message = f"`{self.text(second)}` needs {count(needed, 'wait state')} after {self.quoted(first)}"
        message += f", for {register}, and has {present}"
        nops = "; ".join(f"s_nop {min(left, _LONGEST_NOP) - 1}" for left in range(needed - present, 0, -_LONGEST_NOP))
        return self.finding(hit, "wait-states", message, f"put `{nops}` before it", (first, second))

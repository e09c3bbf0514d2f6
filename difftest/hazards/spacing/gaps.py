"""The kinds of gap. Each is a small automaton, which steps over the instructions that follow the first of a pair."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import add, ge, lt
from typing import Any, NamedTuple

from difftest.hazards.queues import wait_for
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import Behaviour, Operation
from difftest.isa.targets import Target
from difftest.wording import count

States = Callable[[Target, Operation, Operation], int]
Counts = tuple[int, ...]

_LONGEST_NOP = 8  # wait states; every target allows this many
_LARGEST_COUNT = 63
_OLDEST = 32  # instructions of any kind; twice the cycles of the longest product


class Deficit(NamedTuple):
    size: int  # of two deficits before one instruction, the cure of the larger does for both
    needed: str
    cure: str
    present: int | None = None


class Gap:
    """Its state is any hashable value, and None once the gap is wide enough."""

    starts_at = 1  # instructions from the first
    replacing = "", ""  # the instructions between, and their registers, after which the first's no longer count
    counters: tuple[str, ...] = ()  # that the cure waits for
    goes_by_behaviour = True  # its states do not depend on which registers an instruction has

    def opened(self, first: Operation) -> Any:
        return ()

    def after(self, state: Any, operation: Operation) -> Any:
        raise NotImplementedError

    def lack(self, state: Any, states: int, first: Operation, second: Operation, target: Target) -> Deficit | None:
        raise NotImplementedError


class Alone(Gap):
    """For a rule that one instruction breaks by itself, as both of the pair."""

    starts_at = 0

    def __init__(self, fault: str, cure: str) -> None:
        self._lack = Deficit(0, fault, cure)

    def after(self, state: Any, operation: Operation) -> None:
        return None

    def lack(self, state: Any, states: int, first: Operation, second: Operation, target: Target) -> Deficit:
        return self._lack


class Nops(Gap):
    """Any instruction is one wait state, and `s_nop N` is N + 1. AMD's own kernels rely on two stalls as well.

    A matrix instruction waits until the one before it has made its passes, and a swap of lanes takes two passes.
    """

    def __init__(self, longest: int, longest_after_matrix: int = 0) -> None:
        self._reaches = longest, longest_after_matrix or longest

    def opened(self, first: Operation) -> Counts:
        """The states present, those gained by stalls, the passes that are left of a product, and the reach."""
        return 0, int("swap" in first.behaviour.classes), max(first.passes - 1, 0), self._reaches[first.passes > 0]

    def after(self, state: Counts, operation: Operation) -> Counts | None:
        present, stalled, busy, reach = state
        behaviour = operation.behaviour
        if behaviour.passes:
            stalled, busy = stalled + busy, behaviour.passes
        elif "swap" in behaviour.classes:
            stalled += 1
        present += behaviour.states
        return (
            (present, stalled, busy and max(busy - behaviour.states, 0), reach) if present + stalled < reach else None
        )

    def lack(self, state: Counts, states: int, first: Operation, second: Operation, target: Target) -> Deficit | None:
        present, stalled, busy, _ = state
        is_behind_another = second.passes and busy > first.passes - 1 - present
        if states <= present + stalled + (busy if is_behind_another else 0):
            return None
        nops = "; ".join(f"s_nop {min(left, _LONGEST_NOP) - 1}" for left in range(states - present, 0, -_LONGEST_NOP))
        return Deficit(states - present, count(states, "wait state"), f"put `{nops}` before it", present)


class Slots(Gap):
    """Only vector ALU instructions count, such as `v_nop`.

    `beside` is how many can run beside the first. A product waits until the first is done, and so counts for as many.
    """

    def __init__(self, beside: Callable[[Operation], int] = lambda first: 0) -> None:
        self._beside = beside

    def opened(self, first: Operation) -> Counts:
        return 0, self._beside(first), 0

    def after(self, state: Counts, operation: Operation) -> Counts | None:
        present, beside, age = state
        present += "valu" in operation.behaviour.classes
        return None if operation.passes or present > beside or age + 1 == _OLDEST else (present, beside, age + 1)

    def lack(self, state: Counts, states: int, first: Operation, second: Operation, target: Target) -> Deficit | None:
        missing = states - state[0]
        cure = f"put {missing} `v_nop` before it"
        return Deficit(missing, count(states, "VALU instruction"), cure, state[0]) if missing > 0 else None


class _Move(NamedTuple):
    """What an instruction does to the state of an `Until`."""

    counts: Counts
    issued: Counts
    waits: Counts
    is_through: bool


class Until(Gap):
    """Any one of the `ends` closes it: so many instructions of each of its classes.

    So does one of the `waits`, each a counter with the class that falls in order on it. A wait for N proves the first
    instruction complete if more than N of that class have been issued, from it on. With no class, N must be 0.
    The cure is the first of the waits, unless another is given. With `through`, the pair is safe unless an instruction
    of that class lies between.
    """

    def __init__(
        self,
        *ends: Mapping[str, int],
        waits: Mapping[str, str] | None = None,
        cure: str = "",
        through: str = "",
        replacing: tuple[str, str] = ("", ""),
    ) -> None:
        self._waits, self._cure, self._through, self.replacing = dict(waits or {}), cure, through, replacing
        self._counted = list(dict.fromkeys(classes for end in ends for classes in end))
        self._ends = [tuple(end.get(classes, 0) for classes in self._counted) for end in ends]
        self._limits = tuple(map(max, zip(*self._ends, strict=True)))
        self.counters = () if cure else tuple(self._waits)[:1]
        self._opened, self._moves, self._after = Memo(self._open), Memo(self._move), lru_cache(1 << 14)(self._step)

    def opened(self, first: Operation) -> Any:
        return self._opened[first.behaviour]

    def after(self, state: Any, operation: Operation) -> Any:
        move = self._moves[operation.behaviour]
        return self._after(state, move) if move else state

    def _open(self, first: Behaviour) -> tuple[Counts, Counts, bool]:
        issued = tuple(int(first.is_in(classes)) for classes in self._waits.values())
        return (0,) * len(self._counted), issued, not self._through

    def _move(self, between: Behaviour) -> _Move | None:
        waits, weight = dict(between.waits), 1 + ("scaled" in between.classes)  # a scaled WMMA is two instructions
        move = _Move(
            tuple(weight * between.is_in(classes) for classes in self._counted),
            tuple(weight * (bool(classes) and between.is_in(classes)) for classes in self._waits.values()),
            tuple(waits.get(counter, _LARGEST_COUNT) for counter in self._waits),
            bool(self._through) and between.is_in(self._through),
        )
        return move if any((*move.counts, *move.issued, move.is_through)) or waits.keys() & self._waits else None

    def _step(self, state: tuple[Counts, Counts, bool], move: _Move) -> tuple[Counts, Counts, bool] | None:
        counts, issued, is_through = state
        counts = tuple(map(min, map(add, counts, move.counts), self._limits))
        if any(map(lt, move.waits, issued)) or any(all(map(ge, counts, end)) for end in self._ends):
            return None
        return (
            counts,
            tuple(min(own, _LARGEST_COUNT) for own in map(add, issued, move.issued)),
            is_through or move.is_through,
        )

    def lack(self, state: Any, states: int, first: Operation, second: Operation, target: Target) -> Deficit | None:
        _, issued, is_through = state
        if not is_through:
            return None
        if self._cure:
            return Deficit(0, f"`{self._cure}`", f"put `{self._cure}` before it")
        wait = wait_for(self.counters[0], issued[0] - 1, target)
        return Deficit(-issued[0], f"`{wait}`", f"put `{wait}` before it")

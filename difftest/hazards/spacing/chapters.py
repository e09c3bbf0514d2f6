"""The rules that share a gap and a condition, arranged so that an instruction is looked at only once for all."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import REGISTER_SETS, Behaviour, Operation
from difftest.hazards.spacing.rule import Part, Rule
from difftest.isa.targets import Target


def _sets_among(parts: Sequence[Part]) -> Callable[[Behaviour], frozenset[str]]:
    """The names of the sets of registers through which an instruction can be one of these."""
    return cache(lambda behaviour: frozenset(name for classes, name in parts if behaviour.is_in(classes)))


class Stage:
    """A state of a gap. Equal ones are the same object, which knows where it has led before."""

    __slots__ = "onward", "state"

    def __init__(self, state: Any) -> None:
        self.state, self.onward = state, dict[Behaviour, Stage]()


CLOSED = Stage(None)


class Chapter:
    def __init__(self, number: int, rules: Sequence[Rule], condition: int | None, target: Target) -> None:
        """It and its condition go by their numbers in the rulebook."""
        self.number, self.bit, self.condition = number, 1 << number, condition
        self.gap, self._target, seconds = rules[0].gap, target, [rule.second for rule in rules]
        replacing = [self.gap.replacing] * any(self.gap.replacing)
        self.firsts, self.seconds = _sets_among([rule.first for rule in rules]), _sets_among(seconds)
        self.watched, self._replacing = _sets_among(seconds + replacing), _sets_among(replacing)
        self.stages, self.start = Memo[Any, Stage](Stage), Stage(None)
        self.stages[None] = CLOSED
        self._between = cache(
            lambda first, second: [
                rule for rule in rules if first.is_in(rule.first[0]) and second.is_in(rule.second[0])
            ]
        )
        self._binding = lru_cache(maxsize=1 << 14)(self._strictest)

    def step(self, stage: Stage, operation: Operation) -> Stage:
        """Where it is not `onward` yet. The step from `start` is over the first of a pair."""
        state = self.gap.opened(operation) if stage is self.start else self.gap.after(stage.state, operation)
        if self.gap.goes_by_behaviour:
            stage.onward[operation.behaviour] = self.stages[state]
        return self.stages[state]

    def replaced(self, operation: Operation) -> int:
        found = 0
        for name in self._replacing(operation.behaviour):
            found |= REGISTER_SETS[name](operation)
        return found

    def broken(
        self, first: Operation, second: Operation, registers: int, state: Any
    ) -> tuple[int, Rule, Deficit] | None:
        """The registers that a pair shares, the rule that it breaks if the gap is in this state, and what it lacks."""
        if not (binding := self._binding(first, second, registers)):
            return None
        states, shared, rule = binding
        lack = self.gap.lack(state, states, first, second, self._target)
        return (shared, rule, lack) if lack and self._shares_a_half(rule, first, second, shared) else None

    def _strictest(self, first: Operation, second: Operation, registers: int) -> tuple[int, int, Rule] | None:
        """The rule that asks the most of a pair: its wait states, and the registers that it is about."""
        worst = None
        for rule in self._between(first.behaviour, second.behaviour):
            if shared := _shared(rule, first, second) & registers:
                states = rule.states if isinstance(rule.states, int) else rule.states(self._target, first, second)
                worst = (states, shared, rule) if not worst or states > worst[0] else worst
        return worst

    def _shares_a_half(self, rule: Rule, first: Operation, second: Operation, registers: int) -> bool:
        """Where each half of a VGPR is a register, two instructions may have only its number in common."""
        halves = ([Operation.of(each.code, each.context, half) for each in (first, second)] for half in (0, 1))
        return not self._target.true16 or any(_shared(rule, *pair) & registers for pair in halves)


def _shared(rule: Rule, first: Operation, second: Operation) -> int:
    return REGISTER_SETS[rule.first[1]](first) & REGISTER_SETS[rule.second[1]](second)

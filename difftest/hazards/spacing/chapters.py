"""The rules that share a gap and a condition, arranged so that an instruction is looked at only once for all."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from difftest.hazards.footprint import in_half
from difftest.hazards.spacing.gaps import Deficit
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import REGISTER_SETS, Behaviour, Operation
from difftest.hazards.spacing.rule import Condition, Part, Rule
from difftest.isa.targets import Target


class _PairEnd:
    """The registers through which each instruction can be on one side of a pair."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.sets = Memo[Behaviour, list[Callable[[Operation], int]]](
            lambda behaviour: [REGISTER_SETS[name] for name in {name for own, name in parts if behaviour.is_in(own)}]
        )
        self.of = Memo(self._registers)

    def _registers(self, operation: Operation) -> int:
        found = 0
        for registers in self.sets[operation.behaviour]:
            found |= registers(operation)
        return found


class Changes:
    """What each instruction does to a condition."""

    def __init__(self, condition: Condition) -> None:
        self.initial, self.of = condition.initial, Memo(condition.change)


class Chapter:
    def __init__(self, bit: int, rules: Sequence[Rule], changes: Changes | None, target: Target) -> None:
        """`bit` stands for it in a set of chapters."""
        self.bit, self.gap, self.changes, self._target = bit, rules[0].gap, changes, target
        replacing = [self.gap.replacing] * any(self.gap.replacing)
        self.firsts, self.seconds = _PairEnd([rule.first for rule in rules]), _PairEnd([rule.second for rule in rules])
        self.replaced, self.watched = _PairEnd(replacing), _PairEnd([rule.second for rule in rules] + replacing)
        self._between = cache(
            lambda first, second: [
                rule for rule in rules if first.is_in(rule.first[0]) and second.is_in(rule.second[0])
            ]
        )
        self._binding = lru_cache(maxsize=1 << 14)(self._strictest)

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
        target = self._target
        halves = (
            [Operation(in_half(each.footprint, half, target), target, {}) for each in (first, second)]
            for half in (0, 1)
        )
        return not target.true16 or any(_shared(rule, *pair) & registers for pair in halves)


def _shared(rule: Rule, first: Operation, second: Operation) -> int:
    return REGISTER_SETS[rule.first[1]](first) & REGISTER_SETS[rule.second[1]](second)

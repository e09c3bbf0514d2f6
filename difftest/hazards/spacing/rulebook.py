"""The rules that hold for a kernel, arranged so that an instruction is looked at only once for each gap."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, Self

from difftest.codeobject.kernel import Kernel
from difftest.hazards.footprint import footprint_of, in_half
from difftest.hazards.spacing import cdna5, gcn, mfma, rdna, replay, scheduling
from difftest.hazards.spacing.gaps import Gap
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import REGISTER_SETS, Behaviour, Operation
from difftest.hazards.spacing.rule import Condition, Part, Rule
from difftest.isa.targets import Target
from difftest.machine.lowering import Context


class _Applicability(NamedTuple):
    """What decides which rules hold."""

    target: Target
    lanes: int
    xnack: bool
    is_tensile: bool

    @classmethod
    def of(cls, kernel: Kernel) -> Self:
        code = kernel.code_object
        return cls(code.target, kernel.wave_size, code.xnack is not False, "Cijk_" in kernel.name)


def _rules_of(applicability: _Applicability) -> list[Rule]:
    target, lanes, xnack, _ = applicability
    families = (
        (gcn.COMMON, target.software_wait_states),
        (gcn.STALE_VCCZ, target.stale_vccz),
        (gcn.FORWARDING, target.forwarding_hazards),
        (mfma.IN_ANY_REGISTERS, target.unified_registers),
        (mfma.IN_AGPRS, target.accumulators and not target.unified_registers),
        (mfma.ACROSS_F64 + gcn.LAST_VGPR_SHIFT, target.cdna2_bugs),
        (rdna.RDNA1, target.rdna1_bugs),
        (rdna.BRANCH_OFFSET, target.branch_offset_bug),
        (rdna.WIDE_MULTIPLY_ADD, target.wide_multiply_add_bug),
        (rdna.DENORMAL_MODE, target.denormal_mode_bug),
        (rdna.SINCE_RDNA3, target.wmma_layout is not None),
        (rdna.DEALLOCATION, target.deallocation_bug),
        (rdna.TRANSCENDENTAL_USE, target.transcendental_use_bug),
        (rdna.WAVE64, target.wave64_bugs and lanes == 64),
        (rdna.SGPR_READS, target.sgpr_read_bug),
        (rdna.BARRIER_RESULT, target.split_barriers),
        (scheduling.MODE_2, target.scheduling_modes),
        (cdna5.COEXECUTION + cdna5.BUGS, target.coexecution),
        (replay.SCALAR_CLAUSES, xnack and not target.replay_counter),
        (replay.VECTOR_CLAUSES, xnack and target.software_wait_states),
        (replay.SINGLE_GROUP, xnack and target.replay_counter),
        (replay.MULTI_GROUP, target.replay_counter),  # newer code objects cannot turn XNACK off, and do not name it
    )
    return [rule for family, holds in families if holds for rule in family]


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


class Chapter:
    """The rules that share a gap and a condition."""

    def __init__(self, rules: Sequence[Rule], target: Target) -> None:
        self.gap, self.condition, self._target = rules[0].gap, rules[0].condition, target
        replacing = [self.gap.replacing] * any(self.gap.replacing)
        self.firsts, self.seconds = _PairEnd([rule.first for rule in rules]), _PairEnd([rule.second for rule in rules])
        self.replaced, self.watched = _PairEnd(replacing), _PairEnd([rule.second for rule in rules] + replacing)
        self._between = cache(
            lambda first, second: [
                rule for rule in rules if first.is_in(rule.first[0]) and second.is_in(rule.second[0])
            ]
        )
        self.binding = lru_cache(maxsize=1 << 14)(self._binding)

    def _binding(self, first: Operation, second: Operation, registers: int) -> tuple[int, int, Rule] | None:
        """The rule that asks the most of a pair: its wait states, and the registers that it is about."""
        worst = None
        for rule in self._between(first.behaviour, second.behaviour):
            if shared := _shared(rule, first, second) & registers:
                states = rule.states if isinstance(rule.states, int) else rule.states(self._target, first, second)
                worst = (states, shared, rule) if not worst or states > worst[0] else worst
        return worst

    def shares_a_half(self, rule: Rule, first: Operation, second: Operation, registers: int) -> bool:
        """Where each half of a VGPR is a register, two instructions may have only its number in common."""
        target = self._target
        halves = (
            [Operation(in_half(each.footprint, half, target), target, {}) for each in (first, second)]
            for half in (0, 1)
        )
        return not target.true16 or any(_shared(rule, *pair) & registers for pair in halves)


def _shared(rule: Rule, first: Operation, second: Operation) -> int:
    return REGISTER_SETS[rule.first[1]](first) & REGISTER_SETS[rule.second[1]](second)


class Rulebook:
    def __init__(self, applicability: _Applicability) -> None:
        self.target, self.size, self._behaviours = applicability.target, 0, dict[object, Behaviour]()
        chapters = defaultdict[tuple[Gap, Condition | None], list[Rule]](list)
        self.waived = set[str]()  # the sources of the rules that are left out
        for rule in _rules_of(applicability):
            if applicability.is_tensile and rule.source in rdna.IGNORED_BY_TENSILE:
                self.waived.add(rule.source)
            else:
                chapters[rule.gap, rule.condition].append(rule)
        self.chapters = [Chapter(rules, self.target) for rules in chapters.values()]
        self.changes = {condition: Memo(condition.change) for _, condition in chapters if condition}
        self.operations = Memo[Context, Memo[bytes, Operation]](
            lambda context: Memo(lambda code: self._operation(code, context))
        )

    def _operation(self, code: bytes, context: Context) -> Operation:
        self.size += 1
        return Operation(footprint_of(code, context), self.target, self._behaviours)


_MOST_REMEMBERED = 1 << 16
_RULEBOOKS: dict[_Applicability, Rulebook] = {}


def rulebook_of(kernel: Kernel) -> Rulebook:
    """It remembers instructions, as the kernels of a library share most of theirs."""
    applicability = _Applicability.of(kernel)
    if applicability not in _RULEBOOKS or _RULEBOOKS[applicability].size > _MOST_REMEMBERED:
        _RULEBOOKS[applicability] = Rulebook(applicability)
    return _RULEBOOKS[applicability]

"""The rules that hold for a kernel, and all that has been judged by them."""

from collections import defaultdict
from collections.abc import Hashable
from functools import reduce
from itertools import groupby
from operator import attrgetter, or_
from typing import NamedTuple, Self

from difftest.codeobject.kernel import Kernel
from difftest.hazards.footprint import footprint_of
from difftest.hazards.spacing import cdna5, gcn, mfma, rdna, replay, scheduling
from difftest.hazards.spacing.blocks import JudgedBlock
from difftest.hazards.spacing.chapters import Changes, Chapter
from difftest.hazards.spacing.gaps import Gap
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import Behaviour, Operation
from difftest.hazards.spacing.rule import Condition, Rule
from difftest.isa.targets import Target
from difftest.machine.instrumentation import PlacedBlock
from difftest.machine.lowering import Context

_MOST_OPERATIONS, _MOST_IN_BLOCKS = 1 << 16, 1 << 18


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
        changes = {condition: Changes(condition) for _, condition in chapters if condition}
        self.chapters = [
            Chapter(1 << number, rules, condition and changes[condition], self.target)
            for number, ((_, condition), rules) in enumerate(chapters.items())
        ]
        self._operations = Memo[Context, Memo[bytes, Operation]](
            lambda context: Memo(lambda code: self._operation(code, context))
        )
        self._opens = Memo[Behaviour, int](lambda own: sum(each.bit for each in self.chapters if each.firsts.sets[own]))
        self._closes = Memo[Behaviour, int](
            lambda own: sum(each.bit for each in self.chapters if each.seconds.sets[own])
        )
        self._blocks, self._in_blocks = dict[Hashable, JudgedBlock](), 0

    def judged(self, block: PlacedBlock) -> JudgedBlock:
        if not (found := self._blocks.get(key := block.key)):
            if self._in_blocks > _MOST_IN_BLOCKS:
                self._blocks, self._in_blocks = {}, 0
            found = self._blocks[key] = self._judged(block)
            self._in_blocks += len(found.operations)
        return found

    def _judged(self, block: PlacedBlock) -> JudgedBlock:
        operations = [
            known[each.code]
            for context, run in groupby(block, attrgetter("context"))
            for known in [self._operations[context]]
            for each in run
        ]
        behaviours = {operation.behaviour for operation in operations}
        opens, closes = (reduce(or_, map(each.__getitem__, behaviours)) for each in (self._opens, self._closes))
        return JudgedBlock(operations, opens, closes)

    def _operation(self, code: bytes, context: Context) -> Operation:
        self.size += 1
        return Operation(footprint_of(code, context), self.target, self._behaviours)


_RULEBOOKS: dict[_Applicability, Rulebook] = {}


def rulebook_of(kernel: Kernel) -> Rulebook:
    """It remembers instructions, as the kernels of a library share most of theirs."""
    applicability = _Applicability.of(kernel)
    if applicability not in _RULEBOOKS or _RULEBOOKS[applicability].size > _MOST_OPERATIONS:
        _RULEBOOKS[applicability] = Rulebook(applicability)
    return _RULEBOOKS[applicability]

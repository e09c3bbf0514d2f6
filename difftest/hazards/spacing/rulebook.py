"""The rules that hold for a kernel, and all that has been judged by them."""

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, Self

from difftest.codeobject.kernel import Kernel
from difftest.hazards.spacing import cdna5, gcn, mfma, rdna, replay, scheduling
from difftest.hazards.spacing.blocks import JudgedBlock
from difftest.hazards.spacing.chapters import Chapter
from difftest.hazards.spacing.gaps import Gap
from difftest.hazards.spacing.memo import Memo
from difftest.hazards.spacing.operation import REGISTER_SETS, Behaviour, Operation
from difftest.hazards.spacing.rule import Condition, Rule
from difftest.isa.targets import Target
from difftest.machine.instrumentation import PlacedBlock
from difftest.machine.lowering import Context
from difftest.machine.memories import remembered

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


class _RegisterPlan(NamedTuple):
    """For the instructions of one behaviour. Chapters mostly ask for the same few sets of their registers."""

    unions: list[list[Callable[[Operation], int]]]
    firsts: Callable[[Sequence[int]], tuple[int, ...]]  # each picks a union for every chapter
    watched: Callable[[Sequence[int]], tuple[int, ...]]
    opens: int  # the bits of the chapters in which it can be the first of a pair
    closes: int  # and the second


class Rulebook:
    def __init__(self, applicability: _Applicability) -> None:
        self.target = applicability.target
        chapters = defaultdict[tuple[Gap, Condition | None], list[Rule]](list)
        self.waived = set[str]()  # the sources of the rules that are left out
        for rule in _rules_of(applicability):
            if applicability.is_tensile and rule.source in rdna.IGNORED_BY_TENSILE:
                self.waived.add(rule.source)
            else:
                chapters[rule.gap, rule.condition].append(rule)
        self.conditions = list(dict.fromkeys(condition for _, condition in chapters if condition))
        self.chapters = [
            Chapter(number, rules, condition and self.conditions.index(condition), self.target)
            for number, ((_, condition), rules) in enumerate(chapters.items())
        ]
        self._operations = Memo[Context, Memo[bytes, Operation]](
            lambda context: Memo(partial(self._operation, context))
        )
        self._plans, self._effects = Memo(self._plan), dict[object, tuple[tuple[int, int], ...]]()
        self._blocks, self._in_blocks = dict[Hashable, JudgedBlock](), 0

    @property
    def is_full(self) -> bool:
        stages = sum([len(chapter.stages) for chapter in self.chapters])
        return stages + sum(map(len, self._operations.values())) > _MOST_OPERATIONS

    def judged(self, block: PlacedBlock) -> JudgedBlock:
        if not (found := self._blocks.get(key := block.key)):
            if self._in_blocks > _MOST_IN_BLOCKS:
                self._blocks, self._in_blocks = {}, 0
            found = self._blocks[key] = self._judged(block)
            self._in_blocks += len(found.operations)
        return found

    def _judged(self, block: PlacedBlock) -> JudgedBlock:
        operations, codes, opens, closes = list[Operation](), iter(block.codes()), 0, 0
        for context, count in block.contexts:
            operations += map(self._operations[context].__getitem__, islice(codes, count))
        for behaviour in {operation.behaviour for operation in operations}:
            plan = self._plans[behaviour]
            opens, closes = opens | plan.opens, closes | plan.closes
        return JudgedBlock(operations, opens, closes, len(self.conditions))

    def _plan(self, behaviour: Behaviour) -> _RegisterPlan:
        firsts = [chapter.firsts(behaviour) for chapter in self.chapters]
        watched = [chapter.watched(behaviour) for chapter in self.chapters]
        unions = [*{frozenset[str](), *firsts, *watched}]
        nothing = [unions.index(frozenset())] * 2  # with fewer indices, `itemgetter` gives no tuple
        return _RegisterPlan(
            [[REGISTER_SETS[name] for name in names] for names in unions],
            itemgetter(*map(unions.index, firsts), *nothing),
            itemgetter(*map(unions.index, watched), *nothing),
            sum(chapter.bit for chapter in self.chapters if chapter.firsts(behaviour)),
            sum(chapter.bit for chapter in self.chapters if chapter.seconds(behaviour)),
        )

    def _operation(self, context: Context, code: bytes) -> Operation:
        operation = Operation.of(code, context)
        plan, unions = self._plans[operation.behaviour], []
        for sets in plan.unions:
            union = 0
            for registers in sets:
                union |= registers(operation)
            unions.append(union)
        operation.firsts, operation.watched = plan.firsts(unions), plan.watched(unions)
        effects = tuple([condition.change(operation) for condition in self.conditions])
        operation.effects = self._effects.setdefault(effects, effects) if any(map(any, effects)) else ()
        return operation


_rulebooks = remembered(dict[_Applicability, Rulebook])


def rulebook_of(kernel: Kernel) -> Rulebook:
    """It remembers instructions, as the kernels of a library share most of theirs."""
    books, applicability = _rulebooks(), _Applicability.of(kernel)
    if applicability not in books:
        books[applicability] = Rulebook(applicability)
    elif books[applicability].is_full:
        books[applicability] = Rulebook(applicability)
        gc.collect()  # as in `forget`
    return books[applicability]

"""What becomes of a loaded value, which is all that tells many an atomic load from a plain one in machine code."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from difftest.codeobject.kernel import CodeObject
from difftest.hazards import caches
from difftest.hazards.footprint import MEMORY_FAMILIES, REGISTERS, Footprint, footprint_of, registers
from difftest.hazards.native.shadow import Trait
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import branch_target
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import Context
from difftest.semantics.facts import Action, Flow, Implicit, Lanes, Pipe
from difftest.state.records import FIRST_VECTOR_ID

_MOST_STEPS = 400
_PATIENCE_IN_REGISTERS, _PATIENCE_IN_SPILLS = 24, 120  # instructions that may pass without a use
_FENCES = Action.INVALIDATE, Action.WRITE_BACK
_RETURNED = registers(FIRST_VECTOR_ID, 2)


class _Node(NamedTuple):
    """An instruction. A spill is a register past the last."""

    footprint: Footprint
    successors: tuple[int, ...]
    spill: int
    taken: int  # the registers whose value it uses, or hands to a caller
    sources: int  # those from which a value moves into `results`
    results: int
    cleared: int  # those that lose their value otherwise
    expected: int  # see `expected`
    tested: int  # those that it compares as integers, or that a caller may


class Uses:
    """Follows a value along every path, through integer arithmetic and spills."""

    def __init__(self, code: CodeObject) -> None:
        self._code, self._spills = code, dict[object, int]()
        self._waits: dict[int, int] = {}
        self._step = lru_cache(maxsize=None)(self._decode)

    def of(self, load: Placed) -> Trait:
        context, tested, guessed = _without_mode(load.context), 0, 0
        for node, holders in self._readers(load, context):
            tested, guessed = tested | holders & node.tested, guessed | holders & node.expected
        found = Trait(Trait.IS_GUESS * bool(guessed))
        return found | Trait.IS_TESTED | self._waiting(load.pc, context, may_be_peeled=True) if tested else found

    def is_awaited_at_once(self, access: Placed) -> bool:
        step = self._step(access.pc + len(access.code), _without_mode(access.context))
        return bool(step and step.footprint.facts.action is Action.WAIT)

    def of_store(self, store: Placed) -> Trait:
        context, pcs = _without_mode(store.context), [store.pc + len(store.code)]
        for pc in pcs:
            if len(pcs) > _PATIENCE_IN_REGISTERS or not (step := self._step(pc, context)):
                continue
            if caches.publishes(step.footprint, self._code.target):
                return Trait.IS_FENCED
            if step.footprint.instruction.family not in MEMORY_FAMILIES or step.footprint.facts.action in _FENCES:
                pcs += [each for each in step.successors if each not in pcs]
        return Trait(0)

    def _waiting(self, start: int, context: Context, may_be_peeled: bool) -> Trait:
        """Whether the wave may sleep after a load, or repeat it, before it does anything else with memory.

        If it invalidates the cache before each repeat, the load sees other workgroups' stores as a coherent one would.
        """
        first = self._step(start, context)
        assert first
        own, found = first.footprint, Trait(0)
        paths = [(first.successors[0], not own.reads & own.writes, caches.Cache(0))]
        for pc, has_address, cleared in paths:
            if len(paths) > _MOST_STEPS or not (step := self._step(pc, context)):
                continue
            footprint, facts = step.footprint, step.footprint.facts
            renewal = Trait.IS_REFRESHED * (caches.Cache.NEAR in cleared)
            is_fresh = caches.refreshes(cleared, own, self._code.target)
            if facts.action is Action.SLEEP:
                found |= Trait.IS_AWAITED
            if pc == start and has_address:
                found |= Trait.IS_AWAITED | renewal | (Trait.COHERENT | Trait.ACQUIRES) * is_fresh
            elif may_be_peeled and footprint.instruction.name == own.instruction.name:
                repeated = self._waiting(pc, context, may_be_peeled=False)
                found |= repeated if is_fresh else repeated & (Trait.IS_AWAITED | renewal)
            is_access = footprint.instruction.family in MEMORY_FAMILIES and not step.spill
            is_argument = facts.pipe is Pipe.SMEM and facts.action is Action.LOAD and facts.space == "global"
            if not facts.is_barrier and (not is_access or is_argument or facts.action in _FENCES):
                # Of a branch on EXEC, only the way that an active lane goes.
                is_on_exec = facts.flow is Flow.CONDITIONAL and Implicit.EXEC in facts.reads
                successors = step.successors[facts.branches_if :][:1] if is_on_exec else step.successors
                invalidated = caches.invalidated(footprint, self._code.target)
                state = has_address and not footprint.writes & own.reads, cleared | invalidated
                paths += [(each, *state) for each in successors if (each, *state) not in paths]
        return found

    def _readers(self, load: Placed, context: Context) -> Iterator[tuple[_Node, int]]:
        """Each instruction that may read the value, with the registers that then hold it."""
        following, loaded = load.pc + len(load.code), footprint_of(load.code, context).writes
        paths = [(self._next_wait(following, context), loaded, 0), (following, loaded, 0)]
        seen: dict[int, int] = {}
        for pc, holders, idle in paths:
            known = seen.get(pc, 0)
            if len(paths) > _MOST_STEPS or not holders & ~known or not (step := self._step(pc, context)):
                continue
            seen[pc] = known | holders
            if is_read := step.taken & holders:
                yield step, holders
            after = holders | step.results if step.sources & holders else holders & ~step.cleared
            idle = 0 if is_read or step.expected else idle + 1  # compare-and-swaps come in batches
            if idle <= (_PATIENCE_IN_SPILLS if after >> REGISTERS else _PATIENCE_IN_REGISTERS):
                for successor in step.successors:
                    paths.append((successor, after, idle))

    def _next_wait(self, start: int, context: Context) -> int:
        """Or the next branch. A value cannot be used before that, however many other loads come first."""
        pcs = [start]
        while pcs[-1] not in self._waits and (step := self._step(pcs[-1], context)):
            if step.footprint.facts.action is Action.WAIT or step.footprint.facts.is_transfer:
                break
            pcs += step.successors
        self._waits |= dict.fromkeys(pcs, self._waits.get(pcs[-1], pcs[-1]))
        return self._waits[start]

    def _node(self, footprint: Footprint, successors: tuple[int, ...]) -> _Node:
        facts, sources, results, spill = footprint.facts, footprint.reads, footprint.writes, 0
        if footprint.instruction.family in MEMORY_FAMILIES:
            spill = self._spill(footprint)
            sources, results = (spill, results) if results else (footprint.roles.get("data0", 0), spill)
        elif facts.obeys_float_mode:
            sources = 0
        keeps = facts.lanes is Lanes.WRITE_ONE or (facts.space == "flat" and facts.action is Action.STORE)
        returned = _RETURNED * (facts.flow is Flow.JUMP)
        tested = sources if facts.action is Action.COMPARE else returned
        moves = sources, results, results * (not keeps)
        return _Node(footprint, successors, spill, footprint.reads | returned, *moves, expected(footprint), tested)

    def _spill(self, footprint: Footprint) -> int:
        """Unoptimised HIP reaches its variables through flat pointers, which all count as one."""
        instruction, facts, place = footprint.instruction, footprint.facts, None
        if facts.space in ("scratch", "buffer") and not facts.is_scalar:
            bases = (named for role, named in footprint.roles.items() if role not in ("vdst", "data0"))
            place = reduce(or_, bases, 0), instruction.modifiers.get("offset", 0)
        elif facts.space != "flat":
            return 0
        return self._spills.setdefault(place, 1 << REGISTERS + len(self._spills))

    def _decode(self, pc: int, context: Context) -> _Node | None:
        text, offset = self._code.text, pc - self._code.text_address
        with suppress(UndecodableError):
            instruction = decode(text, offset, self._code.target, context.configuration.lanes)
            footprint = footprint_of(bytes(text[offset:][: instruction.size]), context)
            flow, to = footprint.facts.flow, branch_target(instruction, self._code.target, pc)
            successors = [pc + instruction.size] * (flow not in (Flow.END, Flow.BRANCH, Flow.LONG_BRANCH, Flow.JUMP))
            return self._node(footprint, tuple(successors if to is None or flow is Flow.CALL else [*successors, to]))
        return None


@lru_cache(maxsize=1024)
def _without_mode(context: Context) -> Context:
    """So banks of registers are not told apart."""
    return replace(context, mode=0)


def expected(footprint: Footprint) -> int:
    """The registers that a compare-and-swap compares memory with."""
    update, roles = footprint.facts.update.removeprefix("float "), footprint.roles
    if update == "cmpswap":
        return roles.get("data1") or roles["data0"] & roles["data0"] << roles["data0"].bit_count() // 2
    return roles["data0"] if update == "cmpst" else 0

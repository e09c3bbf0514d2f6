"""What becomes of a loaded value, which is all that tells many an atomic load from a plain one in machine code."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import or_

import msgspec
from msgspec.structs import replace

from difftest.codeobject.kernel import CodeObject
from difftest.hazards import caches
from difftest.hazards.footprint import MEMORY_FAMILIES, REGISTERS, Footprint, footprint_of, registers
from difftest.hazards.native.shadow import Trait
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import branch_target
from difftest.isa.targets import Target
from difftest.machine.instrumentation import Placed
from difftest.machine.lowering import Context
from difftest.semantics.facts import Action, Flow, Implicit, Lanes, Pipe
from difftest.state.records import FIRST_VECTOR_ID

_MOST_STEPS, _MOST_REMEMBERED = 400, 1 << 16
_LONGEST = 16  # bytes of an instruction
_SOME_PC = 1 << 40
_PATIENCE_IN_REGISTERS, _PATIENCE_IN_SPILLS = 24, 120  # instructions that may pass without a use
_FENCES = Action.INVALIDATE, Action.WRITE_BACK
_RETURNED = registers(FIRST_VECTOR_ID, 2)


class _Node(msgspec.Struct, gc=False):
    """An instruction, wherever it lies. A spill is a register past the last."""

    footprint: Footprint
    onward: tuple[int, ...]  # the distance to each instruction that may follow it
    spill: int
    taken: int  # the registers whose value it uses, or hands to a caller
    sources: int  # those from which a value moves into `results`
    results: int
    kept: int  # those that do not lose their value otherwise
    expected: int  # see `expected`
    tested: int  # those that it compares as integers, or that a caller may


class _Nodes(dict[int, _Node | None]):
    """Of a code object, by pc."""

    def __init__(self, code: CodeObject, context: Context) -> None:
        self._text, self._start, self.context = code.text, code.text_address, context
        self._known, self._spills = _known_nodes(context), dict[object, int]()

    def __missing__(self, pc: int) -> _Node | None:
        code = self._text[pc - self._start : pc - self._start + _LONGEST].tobytes() if pc >= self._start else b""
        node = self._known.get(code[:8]) or self._known.get(code[:4]) or self._decoded(code)
        if node and node.footprint.instruction.family in MEMORY_FAMILIES:
            node = self._with_spill(node)
        self[pc] = node
        return node

    def _decoded(self, code: bytes) -> _Node | None:
        configuration = self.context.configuration
        try:
            size = decode(code, 0, configuration.target, configuration.lanes).size
        except UndecodableError:
            return None
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        return self._known.setdefault(code[:size], _node(footprint_of(code[:size], self.context), configuration.target))

    def _with_spill(self, node: _Node) -> _Node:
        """Unoptimised HIP reaches its variables through flat pointers, which all count as one."""
        footprint, facts, place = node.footprint, node.footprint.facts, None
        if facts.space in ("scratch", "buffer") and not facts.is_scalar:
            bases = (named for role, named in footprint.roles.items() if role not in ("vdst", "data0"))
            place = reduce(or_, bases, 0), footprint.instruction.modifiers.get("offset", 0)
        elif facts.space != "flat":
            return node
        spill = self._spills.setdefault(place, 1 << REGISTERS + len(self._spills))
        if footprint.writes:
            return replace(node, spill=spill, sources=spill)
        keeps = facts.space == "flat" and facts.action is Action.STORE
        return replace(node, spill=spill, results=spill, kept=-1 if keeps else ~spill)


@lru_cache(maxsize=64)
def _known_nodes(context: Context) -> dict[bytes, _Node]:
    """Kernels of a library share most of their instructions."""
    return {}


def _node(footprint: Footprint, target: Target) -> _Node:
    facts, sources, results = footprint.facts, footprint.reads, footprint.writes
    if footprint.instruction.family in MEMORY_FAMILIES:
        sources = 0 if results else footprint.roles.get("data0", 0)
    elif facts.obeys_float_mode:
        sources = 0
    returned = _RETURNED * (facts.flow is Flow.JUMP)
    tested = sources if facts.action is Action.COMPARE else returned
    kept = -1 if facts.lanes is Lanes.WRITE_ONE else ~results
    onward = [footprint.instruction.size] * (facts.flow not in (Flow.END, Flow.BRANCH, Flow.LONG_BRANCH, Flow.JUMP))
    if facts.flow is not Flow.CALL and (to := branch_target(footprint.instruction, target, _SOME_PC)) is not None:
        onward.append(to - _SOME_PC)
    taken = footprint.reads | returned
    return _Node(footprint, tuple(onward), 0, taken, sources, results, kept, expected(footprint), tested)


class Uses:
    """Follows a value along every path, through integer arithmetic and spills."""

    def __init__(self, code: CodeObject) -> None:
        self._code, self._nodes = code, dict[Context, _Nodes]()
        self._waits: dict[int, int] = {}

    def extent(self) -> list[int]:
        """The first and last pcs of what it has read."""
        return [pc for nodes in self._nodes.values() if nodes for pc in (min(nodes), max(nodes) + _LONGEST)]

    def _nodes_for(self, placed: Placed) -> _Nodes:
        if (context := _without_mode(placed.context)) not in self._nodes:
            self._nodes[context] = _Nodes(self._code, context)
        return self._nodes[context]

    def of(self, load: Placed) -> Trait:
        nodes, tested, guessed = self._nodes_for(load), 0, 0
        for node, holders in self._readers(load, nodes):
            tested, guessed = tested | holders & node.tested, guessed | holders & node.expected
        found = Trait(Trait.IS_GUESS * bool(guessed))
        return found | Trait.IS_TESTED | self._waiting(load.pc, nodes, may_be_peeled=True) if tested else found

    def is_awaited_at_once(self, access: Placed) -> bool:
        step = self._nodes_for(access)[access.pc + len(access.code)]
        return bool(step and step.footprint.facts.action is Action.WAIT)

    def of_store(self, store: Placed) -> Trait:
        nodes, pcs = self._nodes_for(store), [store.pc + len(store.code)]
        for pc in pcs:
            if len(pcs) > _PATIENCE_IN_REGISTERS or not (step := nodes[pc]):
                continue
            if caches.publishes(step.footprint, self._code.target):
                return Trait.IS_FENCED
            if step.footprint.instruction.family not in MEMORY_FAMILIES or step.footprint.facts.action in _FENCES:
                pcs += [pc + each for each in step.onward if pc + each not in pcs]
        return Trait(0)

    def _waiting(self, start: int, nodes: _Nodes, may_be_peeled: bool) -> Trait:
        """Whether the wave may sleep after a load, or repeat it, before it does anything else with memory.

        If it invalidates the cache before each repeat, the load sees other workgroups' stores as a coherent one would.
        """
        first = nodes[start]
        assert first
        own, found = first.footprint, Trait(0)
        paths = [(start + first.onward[0], not own.reads & own.writes, caches.Cache(0))]
        for pc, has_address, cleared in paths:
            if len(paths) > _MOST_STEPS or not (step := nodes[pc]):
                continue
            footprint, facts = step.footprint, step.footprint.facts
            renewal = Trait.IS_REFRESHED * (caches.Cache.NEAR in cleared)
            is_fresh = caches.refreshes(cleared, own, self._code.target)
            if facts.action is Action.SLEEP:
                found |= Trait.IS_AWAITED
            if pc == start and has_address:
                found |= Trait.IS_AWAITED | renewal | (Trait.COHERENT | Trait.ACQUIRES) * is_fresh
            elif may_be_peeled and footprint.instruction.name == own.instruction.name:
                repeated = self._waiting(pc, nodes, may_be_peeled=False)
                found |= repeated if is_fresh else repeated & (Trait.IS_AWAITED | renewal)
            is_access = footprint.instruction.family in MEMORY_FAMILIES and not step.spill
            is_argument = facts.pipe is Pipe.SMEM and facts.action is Action.LOAD and facts.space == "global"
            if not facts.is_barrier and (not is_access or is_argument or facts.action in _FENCES):
                # Of a branch on EXEC, only the way that an active lane goes.
                is_on_exec = facts.flow is Flow.CONDITIONAL and Implicit.EXEC in facts.reads
                onward = step.onward[facts.branches_if :][:1] if is_on_exec else step.onward
                invalidated = caches.invalidated(footprint, self._code.target)
                state = has_address and not footprint.writes & own.reads, cleared | invalidated
                paths += [(pc + each, *state) for each in onward if (pc + each, *state) not in paths]
        return found

    def _readers(self, load: Placed, nodes: _Nodes) -> Iterator[tuple[_Node, int]]:
        """Each instruction that may read the value, with the registers that then hold it."""
        following, loaded = load.pc + len(load.code), footprint_of(load.code, nodes.context).writes
        paths = [(self._next_wait(following, nodes), loaded, 0), (following, loaded, 0)]
        seen: dict[int, int] = {}
        for pc, holders, idle in paths:
            known = seen.get(pc, 0)
            if len(paths) > _MOST_STEPS or not holders & ~known or not (step := nodes[pc]):
                continue
            seen[pc] = known | holders
            if is_read := step.taken & holders:
                yield step, holders
            after = holders | step.results if step.sources & holders else holders & step.kept
            idle = 0 if is_read or step.expected else idle + 1  # compare-and-swaps come in batches
            if idle <= _PATIENCE_IN_REGISTERS or (idle <= _PATIENCE_IN_SPILLS and after >> REGISTERS):
                for distance in step.onward:
                    paths.append((pc + distance, after, idle))

    def _next_wait(self, start: int, nodes: _Nodes) -> int:
        """Or the next branch. A value cannot be used before that, however many other loads come first."""
        pcs = [start]
        while pcs[-1] not in self._waits and (step := nodes[pcs[-1]]):
            if step.footprint.facts.action is Action.WAIT or step.footprint.facts.is_transfer:
                break
            pcs.append(pcs[-1] + step.footprint.instruction.size)
        self._waits |= dict.fromkeys(pcs, self._waits.get(pcs[-1], pcs[-1]))
        return self._waits[start]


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

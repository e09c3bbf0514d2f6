"""Instructions as the walks see them."""

import struct
from enum import IntFlag, auto
from functools import reduce
from operator import or_

from difftest.hazards import caches
from difftest.hazards.footprint import MEMORY_FAMILIES, Footprint, footprint_of, registers
from difftest.hazards.nature import Nature, expected, nature_of
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import branch_target
from difftest.isa.targets import Target
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.values import U32, U64, Bool
from difftest.machine.dialect import Translated, Vocabulary
from difftest.machine.lowering import Context
from difftest.machine.memories import remembered
from difftest.machine.native.lexicon import LONGEST_INSTRUCTION, Ending
from difftest.semantics.facts import Action, Flow, Implicit, Lanes, Pipe
from difftest.state.records import FIRST_VECTOR_ID

SET_WORDS = 16  # banks of registers are not told apart, so there are no more
RETURNED = registers(FIRST_VECTOR_ID, 2)

_SOME_PC = 1 << 40
_FENCES = Action.INVALIDATE, Action.WRITE_BACK


class Habit(IntFlag):
    DECODES = auto()
    GOES_ON = auto()  # to the next instruction
    BRANCHES = auto()
    ACTIVE_LANE_GOES_ON = auto()  # these two differ from those in a branch on EXEC
    ACTIVE_LANE_BRANCHES = auto()
    TRANSFERS = auto()
    WAITS = auto()
    SLEEPS = auto()
    INTERRUPTS = auto()  # it ends a wait for a flag, as a barrier or another access does
    ACCESSES = auto()  # memory, and is no fence
    PUBLISHES = auto()
    COMPARES = auto()  # its sources, as integers
    RETURNS = auto()  # and its caller may compare what it returns
    SWAPS = auto()
    RELOADS = auto()  # its spill
    SPILLS = auto()
    KEEPS = auto()  # its results do not lose the value that they had


class Node(Layout):
    """An instruction, wherever it lies."""

    leap = Field(U64)  # to where it branches
    size = Field(U32)
    spill = Field(U32)  # these two are numbered from 1
    name = Field(U32)
    habits = Field(U32)
    invalidates = Field(U32)  # these two are sets of `Cache`
    refreshed_by = Field(U32)
    taken = Array(U64, SET_WORDS)  # the registers whose value it uses, or hands to a caller
    results = Array(U64, SET_WORDS)
    sources = Array(U64, SET_WORDS)  # those of `taken` from which a value moves into `results`
    expected = Array(U64, SET_WORDS)  # only a compare-and-swap has this

    def has(self, habit: Habit) -> Bool:
        return self.habits & habit != 0


_pack_node = struct.Struct("<q6I").pack


class NodeVocabulary(Vocabulary):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._numbers, self._kinds = dict[object, int](), dict[Nature, tuple[int, int, int, int]]()

    def translate(self, code: bytes) -> Translated:
        configuration = self.context.configuration
        try:
            size = decode(code, 0, configuration.target, configuration.lanes).size
        except UndecodableError:
            if len(code) < LONGEST_INSTRUCTION:
                raise
            return Translated(LONGEST_INSTRUCTION, bytes(Node.record_size), ending=Ending.BLOCK)
        footprint = footprint_of(code[:size], self.context)
        ending = Ending.NONE if footprint.facts.flow is Flow.NEXT else Ending.BLOCK
        return Translated(size, self._node(footprint, configuration.target), ending=ending)

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers) + 1)

    def _node(self, footprint: Footprint, target: Target) -> bytes:
        instruction, roles, reads, writes, _, _, facts = footprint
        if (nature := nature_of(footprint, target)) not in self._kinds:
            name, refreshed_by = self._number(instruction.name), caches.refreshed_by(footprint, target)
            self._kinds[nature] = (
                name,
                _habits(footprint, target) | Habit.SWAPS * nature.swaps,
                nature.invalidates,
                refreshed_by,
            )
        sources, leap, spill = 0 if facts.obeys_float_mode else reads, 0, 0
        if instruction.family in MEMORY_FAMILIES:
            sources = 0 if writes else roles.get("data0", 0)
            spill = self._number(_spill(footprint)) if _is_spill(footprint) else 0
        elif facts.flow is not Flow.NEXT:
            leap = (branch_target(instruction, target, _SOME_PC) or _SOME_PC) - _SOME_PC
        taken = reads | RETURNED if facts.flow is Flow.JUMP else reads
        sets = (taken, writes, sources, expected(footprint)) if nature.swaps else (taken, writes, sources)
        packed = b"".join([each.to_bytes(8 * SET_WORDS, "little") for each in sets])
        return _pack_node(leap, instruction.size, spill, *self._kinds[nature]) + packed


node_vocabulary = remembered(NodeVocabulary, most=64)


def _is_spill(access: Footprint) -> bool:
    facts = access.facts
    return facts.space == "flat" or (facts.space in ("scratch", "buffer") and not facts.is_scalar)


def _spill(access: Footprint) -> object:
    """Unoptimised HIP reaches its variables through flat pointers, which all count as one."""
    bases = (named for role, named in access.roles.items() if role not in ("vdst", "data0"))
    return access.facts.space != "flat" and (reduce(or_, bases, 0), access.instruction.modifiers.get("offset", 0))


def _habits(footprint: Footprint, target: Target) -> int:
    instruction, facts = footprint.instruction, footprint.facts
    is_memory = instruction.family in MEMORY_FAMILIES
    is_spill, accesses = is_memory and _is_spill(footprint), is_memory and facts.action not in _FENCES
    spills = is_spill and not footprint.writes
    is_argument = facts.pipe is Pipe.SMEM and facts.action is Action.LOAD and facts.space == "global"
    goes_on = facts.flow not in (Flow.END, Flow.BRANCH, Flow.LONG_BRANCH, Flow.JUMP)
    branches = facts.flow is not Flow.CALL and branch_target(instruction, target, _SOME_PC) is not None
    is_on_exec = facts.flow is Flow.CONDITIONAL and Implicit.EXEC in facts.reads
    holds = {
        Habit.DECODES: True,
        Habit.GOES_ON: goes_on,
        Habit.BRANCHES: branches,
        Habit.ACTIVE_LANE_GOES_ON: goes_on and not (is_on_exec and facts.branches_if),
        Habit.ACTIVE_LANE_BRANCHES: branches and not (is_on_exec and not facts.branches_if),
        Habit.TRANSFERS: facts.is_transfer,
        Habit.WAITS: facts.action is Action.WAIT,
        Habit.SLEEPS: facts.action is Action.SLEEP,
        Habit.INTERRUPTS: facts.is_barrier or (accesses and not is_spill and not is_argument),
        Habit.ACCESSES: accesses,
        Habit.PUBLISHES: caches.publishes(footprint, target),
        Habit.COMPARES: facts.action is Action.COMPARE,
        Habit.RETURNS: facts.flow is Flow.JUMP,
        Habit.RELOADS: is_spill and not spills,
        Habit.SPILLS: spills,
        Habit.KEEPS: facts.lanes is Lanes.WRITE_ONE
        or (spills and (facts.space, facts.action) == ("flat", Action.STORE)),
    }
    return sum(habit.value for habit, is_held in holds.items() if is_held)

"""Instructions as the walks see them, in a table that native code searches by their bytes."""

import ctypes
from enum import IntFlag, auto
from functools import reduce
from operator import or_
from typing import Any

from difftest.hazards import caches
from difftest.hazards.footprint import MEMORY_FAMILIES, Footprint, footprint_of, registers
from difftest.hazards.nature import Nature, expected, nature_of
from difftest.isa.decoder import UndecodableError, decode
from difftest.isa.printer import branch_target
from difftest.isa.targets import Target
from difftest.jit.control import Variable, block, loop
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, select
from difftest.machine.lowering import Context
from difftest.semantics.facts import Action, Flow, Implicit, Lanes, Pipe
from difftest.state.records import FIRST_VECTOR_ID

LONGEST = 16  # bytes of an instruction
SET_WORDS = 16  # banks of registers are not told apart, so there are no more
RETURNED = registers(FIRST_VECTOR_ID, 2)

_BUCKET_BITS = 16
_SCATTER = 0x9E37_79B9_7F4A_7C15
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
    RELOADS = auto()  # its spill
    SPILLS = auto()
    KEEPS = auto()  # its results do not lose the value that they had


class Node(Layout):
    """An instruction, wherever it lies."""

    code = Array(U32, LONGEST // 4)
    size = Field(U32)
    habits = Field(U32)
    other = Field(Pointer)  # of its bucket
    leap = Field(U64)  # to where it branches
    name = Field(U32)  # these two are numbered from 1
    spill = Field(U32)
    invalidates = Field(U32)  # these two are sets of `Cache`
    refreshed_by = Field(U32)
    taken = Array(U64, SET_WORDS)  # the registers whose value it uses, or hands to a caller
    sources = Array(U64, SET_WORDS)  # those from which a value moves into `results`
    results = Array(U64, SET_WORDS)
    expected = Array(U64, SET_WORDS)

    def has(self, habit: Habit) -> Bool:
        return self.habits & habit != 0


def _bucket(buckets: Pointer, key: U32) -> Pointer:
    words = key.view(U64)
    return buckets + ((words.lane(0) * _SCATTER + words.lane(1)) * _SCATTER >> 64 - _BUCKET_BITS) * 8


def link(buckets: Pointer, node: Node) -> None:
    bucket = _bucket(buckets, node.code.load(U32, LONGEST // 4))
    node.other = bucket.load(Pointer)
    bucket.store(node.pointer)


def search(buckets: Pointer, code: U32) -> Pointer:
    """For the instruction that these dwords start with, or null. No instruction is the start of another."""
    found, size = Variable(Pointer.of(0)), Variable(U32.of(4))
    with block() as searching, loop():
        key = select(U32.each(range(0, LONGEST, 4)) < size.value, code, 0)
        found.value = _bucket(buckets, key).load(Pointer)
        with loop() as chain:
            chain.leave_if(found.value.is_null())
            node = Node(found.value)
            searching.leave_if((node.size == size.value) & (node.code.load(U32, LONGEST // 4) == key).all())
            found.value = node.other
        searching.leave_if(size.value == LONGEST)
        size.value += 4
    return found.value


class NodeTable:
    """Kernels of a library share most of their instructions, and so one of these."""

    def __init__(self, context: Context) -> None:
        self._context, self.buckets = context, (ctypes.c_void_p * (1 << _BUCKET_BITS))()
        self.nodes = list[Any]()
        self._numbers, self._kinds = dict[object, int](), dict[Nature, dict[str, int]]()

    def add(self, code: bytes) -> int:
        """Returns the address of a node, which native code must `link`."""
        configuration = self._context.configuration
        try:
            code = code[: decode(code, 0, configuration.target, configuration.lanes).size]
        except UndecodableError:
            node = Node.new()
        else:
            node = self._node(footprint_of(code, self._context), configuration.target)
        node.size, memoryview(node).cast("B")[: len(code)] = len(code), code
        self.nodes.append(node)
        return ctypes.addressof(node)

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers) + 1)

    def _node(self, footprint: Footprint, target: Target) -> Any:
        instruction, roles, reads, writes, *_, facts = footprint
        if (nature := nature_of(footprint, target)) not in self._kinds:
            self._kinds[nature] = {
                "habits": _habits(footprint, target),
                "name": self._number(instruction.name),
                "invalidates": nature.invalidates,
                "refreshed_by": caches.refreshed_by(footprint, target),
            }
        node, sources = Node.new(**self._kinds[nature]), 0 if facts.obeys_float_mode else reads
        if instruction.family in MEMORY_FAMILIES:
            sources = 0 if writes else roles.get("data0", 0)
            node.spill = self._number(_spill(footprint)) if _is_spill(footprint) else 0
        elif node.habits & Habit.BRANCHES.value:
            node.leap = (branch_target(instruction, target, _SOME_PC) or 0) - _SOME_PC
        sets = reads | RETURNED * (facts.flow is Flow.JUMP), sources, writes, expected(footprint)
        packed = b"".join([each.to_bytes(8 * SET_WORDS, "little") for each in sets])
        memoryview(node).cast("B")[-len(packed) :] = packed
        return node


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

"""What the checks need to know of an instruction, apart from which registers and offsets it has."""

from dataclasses import dataclass

from difftest.hazards import caches
from difftest.hazards.footprint import MEMORY_FAMILIES, SCALAR_FAMILIES, Footprint
from difftest.hazards.native.shadow import Trait
from difftest.hazards.queues import queue_of
from difftest.isa.targets import Target
from difftest.semantics.catalog import definition_of
from difftest.semantics.facts import Action, Facts, Flow, Implicit, Pipe, Queue

_OFFSETS = "offset", "offset0", "offset1"
_KNOWN: dict[object, "Nature"] = {}


@dataclass(frozen=True, eq=False, slots=True)
class Nature:
    """There is one for each name of an instruction, with its modifiers."""

    queue: Queue
    traits: Trait
    held_in: caches.Cache
    invalidates: caches.Cache
    writes_back: caches.Cache
    is_watched: bool  # it uses memory or a barrier, and so needs the hook
    may_watch: bool  # as an atomic load does
    may_signal_through_fence: bool
    moves_wide_word: bool  # no compiler makes an atomic of 16 bytes, but rocPRIM does in assembly, each with its wait
    loads_words: bool
    returns: bool  # it writes a register
    swaps: bool  # it is a compare-and-swap


def nature_of(footprint: Footprint, target: Target) -> Nature:
    instruction, _, reads, writes, _, _, _ = footprint
    key: tuple[object, ...] = target.name, instruction.name, instruction.variant, writes > 0, reads & writes > 0
    if instruction.family in MEMORY_FAMILIES:
        key += (*[each for each in instruction.modifiers.items() if each[0] not in _OFFSETS],)
    return _KNOWN.get(key) or _KNOWN.setdefault(key, _nature(footprint, target))


def synchronises(facts: Facts) -> bool:
    return facts.is_barrier or facts.flow is Flow.END


def expected(footprint: Footprint) -> int:
    """The registers that a compare-and-swap compares memory with."""
    update, roles = footprint.facts.update.removeprefix("float "), footprint.roles
    if update == "cmpswap":
        return roles.get("data1") or roles["data0"] & roles["data0"] << roles["data0"].bit_count() // 2
    return roles["data0"] if update == "cmpst" else 0


def _moves_word(facts: Facts) -> bool:
    """As an atomic load or store does."""
    return facts.action in (Action.LOAD, Action.STORE) and 0 < facts.size <= 8


def _nature(footprint: Footprint, target: Target) -> Nature:
    facts, returns = footprint.facts, bool(footprint.writes)
    is_global, is_word = facts.space in ("global", "flat"), _moves_word(facts)
    has_marks = bool(caches.hierarchy_of(target).store_mark)
    return Nature(
        queue_of(footprint.instruction, target, returns),
        _traits(footprint, target),
        caches.held_in(footprint, target),
        caches.invalidated(footprint, target),
        caches.written_back(footprint, target),
        is_watched=footprint.instruction.family in MEMORY_FAMILIES or synchronises(facts),
        may_watch=returns and facts.space != "scratch" and (is_word or facts.is_atomic),
        may_signal_through_fence=has_marks and facts.action is Action.STORE and is_global and is_word,
        moves_wide_word=facts.pipe is Pipe.VMEM and is_global and facts.size == 16,
        loads_words=facts.action is Action.LOAD and facts.size > 8,
        returns=returns,
        swaps=facts.update.removeprefix("float ") in ("cmpswap", "cmpst"),
    )


def _traits(footprint: Footprint, target: Target) -> Trait:
    instruction, facts = footprint.instruction, footprint.facts
    has_twin = facts.is_repeatable and not definition_of(instruction).ends_block
    is_memory, is_atomic = instruction.family in MEMORY_FAMILIES, facts.is_atomic
    tested = facts.reads if facts.flow is Flow.CONDITIONAL else Implicit.NOTHING
    is_coherent = is_memory and facts.space != "scratch" and not caches.held_in(footprint, target)
    is_marked = is_coherent or any(map(instruction.modifiers.get, ("glc", "sc0", "scope")))
    arrives = facts.update == "arrive"  # it waits for nobody, though it may return the barrier's phase
    holds = {
        Trait.HAS_TWIN: has_twin,
        Trait.IS_PURE: has_twin and not is_memory,
        Trait.LANE_BY_LANE: footprint.lane_by_lane and instruction.family not in SCALAR_FAMILIES,
        Trait.KEEPS_OPERANDS: has_twin and is_memory and not footprint.reads & footprint.writes,
        Trait.FLAT: facts.space == "flat",
        Trait.COUNTS_TWICE: facts.space == "flat" and target.flat_counts_in_order,
        Trait.ATOMIC: is_atomic,
        Trait.COHERENT: is_coherent,
        Trait.ACQUIRES: (is_coherent or is_atomic) and bool(footprint.writes) and not arrives,
        Trait.ARRIVES: arrives,
        Trait.SCOPED: is_marked and _moves_word(facts),
        Trait.STORES_WORD: _moves_word(facts) and not footprint.writes,
        Trait.MEETS_GRID: facts.action is Action.GRID_BARRIER,
        Trait.IS_BARRIER: facts.action in (Action.BARRIER, Action.AWAIT),
        Trait.TESTS_VCC: Implicit.VCC in tested,
        Trait.TESTS_EXEC: Implicit.EXEC in tested,
    }
    return Trait(sum(trait for trait, is_held in holds.items() if is_held))

"""Lays out the records that check an instruction.

Marker, Probe...    a guard that skips to the plain record if no register is watched, or else the inspection
record, conclude    the instruction; then its loads are noted, and the twin's record is called and compared
record, back        the twin's
record              the plain one, for an instruction that only touches registers
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, reduce
from operator import or_

from difftest.codeobject.kernel import Kernel
from difftest.hazards import caches
from difftest.hazards.footprint import (
    EXEC,
    MEMORY_FAMILIES,
    SCALAR_FAMILIES,
    SCC,
    VECTORS,
    Footprint,
    footprint_of,
    lone_half,
)
from difftest.hazards.limits import uncheckable
from difftest.hazards.native.fused import RunGuard
from difftest.hazards.native.handlers import Checks, Entrance, Wait, guard, handlers
from difftest.hazards.native.hook import HazardHook
from difftest.hazards.native.shadow import SITE_BITS, WORDS, Marker, Probe, Trait
from difftest.hazards.queues import left_pending, queue_of
from difftest.hazards.uses import Uses, expected
from difftest.isa.instruction import Family
from difftest.isa.syntax.immediates import signed16
from difftest.machine.instrumentation import Instrument, Placed
from difftest.machine.lowering import Context
from difftest.semantics.catalog import definition_of, facts_of
from difftest.semantics.facts import Action, Facts, Flow, Implicit, Pipe, Queue

_HOOK = HazardHook()
_WORD = (1 << 64) - 1
_SITE, _TRAITS = Marker.offset_of("site"), Marker.offset_of("traits")


class HazardInstrument(Instrument):
    def __init__(self, checks: Checks, kernel: Kernel) -> None:
        self._checks, self._uses = checks, Uses(kernel.code_object)
        self.sites: dict[int, Placed] = {}
        self.blocks: dict[int, Sequence[Placed]] = {}  # by their first sites

    def records(self, block: Sequence[Placed]) -> tuple[bytes, list[bytes]]:
        first = len(self.sites) + 1
        if (first + len(block)) >> SITE_BITS:
            raise uncheckable(f"in over {1 << SITE_BITS:,} instructions of one kernel")
        self.blocks[first] = block
        self.sites.update(enumerate(block, first))
        poll = _lds_poll(block)
        swaps = any(_compares_and_swaps(placed.code, placed.context) for placed in block)
        records = [
            _around(self._checks, placed, site, self._use_of(placed, swaps) | Trait.POLLS * (placed is poll))
            for site, placed in enumerate(block, first)
        ]
        entrance = Entrance.new(handler=handlers(self._checks, block[0].context.configuration.lanes).enter, site=first)
        return bytes(entrance), records

    def may_fuse(self, placed: Placed) -> bool:
        footprint = footprint_of(placed.code, placed.context)
        is_branch = footprint.facts.flow in (Flow.BRANCH, Flow.CONDITIONAL)
        queue, traits, _ = _description(placed.code, placed.context)
        is_simple = queue is Queue.NONE and (is_branch or Trait.IS_PURE in traits)
        return is_simple and not any(check.sees_every_instruction for check in self._checks)

    def guard(self, run: Sequence[Placed], exec_is_full: bool) -> RunGuard:
        """Under a partial EXEC, a result keeps lanes of its old value."""
        touched = inputs = writes = 0
        for footprint in (footprint_of(placed.code, placed.context) for placed in run):
            own_inputs = footprint.inputs & ~SCC | footprint.reads | _exec_read_by(footprint)
            own_writes = footprint.writes | SCC * (Implicit.SCC in footprint.facts.writes)
            inputs |= (own_inputs | own_writes & VECTORS * (not exec_is_full)) & ~writes
            touched, writes = touched | own_inputs | own_writes, writes | own_writes
            exec_is_full = exec_is_full and not own_writes & EXEC
        return RunGuard(self._checks, touched, inputs, writes)

    def _use_of(self, placed: Placed, swaps: bool) -> int:
        """Wide loads are too many to follow them all, unless their block has a compare-and-swap."""
        if swaps and _loads_words(placed.code, placed.context) and Trait.IS_GUESS in self._uses.of(placed):
            return Trait.IS_GUESS
        if _moves_wide_word(placed.code, placed.context) and self._uses.is_awaited_at_once(placed):
            scoped = Trait.SCOPED * (Trait.COHERENT in _description(placed.code, placed.context)[1])
            return scoped if footprint_of(placed.code, placed.context).writes else scoped | Trait.STORES_WORD
        if _may_watch(placed.code, placed.context):
            return self._uses.of(placed)
        return self._uses.of_store(placed) if _may_signal_through_fence(placed.code, placed.context) else 0


@cache
def instrument_for(checks: Checks) -> Callable[[Kernel], HazardInstrument]:
    return partial(HazardInstrument, checks)


def _moves_word(facts: Facts) -> bool:
    """As an atomic load or store does."""
    return facts.action in (Action.LOAD, Action.STORE) and 0 < facts.size <= 8


@lru_cache(maxsize=1 << 16)
def _moves_wide_word(code: bytes, context: Context) -> bool:
    """No compiler makes an atomic of 16 bytes, but rocPRIM does in assembly, each with its wait."""
    facts = footprint_of(code, context).facts
    return facts.pipe is Pipe.VMEM and facts.space in ("global", "flat") and facts.size == 16


def _loads_words(code: bytes, context: Context) -> bool:
    facts = footprint_of(code, context).facts
    return facts.action is Action.LOAD and facts.size > 8


@lru_cache(maxsize=1 << 16)
def _compares_and_swaps(code: bytes, context: Context) -> bool:
    return bool(expected(footprint_of(code, context)))


def _synchronises(facts: Facts) -> bool:
    return facts.is_barrier or facts.flow is Flow.END


@lru_cache(maxsize=1 << 16)
def _may_watch(code: bytes, context: Context) -> bool:
    footprint = footprint_of(code, context)
    facts = footprint.facts
    return bool(footprint.writes) and facts.space != "scratch" and (_moves_word(facts) or facts.is_atomic)


@lru_cache(maxsize=1 << 16)
def _may_signal_through_fence(code: bytes, context: Context) -> bool:
    facts = footprint_of(code, context).facts
    is_global_store = facts.action is Action.STORE and facts.space in ("global", "flat")
    return bool(caches.hierarchy_of(context.configuration.target).store_mark) and is_global_store and _moves_word(facts)


def _around(checks: Checks, placed: Placed, site: int, traits: int) -> bytes:
    records, wants_pc = _template(checks, placed.code, placed.context)
    if wants_pc:
        records = _laid_out(checks, placed)
    if len(records) < Marker.record_size:  # a wait, or nothing
        return records
    marked = bytearray(records)
    struct.pack_into("<I", marked, _SITE, site)
    if traits:
        struct.pack_into("<I", marked, _TRAITS, struct.unpack_from("<I", marked, _TRAITS)[0] | traits)
    return bytes(marked)


@lru_cache(maxsize=1 << 16)
def _template(checks: Checks, code: bytes, context: Context) -> tuple[bytes, bool]:
    """The records for wherever the instruction lies, unless they depend on that."""
    wants_pc = "next_pc" in definition_of(footprint_of(code, context).instruction).immediates
    return b"" if wants_pc else _laid_out(checks, Placed(0, code, context, 0)), wants_pc


def _laid_out(checks: Checks, placed: Placed) -> bytes:
    footprint, configuration = footprint_of(placed.code, placed.context), placed.context.configuration
    instruction, own = footprint.instruction, handlers(checks, configuration.lanes)
    if waits := left_pending(instruction, configuration.target):
        wait = Wait.new(handler=own.wait)
        wait.left_pending[:] = [waits.get(queue, 0xFFFF_FFFF) for queue in Queue]
        return bytes(wait)
    queue, traits, probes = _description(placed.code, placed.context)
    hooks = (_HOOK,) if instruction.family in MEMORY_FAMILIES or _synchronises(footprint.facts) else ()
    record = placed.record(*hooks)
    if not record and queue is Queue.NONE:
        return b""
    inspected = probes + record + struct.pack("<Q", own.conclude)
    twin = placed.record(*hooks, recorded=False) + struct.pack("<Q", own.back) if Trait.HAS_TWIN in traits else b""
    plain = record if Trait.IS_PURE in traits else b""
    twin_at, count = Marker.record_size + len(inspected), len(probes) // Probe.record_size
    half_register, half = lone_half(footprint, configuration.sram_ecc)
    mark = Marker.new(
        half_register=half_register,
        half=half,
        handler=guard(count) if plain and not any(check.sees_every_instruction for check in checks) else own.inspect,
        inspect=own.inspect,
        traits=traits,
        queue=queue,
        probe_count=count,
        held_in=caches.held_in(footprint, configuration.target),
        invalidates=caches.invalidated(footprint, configuration.target),
        writes_back=caches.written_back(footprint, configuration.target),
        twin_at=twin_at,
        plain_at=twin_at + len(twin),
        end_at=twin_at + len(twin) + len(plain),
    )
    return bytes(mark) + inspected + twin + plain


@lru_cache(maxsize=1 << 16)
def _description(code: bytes, context: Context) -> tuple[Queue, Trait, bytes]:
    footprint = footprint_of(code, context)
    queue = queue_of(footprint.instruction, context.configuration.target, bool(footprint.writes))
    return queue, _traits(footprint, context), _probes(footprint)


def _traits(footprint: Footprint, context: Context) -> Trait:
    instruction, facts = footprint.instruction, footprint.facts
    has_twin = facts.is_repeatable and not definition_of(instruction).ends_block
    is_memory, is_atomic = instruction.family in MEMORY_FAMILIES, facts.is_atomic
    tested = facts.reads if facts.flow is Flow.CONDITIONAL else Implicit.NOTHING
    is_coherent = is_memory and facts.space != "scratch" and not caches.held_in(footprint, context.configuration.target)
    is_marked = is_coherent or any(map(instruction.modifiers.get, ("glc", "sc0", "scope")))
    holds = {
        Trait.HAS_TWIN: has_twin,
        Trait.IS_PURE: has_twin and not is_memory,
        Trait.LANE_BY_LANE: footprint.lane_by_lane and instruction.family not in SCALAR_FAMILIES,
        Trait.KEEPS_OPERANDS: has_twin and is_memory and not footprint.reads & footprint.writes,
        Trait.FLAT: facts.space == "flat",
        Trait.COUNTS_TWICE: facts.space == "flat" and context.configuration.target.flat_counts_in_order,
        Trait.ATOMIC: is_atomic,
        Trait.COHERENT: is_coherent,
        Trait.ACQUIRES: (is_coherent or is_atomic) and bool(footprint.writes),
        Trait.ARRIVES: facts.update == "arrive",
        Trait.SCOPED: is_marked and _moves_word(facts),
        Trait.STORES_WORD: _moves_word(facts) and not footprint.writes,
        Trait.MEETS_GRID: facts.action is Action.GRID_BARRIER,
        Trait.IS_BARRIER: facts.action in (Action.BARRIER, Action.AWAIT),
        Trait.TESTS_VCC: Implicit.VCC in tested,
        Trait.TESTS_EXEC: Implicit.EXEC in tested,
    }
    return Trait(sum(trait for trait, is_held in holds.items() if is_held))


def _exec_read_by(footprint: Footprint) -> int:
    return EXEC * (footprint.instruction.family not in SCALAR_FAMILIES or Implicit.EXEC in footprint.facts.reads)


def _probes(footprint: Footprint) -> bytes:
    reads, inputs = (each | _exec_read_by(footprint) for each in (footprint.reads, footprint.inputs))
    writes = footprint.writes
    touched = inputs | writes
    sets = touched, reads, writes, inputs, touched & (~reads | SCC) | writes
    return b"".join(
        struct.pack("<6Q", 8 * word, *(each >> 64 * word & _WORD for each in sets))
        for word in range(WORDS)
        if touched >> 64 * word & _WORD
    )


def _lds_poll(block: Sequence[Placed]) -> Placed | None:
    """The load of a loop that does nothing with memory but read one LDS word again and again."""
    last = block[-1]
    branch = footprint_of(last.code, last.context).instruction
    if facts_of(branch).flow is not Flow.CONDITIONAL:
        return None
    top = last.pc + len(last.code) + 4 * signed16(branch.modifiers.get("simm16", 0))
    body = [(placed, footprint_of(placed.code, placed.context)) for placed in block if block[0].pc <= top <= placed.pc]
    accesses = [(placed, footprint) for placed, footprint in body if footprint.instruction.family in MEMORY_FAMILIES]
    if len(accesses) != 1 or any(_synchronises(footprint.facts) for _, footprint in body):
        return None
    (placed, load), written = accesses[0], reduce(or_, (footprint.writes for _, footprint in body))
    moves = any(footprint.writes & load.reads and footprint.reads & written for _, footprint in body)
    is_word = load.instruction.family is Family.DS and 1 <= load.writes.bit_count() <= 2
    return placed if is_word and not moves and _decides_branch(load, [footprint for _, footprint in body]) else None


def _decides_branch(load: Footprint, body: list[Footprint]) -> bool:
    derived = load.writes
    for footprint in body[body.index(load) + 1 : -1]:
        is_scalar = footprint.instruction.family is Family.SALU and footprint.facts.action is not Action.WAIT
        changed = footprint.writes | SCC * (is_scalar and bool(footprint.reads))
        derived = derived | changed if footprint.reads & derived else derived & ~changed
    return bool(derived & (body[-1].reads or EXEC))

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
from typing import NamedTuple

from msgspec import msgpack

from difftest.codeobject.kernel import Kernel
from difftest.hazards.footprint import (
    EXEC,
    MEMORY_FAMILIES,
    SCC,
    Footprint,
    exec_read_by,
    footprint_of,
    lone_half,
)
from difftest.hazards.native.fused import RunGuard
from difftest.hazards.native.handlers import Checks, Entrance, Wait, are_ours, guard, handlers, key_of
from difftest.hazards.native.hook import HazardHook
from difftest.hazards.native.shadow import Marker, Probe, Trait
from difftest.hazards.nature import Nature, expected, nature_of, synchronises
from difftest.hazards.queues import left_by_queue
from difftest.hazards.sites import Edge, SiteTable
from difftest.hazards.stands import is_simple, stands_of
from difftest.hazards.uses import Uses
from difftest.isa.instruction import Family
from difftest.isa.syntax.immediates import signed16
from difftest.machine.instrumentation import Instrument, Placed
from difftest.machine.lowering import Context
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Flow, Queue
from difftest.state.form import HANDLER_BYTES

_HOOK = HazardHook()
_set_dword = struct.Struct("<I").pack_into
_WORD = (1 << 64) - 1
_SITE, _TRAITS = Marker.offset_of("site"), Marker.offset_of("traits")


class HazardInstrument(Instrument):
    def __init__(self, checks: Checks, kernel: Kernel) -> None:
        self._checks, self._uses = checks, Uses(kernel)
        self.table, self.key = SiteTable(), key_of(checks) if are_ours(checks) else None
        self._paths_noted, self._read_before = 0, list[int]()

    @property
    def has_news(self) -> bool:
        return len(self.table.clear_paths) > self._paths_noted

    def records(self, block: Sequence[Placed]) -> tuple[bytes, list[bytes]]:
        first = self.table.add(block)
        poll = _lds_poll(block)
        premade = [_premade(self._checks, placed.code, placed.context) for placed in block]
        swaps, records = any(each.swaps for each in premade), []
        for site, (placed, (nature, laid_out, next_pcs, _)) in enumerate(zip(block, premade, strict=True), first):
            if len(laid_out) >= Marker.record_size:  # and not a wait, or nothing
                marked = bytearray(laid_out)
                _set_dword(marked, _SITE, site)
                for place in next_pcs:
                    _set_dword(marked, place, placed.pc + len(placed.code))
                if nature.is_watched:
                    traits = nature.traits.value | int(self._use_of(placed, nature, swaps))
                    _set_dword(marked, _TRAITS, traits | Trait.POLLS if placed is poll else traits)
                laid_out = bytes(marked)
            records.append(laid_out)
        entrance = Entrance.new(handler=handlers(self._checks, block[0].context.configuration.lanes).enter, site=first)
        return bytes(entrance), records

    def handler_places(self, records: bytes) -> set[int]:
        if len(records) < Marker.record_size:
            return {0}
        mark = Marker.structure.from_buffer_copy(records)
        conclude, back = mark.twin_at - HANDLER_BYTES, mark.plain_at - HANDLER_BYTES
        return {0, Marker.offset_of("inspect"), conclude, back, *_copies_in(records)}

    def notes(self, blocks: int) -> tuple[bytes, list[int]] | None:
        read, paths = [*self._read_before, *self._uses.extent()], self.table.clear_paths
        self._paths_noted = len(paths)
        return (msgpack.encode((paths, read)), read) if blocks == len(self.table.blocks) else None

    def restore(self, blocks: Sequence[Sequence[Placed]], notes: bytes) -> None:
        for block in blocks:
            self.table.add(block)
        self.table.clear_paths, read = msgpack.decode(notes, type=tuple[set[frozenset[Edge]], list[int]])
        self._paths_noted, self._read_before = len(self.table.clear_paths), [min(read), max(read)] if read else []

    def own_record_at(self, records: bytes) -> int:
        return _copies_in(records)[0]

    def fusible(self, block: Sequence[Placed]) -> set[int]:
        """Other people's checkers are told of each access in every hook."""
        if _sees_every_instruction(self._checks):
            return set()
        simple = {index for index, placed in enumerate(block) if is_simple(placed, are_ours(self._checks))}
        return simple - stands_of(block)[1]

    def guard(self, run: Sequence[Placed]) -> RunGuard:
        return RunGuard(self._checks, run[0].context.configuration.lanes, tuple(stands_of(run)[0]))

    def _use_of(self, placed: Placed, nature: Nature, swaps: bool) -> int:
        """Wide loads are too many to follow them all, unless their block has a compare-and-swap."""
        if swaps and nature.loads_words and self._uses.of_load(placed.pc) & Trait.IS_GUESS:
            return Trait.IS_GUESS
        if nature.moves_wide_word and self._uses.is_wait(placed.pc + len(placed.code)):
            scoped = Trait.SCOPED * (Trait.COHERENT in nature.traits)
            return scoped if footprint_of(placed.code, placed.context).writes else scoped | Trait.STORES_WORD
        if nature.may_watch:
            return self._uses.of_load(placed.pc)
        return self._uses.of_store(placed.pc + len(placed.code)) if nature.may_signal_through_fence else 0


@cache
def instrument_for(checks: Checks) -> Callable[[Kernel], HazardInstrument]:
    return partial(HazardInstrument, checks)


class _Premade(NamedTuple):
    nature: Nature
    records: bytes
    next_pcs: list[int]  # where those want it
    swaps: bool  # it is a compare-and-swap


@lru_cache(maxsize=1 << 16)
def _premade(checks: Checks, code: bytes, context: Context) -> _Premade:
    footprint = footprint_of(code, context)
    nature = nature_of(footprint, context.configuration.target)
    records = _laid_out(checks, placed := Placed(0, code, context, 0), nature)
    next_pc_at = placed.translated().next_pc_at
    starts = _copies_in(records) if next_pc_at else []
    return _Premade(nature, records, [start + next_pc_at for start in starts], bool(expected(footprint)))


def _copies_in(records: bytes) -> list[int]:
    """Where the instruction's own record starts, and then any others of it."""
    mark = Marker.structure.from_buffer_copy(records)
    others = [start for start, end in ((mark.twin_at, mark.plain_at), (mark.plain_at, mark.end_at)) if start < end]
    return [Marker.record_size + mark.probe_count * Probe.record_size, *others]


def _laid_out(checks: Checks, placed: Placed, nature: Nature) -> bytes:
    footprint, configuration = footprint_of(placed.code, placed.context), placed.context.configuration
    own = handlers(checks, configuration.lanes)
    if footprint.facts.awaits and (waits := left_by_queue(footprint.instruction, configuration.target)):
        wait = Wait.new(handler=own.wait)
        wait.left_pending[:] = waits
        return bytes(wait)
    hooks, traits, probes = (_HOOK,) * nature.is_watched, nature.traits, _probes(footprint)
    record = placed.record(*hooks)
    if not record and nature.queue is Queue.NONE:
        return b""
    inspected = probes + record + struct.pack("<Q", own.conclude)
    twin = placed.record(*hooks, recorded=False) + struct.pack("<Q", own.back) if Trait.HAS_TWIN in traits else b""
    plain = record if Trait.IS_PURE in traits else b""
    twin_at, count = Marker.record_size + len(inspected), len(probes) // Probe.record_size
    half_register, half = lone_half(footprint, configuration.sram_ecc) if nature.is_watched else (0, 0)
    mark = Marker.new(
        half_register=half_register,
        half=half,
        handler=guard(count) if plain and not _sees_every_instruction(checks) else own.inspect,
        inspect=own.inspect,
        traits=traits,
        queue=nature.queue,
        probe_count=count,
        held_in=nature.held_in,
        invalidates=nature.invalidates,
        writes_back=nature.writes_back,
        twin_at=twin_at,
        plain_at=twin_at + len(twin),
        end_at=twin_at + len(twin) + len(plain),
    )
    return bytes(mark) + inspected + twin + plain


@cache
def _sees_every_instruction(checks: Checks) -> bool:
    return any(check.sees_every_instruction for check in checks)


def _probes(footprint: Footprint) -> bytes:
    reads, inputs = (each | exec_read_by(footprint) for each in (footprint.reads, footprint.inputs))
    writes = footprint.writes
    touched = inputs | writes
    probes, changes = b"", touched & (~reads | SCC) | writes
    for shift in range(0, touched.bit_length(), 64):
        if touched >> shift & _WORD:
            sets = [each >> shift & _WORD for each in (touched, reads, writes, inputs, changes)]
            probes += struct.pack("<6Q", shift // 8, *sets)
    return probes


def _lds_poll(block: Sequence[Placed]) -> Placed | None:
    """The load of a loop that does nothing with memory but read one LDS word again and again."""
    last = block[-1]
    branch = footprint_of(last.code, last.context).instruction
    if facts_of(branch).flow is not Flow.CONDITIONAL:
        return None
    top = last.pc + len(last.code) + 4 * signed16(branch.modifiers.get("simm16", 0))
    body = [(placed, footprint_of(placed.code, placed.context)) for placed in block if block[0].pc <= top <= placed.pc]
    accesses = [(placed, footprint) for placed, footprint in body if footprint.instruction.family in MEMORY_FAMILIES]
    if len(accesses) != 1 or any(synchronises(footprint.facts) for _, footprint in body):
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

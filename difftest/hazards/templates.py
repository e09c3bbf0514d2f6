"""The records that check a block, wherever it lies. The kernels of a library share most of their blocks.

Entrance            once, for the block; then for each instruction:
Marker, Probe...    a guard that skips to the plain record if no register is watched, or else the inspection
record, conclude    the instruction; then its loads are noted, and the twin's record is called and compared
record, back        the twin's
record              the plain one, for an instruction that uses neither memory nor a barrier
"""

import struct
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec

from difftest.hazards.footprint import SCC, Footprint, exec_read_by, footprint_of, lone_half
from difftest.hazards.native.handlers import Checks, Entrance, Wait, guard, handlers
from difftest.hazards.native.hook import HazardHook
from difftest.hazards.native.shadow import Marker, Probe, Trait
from difftest.hazards.nature import Nature, nature_of
from difftest.hazards.polls import lds_poll
from difftest.hazards.queues import left_by_queue
from difftest.machine.instrumentation import Placed, PlacedBlock
from difftest.machine.lowering import Context
from difftest.semantics.facts import Queue

_HOOK = HazardHook()
_WORD = (1 << 64) - 1
_SITE, _TRAITS = Marker.offset_of("site") // 4, Marker.offset_of("traits") // 4
_HAS_TWIN = Trait.HAS_TWIN.value
_MOST_REMEMBERED = 1 << 25  # bytes
_pack_probe, _pack_handler = struct.Struct("<6Q").pack, struct.Struct("<Q").pack


class OpenAccess(NamedTuple):
    """One whose traits depend on the code that follows it."""

    traits_at: int
    start: int  # these two count from the block's pc
    end: int
    nature: Nature


class BlockTemplate(msgspec.Struct, frozen=True, gc=False):
    """Places count dwords of the records."""

    records: bytes
    sizes: tuple[int, ...]  # of the entrance, and of each instruction's records
    sites: list[int]  # the place of each site, which so far counts from the block's first
    next_pcs: list[int]  # and of each pc, which so far counts from the block's
    accesses: list[OpenAccess]
    swaps: bool  # it has a compare-and-swap


class Templates:
    def __init__(self, checks: Checks) -> None:
        self._checks, self._known, self._size = checks, dict[Hashable, BlockTemplate](), 0

    def of(self, block: PlacedBlock) -> BlockTemplate:
        if not (template := self._known.get(key := block.key)):
            if self._size > _MOST_REMEMBERED:
                self._known, self._size = {}, 0
            template = self._known[key] = _template(self._checks, block)
            self._size += len(template.records)
        return template


templates_for = cache(Templates)


def _template(checks: Checks, block: PlacedBlock) -> BlockTemplate:
    entrance = bytes(Entrance.new(handler=handlers(checks, block[0].context.configuration.lanes).enter))
    premade = [_premade(checks, placed.code, placed.context) for placed in block]
    parts = [entrance, *[each.records for each in premade]]
    words = memoryview(bytearray().join(parts)).cast("I")
    sites, next_pcs, accesses = [Entrance.offset_of("site") // 4], [], []
    place, poll, swaps = len(entrance) // 4, lds_poll(block), any(each.nature.swaps for each in premade)
    for index, each in enumerate(premade):
        if each.is_marked:
            sites.append(place + _SITE)
            words[place + _SITE] = index
        if each.nature.is_watched or each.next_pcs:
            start = (placed := block[index]).pc - block.pc
            for next_pc in each.next_pcs:
                next_pcs.append(place + next_pc)
                words[place + next_pc] = start + len(placed.code)
            if placed is poll:
                words[place + _TRAITS] |= Trait.POLLS.value
            if each.is_marked and (each.nature.depends_on_use or (swaps and each.nature.loads_words)):
                accesses.append(OpenAccess(place + _TRAITS, start, start + len(placed.code), each.nature))
        place += len(each.records) // 4
    return BlockTemplate(words.tobytes(), (*map(len, parts),), sites, next_pcs, accesses, swaps)


class _Premade(msgspec.Struct, frozen=True, gc=False):
    nature: Nature
    records: bytes
    is_marked: bool = False  # and not a wait, or nothing
    next_pcs: tuple[int, ...] = ()  # the dwords in which the records want it


@lru_cache(maxsize=1 << 16)
def _premade(checks: Checks, code: bytes, context: Context) -> _Premade:
    footprint, configuration = footprint_of(code, context), context.configuration
    nature, own = nature_of(footprint, configuration.target), handlers(checks, configuration.lanes)
    if footprint.facts.awaits and (waits := left_by_queue(footprint.instruction, configuration.target)):
        wait = Wait.new(handler=own.wait)
        wait.left_pending[:] = waits
        return _Premade(nature, bytes(wait))
    hooks, placed, traits = (_HOOK,) * nature.is_watched, Placed(0, code, context, 0), int(nature.traits)
    translated = placed.translated(*hooks)
    if not (record := translated.record) and nature.queue is Queue.NONE:
        return _Premade(nature, b"")
    probes, twin = _probes(footprint), b""
    if traits & _HAS_TWIN:
        twin = (placed.record(*hooks, recorded=False) if configuration.hooks else record) + _pack_handler(own.back)
    inspected = probes + record + _pack_handler(own.conclude)
    plain = record if not nature.is_watched and nature.queue is Queue.NONE else b""
    twin_at, count = Marker.record_size + len(inspected), len(probes) // Probe.record_size
    half_register, half = lone_half(footprint, configuration.sram_ecc) if nature.is_watched else (0, 0)
    mark = Marker.new(
        half_register=half_register,
        half=half,
        handler=guard(count) if plain and not sees_every_instruction(checks) else own.inspect,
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
    records, next_pc_at = bytes(mark) + inspected + twin + plain, translated.next_pc_at
    next_pcs = tuple((start + next_pc_at) // 4 for start in copies_in(records)) if next_pc_at else ()
    return _Premade(nature, records, True, next_pcs)


def copies_in(records: bytes) -> list[int]:
    """Where the instruction's own record starts, and then any others of it."""
    mark = Marker.structure.from_buffer_copy(records)
    others = [start for start, end in ((mark.twin_at, mark.plain_at), (mark.plain_at, mark.end_at)) if start < end]
    return [Marker.record_size + mark.probe_count * Probe.record_size, *others]


@cache
def sees_every_instruction(checks: Checks) -> bool:
    return any(check.sees_every_instruction for check in checks)


def _probes(footprint: Footprint) -> bytes:
    exec_read, writes = exec_read_by(footprint), footprint.writes
    reads, inputs = footprint.reads | exec_read, footprint.inputs | exec_read
    touched = inputs | writes
    probes, changes = b"", touched & (~reads | SCC) | writes
    for shift in range(0, touched.bit_length(), 64):
        if touched >> shift & _WORD:
            probes += _pack_probe(
                shift // 8, *[each >> shift & _WORD for each in (touched, reads, writes, inputs, changes)]
            )
    return probes

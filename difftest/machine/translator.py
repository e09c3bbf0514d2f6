"""Translates a kernel a basic block at a time, as its waves get there. Most of a TensileLite kernel never runs."""

import bisect
import copy
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode
from difftest.isa.printer import format_instruction
from difftest.machine.blocks import BlockSite, CodeBlock, Entries
from difftest.machine.dialect import Dialect, Translated, dialect_of
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.images import ImageFile
from difftest.machine.instrumentation import Instrument, Placed
from difftest.machine.lowering import Context
from difftest.machine.native import handlers, recording
from difftest.machine.profile import Profile, Sample
from difftest.machine.reached import Span
from difftest.machine.start import has_sram_ecc, may_reach_scratch, register_counts
from difftest.machine.tiers import Tiers
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.state import mode
from difftest.state.form import Arithmetic
from difftest.state.records import COUNTERS, RECORDED
from difftest.state.step import Configuration

_LONGEST_BLOCK = 4096  # instructions


def configuration_of(kernel: Kernel, faults: Sequence[str] = (), arithmetic: Arithmetic = "exact") -> Configuration:
    target = kernel.code_object.target
    configuration = Configuration(target, kernel.wave_size, has_sram_ecc(kernel), arithmetic=arithmetic)
    if not faults:
        return configuration
    from difftest.semantics.faults import replacements_for  # it loads the semantics, which an image spares

    return configuration._replace(replacements=replacements_for(faults))


class Translation:
    def __init__(
        self,
        kernel: Kernel,
        configuration: Configuration,
        recorded_pcs: tuple[tuple[int, int], ...],
        tier: str | None,
        instrument: Callable[[Kernel], Instrument] | None = None,
        stores_only: bool = False,
    ) -> None:
        self._stores_only = stores_only
        self.instrument = instrument(kernel) if instrument else None
        self._configuration, self._recorded_pcs = configuration, recorded_pcs
        watches_alu = any(hook.watches_alu for hook in configuration.hooks)
        self.tiers = Tiers("handlers" if watches_alu else tier, bool(instrument))
        self._text, self.text_address = kernel.code_object.text, kernel.code_object.text_address
        self._elf = kernel.code_object.elf  # slices of bytes are quicker to hash than those of a view
        text, elf = (address_of(np.frombuffer(each, np.uint8)) for each in (self._text, self._elf))
        self._text_offset = text - elf
        self.text_size = len(self._text) & ~3
        self._table = zeros(2 * self.text_size).view(np.uint64)
        self.table_address = address_of(self._table)
        self.listing: list[tuple[int, int]] = []  # the pc and mode of each recorded instruction
        self._listed_texts: list[str] = []
        self.planned_stops: dict[tuple[int, int], UnsupportedError | str] = {}  # by pc and mode; text is a fault
        self._vgprs, self._agprs = register_counts(kernel)
        self._may_reach_scratch = may_reach_scratch(kernel)
        self._translated: set[tuple[int, int]] = set()
        self._blocks: dict[int, CodeBlock] = {}  # by address; none is freed, as another thread may be running it
        self._dialects: dict[tuple[int, bool], Dialect] = {}
        self._addresses: list[int] = []
        self._substitutes: dict[int, memoryview] = {}  # other code for an instruction, from each of its dwords on
        self._lock = threading.Lock()
        self._kernel, self._has_news = kernel, False
        is_ours = configuration.replacements.persistent and (not self.instrument or self.instrument.key)
        self._may_have_image = is_ours and not configuration.hooks

    def substituting(self, pc: int, code: bytes) -> "Translation":
        """With other code for one instruction. It shares the blocks that lack that, so it costs next to nothing."""
        with self._lock:
            clone = copy.copy(self)
            clone._substitutes = {pc + offset: memoryview(code)[offset:] for offset in range(0, len(code), 4)}
            stale = {block.entries.pcs[0] for block in self._blocks.values() if pc in block.entries.pcs}
            clone._blocks = {at: block for at, block in self._blocks.items() if block.entries.pcs[0] not in stale}
            clone._translated = {each for each in self._translated if each[0] not in stale}
            clone._addresses, clone._lock = sorted(clone._blocks), threading.Lock()
            clone._listed_texts, clone._may_have_image = [], False
            clone.listing, clone.planned_stops = self.listing.copy(), self.planned_stops.copy()
            clone._table = zeros(2 * self.text_size).view(np.uint64)
            clone.table_address = address_of(clone._table)
            slots = [(start - self.text_address) // 4 for start, _ in clone._translated]
            clone._table[slots] = self._table[slots]
        return clone

    def holds(self, pc: int) -> bool:
        return 0 <= pc - self.text_address < self.text_size and pc % 4 == 0

    def add_block(self, pc: int, key: int) -> None:
        with self._lock:
            if self._may_have_image and not self._blocks and not key & RECORDED:
                self._load_image()
            if (pc, key) not in self._translated:
                may_fuse = not key & RECORDED and self.tiers.forced != "handlers"
                counter = may_fuse * (len(self._blocks) % (COUNTERS - 1) + 1)
                self._link(CodeBlock(key, self._entries(pc, key, self.instrument), counter))
                self._has_news = True

    @cached_property
    def _image(self) -> ImageFile:
        settings = self._configuration, self.tiers.forced, self.instrument and self.instrument.key
        return ImageFile(self._kernel, self.instrument, repr(settings))

    def _load_image(self) -> None:
        blocks, notes = self._image.load()
        for block in blocks:
            self._link(block)
            if self.instrument:
                contexts = {bits: self._dialect(bits, False).context for bits in set(block.entries.modes)}
                self._place(block.entries, [contexts[bits] for bits in block.entries.modes])
        if self.instrument and blocks:
            self.instrument.restore([block.entries.placed for block in blocks], notes)

    def save_image(self) -> None:
        """If it has changed."""
        has_news = self._has_news or self.tiers.has_news or (self.instrument and self.instrument.has_news)
        if not (has_news and self._may_have_image):
            return
        with self._lock:
            self._has_news = self.tiers.has_news = False
            latest = {block.entries: block for block in self._blocks.values()}
            notes = self.instrument.notes(len(latest)) if self.instrument else (b"", [])
            if notes and not self.planned_stops and not any(key & RECORDED for _, key in self._translated):
                self._image.save(list(latest.values()), *notes)

    def _link(self, block: CodeBlock) -> None:
        """Other threads follow the links without a lock, so a block is whole before they can see it."""
        slot = (block.entries.pcs[0] - self.text_address) // 4
        self._blocks[block.address], block.header.other, block.header.slot = block, int(self._table[slot]), slot
        bisect.insort(self._addresses, block.address)
        self._table[slot] = block.address
        self._translated.add((block.entries.pcs[0], block.key))

    def note_hot(self, address: int, runs: int, progress: float) -> int:
        """The block has run so many times more, with this much of the launch done. Returns when to ask again."""
        with self._lock:
            block = self._blocks[address]
            if not block.header.counter:  # another thread has replaced it
                return max(runs, 1)
            successor, patience = self.tiers.note_hot(block, runs, progress, self._profile_of)
            if successor is not block:
                self._link(successor)
            return patience

    def _profile_of(self, block: CodeBlock) -> Profile:
        if not (entries := block.entries).forms:
            decoded = self._entries(entries.pcs[0], block.key, None)
            entries.forms, entries.own_records = decoded.forms, decoded.own_records
        return Profile(entries, self._configuration, self.instrument)

    def take_sample(self, record: int, sample: Sample, progress: float) -> None:
        """Of a wave that is about to start a run."""
        with self._lock:
            block = self._block_at(record)
            assert block
            self.tiers.take_sample(block, block.index_of(record), sample, progress)

    def _dialect(self, bits: int, is_recorded: bool) -> Dialect:
        if (bits, is_recorded) not in self._dialects:
            hooks = self._configuration.hooks + (recording.RecordingHook(),) * is_recorded
            context = Context(self._configuration._replace(hooks=hooks), bits, self._may_reach_scratch)
            self._dialects[bits, is_recorded] = dialect_of(context)
        return self._dialects[bits, is_recorded]

    def _entries(self, pc: int, key: int, instrument: Instrument | None) -> Entries:
        """This loop runs for every instruction that a sweep reaches, and so avoids calls."""
        entries, elf, bits = Entries(), self._elf, key & ~RECORDED
        to_file, end = self._text_offset - self.text_address, self.text_address + self.text_size
        dialect, contexts, goto = self._dialect(bits, False), [], b""
        substitutes = self._substitutes
        is_filtered = key & RECORDED and (self._recorded_pcs or self._stores_only)
        while True:
            if is_filtered or not entries.pcs or bits != entries.modes[-1]:
                dialect = self._dialect(bits, bool(key & RECORDED) and self._is_selected(pc))
            entries.pcs.append(pc)
            entries.modes.append(bits)
            place, known = pc + to_file, dialect.known
            found = known.get(elf[place : place + 8]) or known.get(elf[place : place + 4])
            if substitutes and pc in substitutes:
                found = None
            if not found or found.vgprs > self._vgprs or found.agprs > self._agprs or pc + found.size > end:
                found = self._translated_or_stop(dialect, pc, bits)
            entries.records.append(found.record_at(pc) if found.next_pc_at else found.record)
            entries.forms.append(found.form)
            if found.size:
                contexts.append(dialect.context)
            pc += found.size
            if found.vgpr_msb is not None:
                bits = bits & ~mode.VGPR_MSB | found.vgpr_msb
            if found.ends_block:
                break
            if len(contexts) == _LONGEST_BLOCK or pc >= end:
                goto = bytes(handlers.Goto.new(handler=handlers.goto(), pc=pc))
                break
        entries.end, entries.goes_on = pc, bool(goto)
        if instrument and contexts:
            entries.prologue, records = instrument.records(self._place(entries, contexts))
            entries.records = records + entries.records[len(records) :]
        if goto:
            entries.rewrite(-1, entries.records[-1] + goto)
        if key & RECORDED:
            self._add_row_starts(entries)
        return entries

    def _translated_or_stop(self, dialect: Dialect, pc: int, bits: int) -> Translated:
        """An instruction that cannot run is only an error if a wave gets to it."""
        try:
            text, offset = (
                (self._substitutes[pc], 0) if pc in self._substitutes else (self._text, pc - self.text_address)
            )
            found = dialect.translate(text, offset)
        except UnsupportedError as error:
            self.planned_stops[pc, bits] = error
        else:
            if found.vgprs <= self._vgprs and found.agprs <= self._agprs:
                return found
            allocated = f"{self._vgprs} VGPRs" + f" and {self._agprs} AGPRs" * self._configuration.target.accumulators
            self.planned_stops[pc, bits] = f"the instruction names a register beyond the kernel's {allocated}"
        return Translated(0, struct.pack("<Q", handlers.planned_stop()), ends_block=True)

    def _place(self, entries: Entries, contexts: list[Context]) -> Sequence[Placed]:
        """A planned stop has no context, and stays as it is."""
        offsets = [pc - self.text_address for pc in (*entries.pcs, entries.end)]
        entries.placed = [
            Placed(entries.pcs[i], self._text[offsets[i] : offsets[i + 1]].tobytes(), context, len(entries.pcs) - i)
            for i, context in enumerate(contexts)
        ]
        return entries.placed

    def _may_store(self, pc: int) -> bool:
        configuration = self._configuration
        try:
            instruction = decode(self._text, pc - self.text_address, configuration.target, configuration.lanes)
        except UnsupportedError:
            return False
        facts = facts_of(instruction)
        return facts.may_store and facts.action is not Action.COPY_TO_LDS and facts.space not in ("lds", "scratch")

    def _is_selected(self, pc: int) -> bool:
        if self._stores_only and not self._may_store(pc):
            return False
        return not self._recorded_pcs or any(low <= pc <= high for low, high in self._recorded_pcs)

    def _add_row_starts(self, entries: Entries) -> None:
        handler = recording.row_start_handler(self._configuration.lanes)
        for index, pc in enumerate(entries.pcs):
            if self._is_selected(pc):
                remaining = len(entries.pcs) - index
                start = recording.RowStart.new(handler=handler, pc=pc, listed=len(self.listing), remaining=remaining)
                entries.rewrite(index, bytes(start) + entries.records[index])
                self.listing.append((pc, entries.modes[index]))

    def site_of(self, record: int) -> BlockSite | None:
        """The instruction that a record belongs to."""
        with self._lock:
            return block.site_of(record) if (block := self._block_at(record)) else None

    def _block_at(self, record: int) -> CodeBlock | None:
        index = bisect.bisect_right(self._addresses, record) - 1
        return self._blocks[self._addresses[index]] if index >= 0 else None

    def spans(self, entered: memoryview) -> set[Span]:
        """Of the blocks that start at the dwords which are marked."""
        with self._lock:
            blocks = (block.entries.pcs for block in self._blocks.values())
            return {(pcs[0], pcs[-1]) for pcs in blocks if entered[(pcs[0] - self.text_address) // 4]}

    def listed_texts(self) -> list[str]:
        with self._lock:
            self._listed_texts += [self.text_at(*site) for site in self.listing[len(self._listed_texts) :]]
            return self._listed_texts

    def text_at(self, pc: int, bits: int) -> str:
        target, lanes = self._configuration.target, self._configuration.lanes
        offset = pc - self.text_address
        if not self.holds(pc):
            return ""
        try:
            instruction = decode(self._text, offset, target, lanes)
        except UnsupportedError:
            return f".long {int.from_bytes(self._text[offset : offset + 4], 'little'):#010x}"
        banks = mode.vgpr_msb_immediate(bits) if target.vgpr_banks else 0
        return format_instruction(instruction, target, lanes, vgpr_msb=banks)


translation_of = lru_cache(maxsize=8)(Translation)

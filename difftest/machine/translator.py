"""Translates a kernel a basic block at a time, as its waves get there. Most of a TensileLite kernel never runs."""

import bisect
import copy
import hashlib
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.isa.decoder import decode
from difftest.isa.printer import format_instruction
from difftest.machine.blocks import BlockSite, CodeBlock, Entries
from difftest.machine.dialect import LONGEST_BLOCK, Dialect, MachineCode, Passage, dialect_of
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.images import ImageFile
from difftest.machine.instrumentation import Contexts, Instrument, PlacedBlock
from difftest.machine.lowering import Context
from difftest.machine.native import handlers, recording
from difftest.machine.native.lexicon import Ending
from difftest.machine.plain_blocks import PlainBlocks
from difftest.machine.profile import Profile, Sample
from difftest.machine.reached import Span
from difftest.machine.start import has_sram_ecc, may_reach_scratch, register_counts
from difftest.machine.tiers import Tiers
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.state import mode
from difftest.state.form import Arithmetic
from difftest.state.records import RECORDED, BlockHeader
from difftest.state.step import Configuration


def configuration_of(kernel: Kernel, faults: Sequence[str] = (), arithmetic: Arithmetic = "exact") -> Configuration:
    target = kernel.code_object.target
    configuration = Configuration(target, kernel.wave_size, has_sram_ecc(kernel), arithmetic=arithmetic)
    if not faults:
        return configuration
    from difftest.semantics.faults import replacements_for  # it loads the semantics, which an image spares

    return configuration._replace(replacements=replacements_for(faults))


@lru_cache(maxsize=16)
def _digest_of(settings: Hashable) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()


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
        self._registers = register_counts(kernel)
        self._code = MachineCode.of(self.text_address, self._text, self._registers)
        self.text_size = len(self._code.data)
        self._table = zeros(2 * self.text_size).view(np.uint64)
        self.table_address = address_of(self._table)
        self.listing: list[tuple[int, int]] = []  # the pc and mode of each recorded instruction
        self._listed_texts: list[str] = []
        self.planned_stops: dict[tuple[int, int], UnsupportedError | str] = {}  # by pc and mode; text is a fault
        self._may_reach_scratch = may_reach_scratch(kernel)
        self._plain = PlainBlocks(kernel, self._code, self._table, self.tiers.forced != "handlers")
        self._blocks: dict[int, CodeBlock] = {}  # by address; none is freed, as another thread may be running it
        self._dialects: dict[tuple[int, bool], Dialect] = {}
        self._addresses: list[int] = []
        self._substitutes: dict[int, MachineCode] = {}  # other code for an instruction, from each of its dwords on
        self._lock = threading.Lock()
        self._kernel, self._blocks_in_image = kernel, 0
        is_ours = configuration.replacements.persistent and (not self.instrument or self.instrument.key)
        self._may_have_image = is_ours and not configuration.hooks

    def substituting(self, pc: int, code: bytes) -> "Translation":
        """With other code for one instruction. It shares the blocks that lack that, so it costs next to nothing."""
        with self._lock:
            self._adopt_plain_blocks()
            clone, other = copy.copy(self), MachineCode.of(pc, memoryview(code), self._registers)
            clone._substitutes = dict.fromkeys(range(pc, pc + len(code), 4), other)
            stale = {block.entries.pc for block in self._blocks.values() if pc in block.entries.pcs}
            clone._blocks = {at: block for at, block in self._blocks.items() if block.entries.pc not in stale}
            clone._addresses, clone._lock = sorted(clone._blocks), threading.Lock()
            clone._listed_texts, clone._may_have_image = [], False
            clone.listing, clone.planned_stops = self.listing.copy(), self.planned_stops.copy()
            clone._table = zeros(2 * self.text_size).view(np.uint64)
            clone.table_address = address_of(clone._table)
            clone._plain = PlainBlocks(self._kernel, self._code, clone._table, self.tiers.forced != "handlers")
            clone._plain.count_others(self._plain.count)
            slots = [block.header.slot for block in clone._blocks.values()]
            clone._table[slots] = self._table[slots]
        return clone

    def holds(self, pc: int) -> bool:
        return 0 <= pc - self.text_address < self.text_size and pc % 4 == 0

    def add_block(self, pc: int, key: int) -> None:
        with self._lock:
            if self._may_have_image and not self._blocks and not key & RECORDED:
                self._load_image()
            if self._has_block(pc, key):
                return
            counter = 0 if key & RECORDED else self._plain.next_counter()
            block = CodeBlock(key, self._entries(pc, key, self.instrument), counter)
            if not (key & RECORDED or self._substitutes):
                self._serve(key)
            self._link(block)

    def _serve(self, key: int) -> None:
        dialect = self._dialect(key, False)
        if not self.instrument:
            self._plain.serve(key, dialect.lexicon)
        elif source := self.instrument.for_linker(dialect.context):
            self._plain.serve(key, *source)

    def _has_block(self, pc: int, key: int) -> bool:
        address = self._plain.first_block((pc - self.text_address) // 4)
        while address and (header := BlockHeader.at(address)).key != key:
            address = header.other
        return bool(address)

    def _adopt_plain_blocks(self, record: int | None = None) -> None:
        """All, or the one with this record."""
        for memory, address, pc in self._plain.unclaimed(record):
            key = BlockHeader.at(address).key
            self._blocks[address] = block = CodeBlock(key, self._entries(pc, key, self.instrument), 0)
            block.move_to(memory, address)
            bisect.insort(self._addresses, address)

    @cached_property
    def _image(self) -> ImageFile:
        settings = self._configuration, self.tiers.forced, self.instrument and self.instrument.key
        return ImageFile(self._kernel, self.instrument, _digest_of(settings))

    def _load_image(self) -> None:
        blocks, executions, notes = self._image.load()
        self.tiers.earlier_executions.update(executions)
        for block in blocks:
            self._link(block)
        self._blocks_in_image = self._plain.count
        if self.instrument and blocks:
            self.instrument.restore(
                [(self._place_again(each.entries), each.entries.laid_out) for each in blocks], notes
            )

    def _place_again(self, entries: Entries) -> PlacedBlock:
        modes = itertools.groupby(entries.modes)
        return self._place(entries, tuple((self._dialect(bits, False).context, len([*each])) for bits, each in modes))

    def save_image(self) -> None:
        """If it has changed."""
        has_news = self.tiers.has_news or (self.instrument and self.instrument.has_news)
        if not (self._may_have_image and (has_news or self._plain.count != self._blocks_in_image)):
            return
        with self._lock:
            self._blocks_in_image, self.tiers.has_news = self._plain.count, False
            self._adopt_plain_blocks()
            latest = {block.entries: block for block in self._blocks.values()}
            notes = self.instrument.notes() if self.instrument else (b"", [])
            if not self.planned_stops and not any(block.key & RECORDED for block in latest.values()):
                self._image.save(list(latest.values()), self.tiers.all_executions, *notes)

    def _link(self, block: CodeBlock) -> None:
        """Other threads follow the links without a lock, so a block is whole before they can see it."""
        slot, header = (block.entries.pc - self.text_address) // 4, block.header
        self._blocks[block.address], header.other, header.slot = block, self._plain.first_block(slot), slot
        bisect.insort(self._addresses, block.address)
        self._table[slot] = block.address
        self._plain.count_others(1)

    def note_hot(self, address: int, runs: int, progress: float) -> int:
        """The block has run so many times more, with this much of the launch done. Returns when to ask again."""
        with self._lock:
            self._adopt_plain_blocks(address)
            block = self._blocks[address]
            if not block.header.counter:  # another thread has replaced it
                return max(runs, 1)
            successor, patience = self.tiers.note_hot(block, runs, progress, self._profile_of)
            if successor is not block:
                self._link(successor)
            return patience

    def _profile_of(self, block: CodeBlock) -> Profile:
        if not (entries := block.entries).forms:
            decoded = self._entries(entries.pc, block.key, None)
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
        passages = self._passages(pc, key)
        last = passages[-1]
        entries = Entries.of(passages, stops=last.ending >= Ending.UNKNOWN)
        if entries.stops:
            self._plan_stop(last)
        if instrument and entries.end != pc:
            contexts = tuple([(each.context, len(each.numbers)) for each in passages if each.numbers])
            entries.instrument_with(*instrument.lay_out(self._place(entries, contexts)))
        if last.ending is not Ending.BLOCK and not entries.stops:
            entries.goes_on, goto = True, handlers.Goto.new(handler=handlers.goto(), pc=entries.end)
            entries.rewrite({-1: entries.records[-1] + bytes(goto)})
        if key & RECORDED:
            self._add_row_starts(entries)
        return entries

    def _passages(self, pc: int, key: int) -> list[Passage]:
        """Of the block that starts at the pc."""
        passages, bits, left, end = [], key & ~RECORDED, LONGEST_BLOCK, self._code.end
        goes_singly = self._substitutes or (key & RECORDED and (self._recorded_pcs or self._stores_only))
        while left and pc < end:
            dialect = self._dialect(bits, bool(key & RECORDED) and self._is_selected(pc))
            code = self._substitutes.get(pc, self._code)
            passages.append(passage := dialect.read(code, pc, end, 1 if goes_singly else left))
            pc, left = passage.end, left - len(passage.numbers)
            if passage.ending is Ending.BANKS:
                bits = bits & ~mode.VGPR_MSB | passage.known[passage.numbers[-1]].vgpr_msb
            elif passage.ending:
                break
        return passages

    def _plan_stop(self, passage: Passage) -> None:
        """An instruction that cannot run is only an error if a wave gets to it."""
        vgprs, agprs = self._registers
        allocated = f"{vgprs} VGPRs" + f" and {agprs} AGPRs" * self._configuration.target.accumulators
        beyond = f"the instruction names a register beyond the kernel's {allocated}"
        self.planned_stops[passage.end, passage.context.mode] = passage.refusal or beyond

    def _place(self, entries: Entries, contexts: Contexts) -> PlacedBlock:
        code = self._text[entries.pc - self.text_address : entries.end - self.text_address]
        return entries.place(code.tobytes(), contexts)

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
        changes = {}
        for index, pc in enumerate(entries.pcs):
            if self._is_selected(pc):
                remaining = entries.count - index
                start = recording.RowStart.new(handler=handler, pc=pc, listed=len(self.listing), remaining=remaining)
                changes[index] = bytes(start) + entries.records[index]
                self.listing.append((pc, entries.modes[index]))
        entries.rewrite(changes)

    def site_of(self, record: int) -> BlockSite | None:
        """The instruction that a record belongs to."""
        with self._lock:
            return block.site_of(record) if (block := self._block_at(record)) else None

    def _block_at(self, record: int) -> CodeBlock | None:
        self._adopt_plain_blocks(record)
        index = bisect.bisect_right(self._addresses, record) - 1
        return self._blocks[self._addresses[index]] if index >= 0 else None

    def spans(self, entered: memoryview) -> set[Span]:
        """Of the blocks that start at the dwords which are marked."""
        with self._lock:
            own = [(block.entries.pc, block.entries.last_pc) for block in self._blocks.values()]
            start = self.text_address
            return {span for span in (*own, *self._plain.spans()) if entered[span[0] - start >> 2]}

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

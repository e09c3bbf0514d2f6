"""The instructions of a translation, by the numbers that native code knows them by."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import partial

from difftest.hazards.native.shadow import SITE_BITS
from difftest.jit.control import Variable, block, loop, when
from difftest.jit.layout import Array, Field, Layout
from difftest.jit.values import U32, U64
from difftest.machine.dialect import MachineCode
from difftest.machine.host_memory import address_of, zeros
from difftest.machine.instrumentation import Contexts, Placed, PlacedBlock
from difftest.machine.lowering import Context
from difftest.machine.native.boundaries import instruction_starts

Edge = tuple[int, int]  # from one block to another, by their first sites; a wave's first comes from 0

_CHAINS = 509


class SiteLedger(Layout):
    """The blocks that have been given sites. They follow it, numbered from 1."""

    lock = Field(U64)
    blocks = Field(U64)
    sites = Field(U32)
    chains = Array(U32, _CHAINS)  # by pc


class _Numbered(Layout):
    pc = Field(U64)
    end = Field(U64)
    instructions = Field(U32)
    tag = Field(U32)
    first = Field(U32)
    in_chain = Field(U32)


_each_numbered = struct.Struct("<2Q3I4x").iter_unpack


def _numbered(ledger: SiteLedger, number: U32) -> _Numbered:
    return _Numbered.nth(ledger.pointer + SiteLedger.record_size, number - 1)


def first_site(ledger: SiteLedger, pc: U64, end: U64, instructions: U32, tag: U32) -> U32:
    """Of a block, or 0 if too few are left. Threads that translate the same block get the same sites."""
    with loop() as attempt:
        attempt.leave_if(ledger.pointer.replace(U64.of(0), U64.of(1)))
    chain = ledger.chains + (pc % _CHAINS) * 4
    number, first = Variable(chain.load(U32)), Variable(U32.of(0))
    with block() as search:
        with when(number.value != 0):
            known = _numbered(ledger, number.value)
            with when((known.pc == pc) & (known.instructions == instructions) & (known.tag == tag)):
                first.value = known.first
                search.leave()
            number.value = known.in_chain
            search.repeat()
        search.leave_if(ledger.sites + instructions + 1 >> SITE_BITS != 0)
        new, first.value = _numbered(ledger, blocks := ledger.blocks.to(U32) + 1), ledger.sites + 1
        new.pc, new.end, new.instructions, new.tag, new.first = pc, end, instructions, tag, first.value
        new.in_chain = chain.load(U32)
        chain.store(blocks)
        (ledger.pointer + SiteLedger.offset_of("blocks")).release(blocks.to(U64))
        ledger.sites += instructions
    ledger.pointer.release(U64.of(0))
    return first.value


def _pcs(pc: int, code: bytes, context: Context) -> list[int]:
    configuration = context.configuration
    return [*(pc + instruction_starts(code, configuration.target, configuration.lanes)).tolist()]


class Sites(Mapping[int, Placed]):
    """They count from 1."""

    def __init__(self, code: MachineCode) -> None:
        self._code, self._memory = code, zeros(SiteLedger.record_size + (_Numbered.record_size << SITE_BITS))
        self.ledger_address = address_of(self._memory)
        self._ledger, self._looked_at = SiteLedger.at(self.ledger_address), 0
        self._blocks, self._firsts = dict[int, PlacedBlock](), list[int]()
        self._tags, self._tagged = dict[Context | Contexts, int](), list[Context | Contexts]()

    def tag(self, contexts: Context | Contexts) -> int:
        """For `first_site`. A block with several contexts must then be added."""
        if contexts not in self._tags:
            self._tags[contexts] = len(self._tagged)
            self._tagged.append(contexts)
        return self._tags[contexts]

    def add(self, first: int, block: PlacedBlock) -> None:
        self._blocks[first] = block

    def restore(self, blocks: Mapping[int, PlacedBlock], count: int) -> None:
        """Before any other block gets its sites."""
        self._blocks.update(blocks)
        self._ledger.sites = count

    @property
    def blocks(self) -> dict[int, PlacedBlock]:
        """By their first sites."""
        if (count := self._ledger.blocks) != self._looked_at:
            start, stop = (SiteLedger.record_size + each * _Numbered.record_size for each in (self._looked_at, count))
            text, text_pc = self._code.data, self._code.pc
            for pc, end, instructions, tag, first in _each_numbered(self._memory.data[start:stop]):
                if first not in self._blocks and isinstance(context := self._tagged[tag], Context):
                    code = text[pc - text_pc : end - text_pc].tobytes()
                    places = partial(_pcs, pc, code, context)
                    self._blocks[first] = PlacedBlock(pc, code, ((context, instructions),), places, stops=False)
            self._looked_at = count
        return self._blocks

    def __getitem__(self, site: int) -> Placed:
        if len(blocks := self.blocks) != len(self._firsts):
            self._firsts = sorted(blocks)
        first = self._firsts[bisect_right(self._firsts, site) - 1] if blocks else 0
        if not (first and 0 <= site - first < len(blocks[first])):
            raise KeyError(site)
        placed: Placed = blocks[first][site - first]
        return placed

    def __iter__(self) -> Iterator[int]:
        return (first + index for first, block in sorted(self.blocks.items()) for index in range(len(block)))

    def __len__(self) -> int:
        return int(self._ledger.sites)


class SiteTable:
    def __init__(self, code: MachineCode) -> None:
        self.sites = Sites(code)
        self.clear_paths: set[frozenset[Edge]] = set()  # that are known to break no rule of spacing

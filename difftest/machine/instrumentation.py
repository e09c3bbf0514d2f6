"""How a checker gets records of its own into translated code."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import msgspec

from difftest.jit.pointers import Pointer
from difftest.machine.dialect import Lexicon, dialect_of
from difftest.machine.lowering import Context
from difftest.state.attempt import Attempt
from difftest.state.records import WaveRecord

Contexts = tuple[tuple[Context, int], ...]  # each with the number of instructions in a row that it holds for


class Placed(msgspec.Struct, frozen=True, gc=False):
    """An instruction of a block that is being translated."""

    pc: int
    code: bytes
    context: Context
    remaining: int  # instructions from this one to the end of the block

    def record(self) -> bytes:
        """Empty if the instruction has no effect."""
        return dialect_of(self.context).translate(self.code).record_at(self.pc)


class PlacedBlock(Sequence[Placed]):
    """A block's instructions, without any planned stop. They are only made if somebody looks at one."""

    def __init__(self, pc: int, code: bytes, contexts: Contexts, places: Callable[[], Sequence[int]], stops: bool):
        """`places` gives the pc of each instruction."""
        self.pc, self.code, self.contexts, self._places, self._stops = pc, code, contexts, places, stops

    @property
    def key(self) -> Hashable:
        """Blocks with equal keys differ only in where they lie."""
        return self.code, self.contexts, self._stops

    def codes(self) -> list[bytes]:
        """Of each instruction."""
        pc, code = self.pc, self.code
        bounds = itertools.pairwise([*self._places()[: len(self)], pc + len(code)])
        return [code[start - pc : end - pc] for start, end in bounds]

    @cached_property
    def _all(self) -> list[Placed]:
        codes, contexts = self.codes(), [context for context, count in self.contexts for _ in range(count)]
        pcs = itertools.accumulate(map(len, codes), initial=self.pc)
        return [*map(Placed, pcs, codes, contexts, range(len(codes) + self._stops, 0, -1))]

    def __len__(self) -> int:
        return sum([count for _, count in self.contexts])

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __iter__(self) -> Iterator[Placed]:
        return iter(self._all)


EmitMember = Callable[..., None]


class GuardedRun(Protocol):
    def emit_member(self, record: Pointer, emit: EmitMember) -> None:
        """For each in turn. `emit` takes a wave and any hooks, and emits the instruction itself."""

    def conclude(self) -> None:
        """After them, while the attempt can still give up."""


class Guard(Protocol):
    """It stands for an instrument's records in a fused run. Its repr is its key in the code cache."""

    @property
    def is_persistent(self) -> bool:
        """Whether the code cache knows its source."""

    def admit(self, wave: WaveRecord, attempt: Attempt) -> GuardedRun:
        """Before the run's members."""

    def enter_again(self, wave: WaveRecord, record: Pointer) -> None:
        """Emits the work of the block's prologue, which ends at this record."""


class Instrument:
    """One is made for each translation, and outlives a run just as that does."""

    key: str | None = None  # stands for it in the code cache, if that knows its source

    @property
    def has_news(self) -> bool:
        """For its `notes`."""
        return False

    def lay_out(self, block: PlacedBlock) -> tuple[bytes, Sequence[int]]:
        """All its `records` in one piece, and the size of each part."""
        prologue, records = self.records(block)
        return b"".join([prologue, *records]), [len(prologue), *map(len, records)]

    def for_linker(self, context: Context) -> tuple[Lexicon, int] | None:
        """If native code can `lay_out` too: the lexicon to read a block with, and the `finisher` of a LinkerSource."""

    def records(self, block: Sequence[Placed]) -> tuple[bytes, list[bytes]]:
        """The block's prologue, and what runs in place of each instruction's record."""
        raise NotImplementedError

    def handler_places(self, records: bytes) -> Iterable[int]:
        """The offsets of all the host addresses in a prologue, or in an instruction's records."""
        raise NotImplementedError

    def notes(self) -> tuple[bytes, list[int]]:
        """For an image of its blocks, with the least and greatest pc that it has read."""
        raise NotImplementedError

    def restore(self, blocks: Sequence[tuple[PlacedBlock, bytes]], notes: bytes) -> None:
        """In place of `lay_out`, for the blocks of an image, each with its records."""

    def own_record_at(self, records: bytes) -> int:
        """Where the instruction's record lies among these, if it may be fused."""
        raise NotImplementedError

    def fusible(self, block: Sequence[Placed]) -> Collection[int]:
        """The indices of the instructions that a guard can stand for."""
        return ()

    def guard(self, run: Sequence[Placed]) -> Guard:
        raise NotImplementedError

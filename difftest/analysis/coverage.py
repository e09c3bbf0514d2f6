"""Which instructions of a kernel were executed, in one run or in many."""

import hashlib
import itertools
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError
from difftest.machine.reached import ReachedCode, Span
from difftest.machine.start import entry_pc

_PADDING = (0, 0xBF80_0000, 0xBF9F_0000)  # zeros, s_nop 0 and s_code_end

LineHits = tuple[tuple[str, int, bool], ...]  # a source file, a line of it, and whether that was executed


class Unexecuted(msgspec.Struct, frozen=True):
    """Those of the instructions between two labels that no wave executed."""

    label: str  # empty if there is none before them
    pc: int  # of the first
    instructions: int


class KernelCoverage(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # of the kernel, or in a replay of the solution
    instructions: int
    executed: int
    unexecuted: tuple[Unexecuted, ...] | None = None  # the most first; None if they were not listed

    @property
    def share(self) -> float:
        return self.executed / self.instructions


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """What some runs executed of one kernel, in a form that is small enough to keep for every case of a sweep."""

    name: str
    code: str  # a digest; tallies add up if this and the name are the same
    instructions: int
    packed_marks: bytes  # a bit for each instruction, compressed
    labels: tuple[tuple[int, str], ...] = ()  # each after the number of its instruction
    packed_pcs: bytes = b""  # with the labels

    @classmethod
    def of(cls, name: str, kernel: Kernel, spans: Collection[Span], with_labels: bool = True) -> Self:
        pcs, code = _instructions(kernel)
        tally = cls(name=name, code=code, instructions=len(pcs), packed_marks=_packed(_within(pcs, spans)))
        if not with_labels:
            return tally
        symbols = kernel.code_object.symbols.between(kernel.entry, int(pcs[-1]) + 1)
        places = np.searchsorted(pcs, [symbol.address for symbol in symbols]).tolist()
        names = {0: ""} | {at: each.name for at, each in zip(places, symbols, strict=True) if not each.is_function}
        steps = zlib.compress(np.diff(pcs, prepend=0).tobytes(), 1)
        return msgspec.structs.replace(tally, labels=tuple(names.items()), packed_pcs=steps)

    @property
    def marks(self) -> NDArray[np.bool_]:
        packed = np.frombuffer(zlib.decompress(self.packed_marks), np.uint8)
        return np.unpackbits(packed, count=self.instructions).view(np.bool_)

    def __or__(self, other: "Tally") -> Self:
        return msgspec.structs.replace(self, packed_marks=_packed(self.marks | other.marks))

    def coverage(self) -> KernelCoverage:
        marks = self.marks
        listed = tuple(sorted(self._unexecuted(marks), key=lambda each: -each.instructions)) if self.labels else None
        return KernelCoverage(name=self.name, instructions=len(marks), executed=int(marks.sum()), unexecuted=listed)

    def _unexecuted(self, marks: NDArray[np.bool_]) -> Iterator[Unexecuted]:
        """Compiled code keeps no labels, so there each stretch stands alone."""
        pcs, missed = np.frombuffer(zlib.decompress(self.packed_pcs), np.int64).cumsum(), np.flatnonzero(~marks)
        owners = np.searchsorted([place for place, _ in self.labels], missed, "right") - 1
        groups = owners if len(self.labels) > 1 else missed - np.arange(len(missed))
        _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
        for first, count in zip(firsts, counts, strict=True):
            yield Unexecuted(self.labels[owners[first]][1], int(pcs[missed[first]]), int(count))


def tallies_of(reached: ReachedCode) -> tuple[Tally, ...]:
    return tuple(
        Tally.of(f"{kernel.title} for {kernel.code_object.target.name}", kernel, spans)
        for kernel, spans in reached.items()
    )


def coverage_of(tallies: Iterable[Tally]) -> tuple[KernelCoverage, ...]:
    """One for each kernel."""
    by_kernel: dict[tuple[str, str], list[Tally]] = {}
    for tally in tallies:
        by_kernel.setdefault((tally.name, tally.code), []).append(tally)
    return tuple(reduce(Tally.__or__, each).coverage() for each in by_kernel.values())


def line_hits(reached: ReachedCode) -> LineHits:
    """Every line that has code in the kernels' files, even in a function that nothing called."""
    from difftest.codeobject.lines import SourceLines  # only those who ask for lines pay for pyelftools

    hits: dict[tuple[str, int], bool] = {}
    for code_object in dict.fromkeys(kernel.code_object for kernel in reached):
        spans = [span for kernel, each in reached.items() if kernel.code_object is code_object for span in each]
        with suppress(BadInputError):  # damaged DWARF must not cost the verdict
            places = SourceLines(code_object).places()
            for place, is_hit in zip(places.values(), _within(np.array([*places], np.uint64), spans), strict=True):
                hits[place] = hits.get(place, False) or bool(is_hit)
    return tuple((file, line, is_hit) for (file, line), is_hit in hits.items())


@lru_cache(maxsize=8)
def _instructions(kernel: Kernel) -> tuple[NDArray[np.int64], str]:
    """The pc of each, and a digest of them all."""
    from difftest.machine.native.boundaries import instruction_starts  # only a process that runs code pays for LLVM

    code_object, start = kernel.code_object, entry_pc(kernel)
    code = code_object.text[start - code_object.text_address : kernel.end - code_object.text_address]
    words = code[: len(code) & ~3].cast("I")
    last_used = next((at for at in reversed(range(len(words))) if words[at] not in _PADDING), 0)
    offsets = instruction_starts(code, code_object.target, kernel.wave_size)
    pcs = start + np.append(0, offsets[1 : offsets.searchsorted(4 * last_used, "right")])
    return pcs, hashlib.sha1(code, usedforsecurity=False).hexdigest()[:16]


def _within(pcs: NDArray[np.integer], spans: Collection[Span]) -> NDArray[np.bool_]:
    """`pcs` must ascend."""
    bounds = np.fromiter(itertools.chain.from_iterable(spans), pcs.dtype, 2 * len(spans))
    starts, ends = np.sort(pcs.searchsorted(bounds[::2])), np.sort(pcs.searchsorted(bounds[1::2], "right"))
    # Sorted apart, they cover the same places. Gaps then take turns with spans, once those are cut not to overlap.
    edges = np.concatenate([[0], np.stack([starts, ends], axis=1).ravel(), [len(pcs)]])
    edges[1:-1:2] = np.maximum(starts, edges[:-2:2])
    return np.repeat(np.arange(len(edges) - 1) & 1 == 1, edges[1:] - edges[:-1])


def _packed(marks: NDArray[np.bool_]) -> bytes:
    return zlib.compress(np.packbits(marks).tobytes(), 1)

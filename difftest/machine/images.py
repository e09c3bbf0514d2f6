"""A kernel's translated blocks on disk, so that the next process need not decode them, nor learn what to fuse."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import zstandard

from difftest.codeobject.kernel import Kernel
from difftest.jit.cache import code_folder, store, stored
from difftest.jit.compiler import host_identity
from difftest.jit.native import load_stored, symbol_at
from difftest.machine.blocks import CodeBlock, Entries
from difftest.machine.instrumentation import Instrument
from difftest.machine.native.handlers import Goto
from difftest.machine.start import register_counts

_FILES = 8192  # kernels share them, which bounds the cache


class _StoredBlock(msgspec.Struct, array_like=True):
    key: int
    counter: int
    pcs: list[int]
    modes: list[int]
    end: int
    goes_on: bool
    sizes: list[int]  # of the prologue, and of each entry's records
    runs: dict[int, list[int]]
    fused: dict[int, int]  # the number of each run's function


class _KernelImage(msgspec.Struct, array_like=True):
    identity: bytes
    extent: tuple[int, int]  # of the code that it depends on, which may lie outside the kernel
    digest: bytes  # of that code
    functions: list[str]
    blocks: list[_StoredBlock]
    records: bytes  # with a function's number in place of its address
    places: bytes  # the indices of those words
    notes: bytes  # the instrument's
    executions: dict[int, int]  # of hot blocks so far, by pc


_DECODER = msgspec.msgpack.Decoder(_KernelImage)


def _folder() -> Path:
    return code_folder(host_identity())


def _digest(kernel: Kernel, start: int, end: int) -> bytes:
    code = kernel.code_object
    return hashlib.sha256(code.text[max(start - code.text_address, 0) : end - code.text_address]).digest()


def _handler_places(entries: Entries, instrument: Instrument | None) -> Iterator[int]:
    parts = entries.parts.copy()
    *starts, end = itertools.accumulate(map(len, parts), initial=0)
    if entries.goes_on:
        parts[-1] = parts[-1][: -Goto.record_size]
        yield end - Goto.record_size
    for start, records in zip(starts, parts, strict=True):
        if records:
            yield from (start + each for each in (instrument.handler_places(records) if instrument else (0,)))


class ImageFile:
    def __init__(self, kernel: Kernel, instrument: Instrument | None, settings: str) -> None:
        """`settings` stands for all that shapes the translation, apart from the kernel and our own source."""
        self._kernel, self._instrument, code = kernel, instrument, kernel.code_object
        layout = kernel.entry, kernel.end, code.text_address, len(code.text), register_counts(kernel)
        described = repr((settings, kernel.name, kernel.descriptor, code.xnack, layout)).encode()
        self._identity = hashlib.sha256(described + _digest(kernel, kernel.entry, kernel.end)).digest()
        self._place = _folder(), f"image{int.from_bytes(self._identity) % _FILES}"

    def save(
        self, blocks: Sequence[CodeBlock], executions: Mapping[int, int], notes: bytes, inspected: Sequence[int]
    ) -> None:
        """`notes` are the instrument's, which has also looked at the `inspected` pcs."""
        numbers: dict[int, int] = {}
        kept, parts, places, size = [], list[bytes](), list[int](), 0
        for block in blocks:
            entries, own = block.entries, block.entries.parts
            fused = {first: numbers.setdefault(address, len(numbers)) for first, address in block.fused.items()}
            sizes, runs = list(map(len, own)), dict(block.runs)
            where = entries.pcs, entries.modes, entries.end, entries.goes_on
            kept.append(_StoredBlock(block.key, block.header.counter, *where, sizes, runs, fused))
            places += [(size + place) // 8 for place in _handler_places(entries, self._instrument)]
            parts, size = parts + own, size + sum(sizes)
        words = np.frombuffer(bytearray().join(parts), np.uint64)
        words[places] = [numbers.setdefault(address, len(numbers)) for address in words[places].tolist()]
        pcs = [*inspected, *(pc for each in kept for pc in (each.pcs[0], each.end))]
        extent = min(pcs), max(pcs)
        functions, listed = list(map(symbol_at, numbers)), np.array(places, np.uint32).tobytes()
        digest = _digest(self._kernel, *extent)
        image = _KernelImage(
            self._identity, extent, digest, functions, kept, words.tobytes(), listed, notes, dict(executions)
        )
        store(*self._place, zstandard.compress(msgspec.msgpack.encode(image), 1))

    def load(self) -> tuple[list[CodeBlock], Mapping[int, int], bytes]:
        """The blocks, whose entries are not decoded; their executions; the instrument's notes. There may be none."""
        if not (packed := stored(*self._place)):
            return [], {}, b""
        image = _DECODER.decode(zstandard.decompress(packed))
        is_ours = image.identity == self._identity and image.digest == _digest(self._kernel, *image.extent)
        if not (addresses := load_stored(image.functions) if is_ours else None):
            return [], {}, b""
        words, places = np.frombuffer(bytearray(image.records), np.uint64), np.frombuffer(image.places, np.uint32)
        words[places] = np.array(addresses, np.uint64)[words[places]]
        records, blocks, size = words.tobytes(), [], 0
        for each in image.blocks:
            start, size = size, size + sum(each.sizes)
            entries = Entries(each.pcs[0], each.pcs[-1], each.end, len(each.pcs), records[start:size])
            entries.pcs, entries.modes, entries.sizes, entries.goes_on = each.pcs, each.modes, each.sizes, each.goes_on
            blocks.append(block := CodeBlock(each.key, entries, each.counter, each.runs))
            for first in each.runs:
                block.start_run_with(first, addresses[each.fused[first]] if first in each.fused else None)
        return blocks, image.executions, image.notes

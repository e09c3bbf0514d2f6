"""Clang offload bundles, plain and compressed: one code object for each target."""

import re
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import zstandard

from difftest.errors import BadInputError, UnsupportedError
from difftest.large_bytes import filled_bytes

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_DECOMPRESSED_BYTES = 4 << 30

_NEXT_BUNDLE = re.compile(PLAIN_MAGIC + b"|" + COMPRESSED_MAGIC + rb"[\1-\x0f]\0[\0-\x0f]\0")
_COMPRESSED_PREFIX = struct.Struct("<4sHH")  # magic, version, method
# By version: the file's size, which the first lacks, and the plain size.
_COMPRESSED_HEADERS = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
_ZLIB, _ZSTD = 0, 1
_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the id that follows
_INDEX_BYTES = 1 << 16  # room for the entries of a thousand targets


def is_bundle(data: bytes | memoryview) -> bool:
    return bytes(data[: len(PLAIN_MAGIC)]).startswith((PLAIN_MAGIC, COMPRESSED_MAGIC))


class Bundle:
    """The first in `data`. It is expanded only as far as the entry that is asked for."""

    def __init__(self, data: memoryview, name: str) -> None:
        self._name, self._payload, self._plain_size = name, data, len(data)
        self._method: int | None = None
        self.entries: dict[str, slice] = {}  # the AMDGPU code objects by target id, such as `gfx90a:xnack-`
        self.size = 0  # or less, where the format does not say
        with self._reading():
            if data[: len(COMPRESSED_MAGIC)] == COMPRESSED_MAGIC:
                self._read_compressed_header(data)
            self._read_index(memoryview(self._plain(slice(0, min(_INDEX_BYTES, self._plain_size)))))

    def code(self, target_id: str) -> bytes:
        with self._reading():
            return self._plain(self.entries[target_id])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (struct.error, ValueError, zlib.error, zstandard.ZstdError) as error:
            raise BadInputError(f"{self._name}: the offload bundle is damaged or cut short ({error})") from error

    def _read_compressed_header(self, data: memoryview) -> None:
        _, version, self._method = _COMPRESSED_PREFIX.unpack_from(data)
        if version not in _COMPRESSED_HEADERS or self._method not in (_ZLIB, _ZSTD):
            kind = f"version {version}, method {self._method}"
            raise UnsupportedError(f"{self._name}: compressed bundles of {kind} are not supported")
        header = _COMPRESSED_HEADERS[version]
        *file_size, size = header.unpack_from(data)
        if size > MAX_DECOMPRESSED_BYTES:
            limit = MAX_DECOMPRESSED_BYTES
            raise BadInputError(f"{self._name}: the bundle expands to {size} bytes; the limit is {limit}")
        self._plain_size, self.size = size, max([header.size, *file_size])
        self._payload = data[header.size : self.size if file_size else None]
        if self.size > len(data):
            raise ValueError("it runs past the end")
        if self._method == _ZSTD and zstandard.frame_content_size(self._payload) not in (size, -1):
            raise ValueError("its header and its contents disagree on the size")

    def _plain(self, part: slice) -> bytes:
        def expand(room: memoryview) -> int:
            if self._method == _ZLIB:
                plain = zlib.decompressobj().decompress(self._payload, part.stop)
                room[: (size := len(plain))] = plain
            else:
                size = zstandard.ZstdDecompressor().stream_reader(self._payload).readinto(room)
            if size != part.stop:
                raise ValueError(f"it expands to {size} bytes, not {self._plain_size}")
            room[: size - part.start] = room[part]
            return int(size - part.start)

        return bytes(self._payload[part]) if self._method is None or not part.stop else filled_bytes(part.stop, expand)

    def _read_index(self, index: memoryview) -> None:
        if index[: len(PLAIN_MAGIC)] != PLAIN_MAGIC:
            raise ValueError("its contents are not a bundle")
        (count,) = _COUNT.unpack_from(index, len(PLAIN_MAGIC))
        end = position = len(PLAIN_MAGIC) + _COUNT.size
        for _ in range(count):
            offset, size, id_length = _ENTRY.unpack_from(index, position)
            position += _ENTRY.size + id_length
            if (end := max(end, position, offset + size)) > self._plain_size:
                raise ValueError("an entry runs past the end")
            if target_id := re.search(rb"amdgcn-.*?(gfx.*)", index[position - id_length : position]):
                self.entries[target_id[1].decode()] = slice(offset, offset + size)
        self.size = self.size or end


def bundles_in(data: memoryview, name: str) -> Iterator[Bundle]:
    """A linker lays them end to end, with padding."""
    while True:
        yield (bundle := Bundle(data, name))
        if not (following := _NEXT_BUNDLE.search(data, bundle.size)):
            return
        data = data[following.start() :]


def suitable_ids(target_ids: Collection[str], target: str | None) -> list[str]:
    wanted = target and target.strip().lower()
    return (
        [wanted] if wanted and wanted in target_ids else [id for id in target_ids if not wanted or _suits(id, wanted)]
    )


def _suits(entry: str, target: str) -> bool:
    """A feature that either of them leaves out may have any setting."""
    (processor, *features), (wanted, *settings) = entry.split(":"), target.split(":")
    opposites = {setting.translate(str.maketrans("+-", "-+")) for setting in settings}
    return processor == wanted and opposites.isdisjoint(features)

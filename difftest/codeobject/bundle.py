"""Clang offload bundles, plain and compressed: one code object for each target."""

import re
import struct
import zlib

import numpy as np
import zstandard

from difftest.errors import BadInputError, UnsupportedError

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_DECOMPRESSED_BYTES = 4 << 30

_COMPRESSED_PREFIX = struct.Struct("<4sHH")  # magic, version, method
# By version: the file's size, which the first lacks, and the plain size.
_COMPRESSED_HEADERS = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
_ZLIB, _ZSTD = 0, 1
_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<QQQ")  # offset, size, length of the id that follows


def is_bundle(data: bytes) -> bool:
    return data.startswith((PLAIN_MAGIC, COMPRESSED_MAGIC))


def bundle_entries(data: bytes, name: str) -> dict[str, memoryview]:
    """The AMDGPU code objects by target id, such as `gfx90a:xnack-`."""
    try:
        return _entries(_decompress(data, name) if data.startswith(COMPRESSED_MAGIC) else memoryview(data))
    except (struct.error, ValueError, zlib.error, zstandard.ZstdError) as error:
        raise BadInputError(f"{name}: the offload bundle is damaged or cut short ({error})") from error


def choose_entry(entries: dict[str, memoryview], target: str | None, name: str) -> memoryview:
    wanted = target and target.strip().lower()
    if wanted in entries:
        return entries[wanted]
    matches = [entry for entry in entries if wanted is None or _suits(entry, wanted)]
    if len(matches) == 1:
        return entries[matches[0]]
    if not entries:
        raise BadInputError(f"{name}: the offload bundle holds no AMDGPU code")
    problem = "holds several targets" if matches else f"holds no code for {target}"
    raise BadInputError(f"{name}: the offload bundle {problem}; set the target to one of {', '.join(entries)}")


def _suits(entry: str, target: str) -> bool:
    """A feature that either of them leaves out may have any setting."""
    (processor, *features), (wanted, *settings) = entry.split(":"), target.split(":")
    opposites = {setting.translate(str.maketrans("+-", "-+")) for setting in settings}
    return processor == wanted and opposites.isdisjoint(features)


def _decompress(data: bytes, name: str) -> memoryview:
    _, version, method = _COMPRESSED_PREFIX.unpack_from(data)
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise UnsupportedError(f"{name}: compressed bundles of version {version}, method {method} are not supported")
    header = _COMPRESSED_HEADERS[version]
    *_, file_size, plain_size = len(data), *header.unpack_from(data)
    if plain_size > MAX_DECOMPRESSED_BYTES:
        raise BadInputError(f"{name}: the bundle expands to {plain_size} bytes; the limit is {MAX_DECOMPRESSED_BYTES}")
    payload = memoryview(data)[header.size : file_size]
    if method == _ZLIB:
        plain = memoryview(zlib.decompressobj().decompress(payload, plain_size + 1))
    elif zstandard.frame_content_size(payload) in (plain_size, -1):
        room = np.empty(plain_size + 1, np.uint8).data  # numpy asks for huge pages, which halves the time
        plain = room[: zstandard.ZstdDecompressor().stream_reader(payload).readinto(room)]
    else:
        raise ValueError("its header and its contents disagree on the size")
    if len(plain) != plain_size:
        raise ValueError(f"it expands to {len(plain)} bytes, not {plain_size}")
    return plain


def _entries(data: memoryview) -> dict[str, memoryview]:
    if data[: len(PLAIN_MAGIC)] != PLAIN_MAGIC:
        raise ValueError("its contents are not a bundle")
    (count,) = _COUNT.unpack_from(data, len(PLAIN_MAGIC))
    position = len(PLAIN_MAGIC) + _COUNT.size
    entries = {}
    for _ in range(count):
        offset, size, id_length = _ENTRY.unpack_from(data, position)
        position += _ENTRY.size + id_length
        if max(position, offset + size) > len(data):
            raise ValueError("an entry runs past the end")
        if target_id := re.search(rb"amdgcn-.*?(gfx.*)", data[position - id_length : position]):
            entries[target_id[1].decode()] = data[offset : offset + size]
    return entries

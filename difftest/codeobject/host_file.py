"""Finds the GPU code in a host's executable, shared library or object file."""

import struct

import numpy as np

from difftest.errors import BadInputError

ELF_MAGIC = b"\x7fELF"
NEEDS_LINKING = "was compiled with -fgpu-rdc, so its GPU code is still LLVM bitcode; give the linked program or library"

_ARCHIVE_MAGIC = b"!<arch>\n"
_ELF64_LITTLE_ENDIAN, _AMDGPU = ELF_MAGIC + b"\2\1", struct.pack("<H", 224)
_SECTION_TABLE = struct.Struct("<40xQ12xHH")  # its offset, its length, and the section that holds the names
_SECTION = np.dtype(
    {"names": ["name", "type", "offset", "size", "link"], "formats": ["<u4", "<u4", "<u8", "<u8", "<u4"]}
    | {"offsets": [0, 4, 24, 32, 40], "itemsize": 64}
)  # type: ignore[call-overload]
_NO_BITS, _IN_FIRST_SECTION = 8, 0xFFFF
_BITCODE_SECTIONS = b"__CLANG_OFFLOAD_BUNDLE__hip", b".llvm.offloading"


def is_host_file(data: memoryview) -> bool:
    return data[:8] == _ARCHIVE_MAGIC or (data[:6] == _ELF64_LITTLE_ENDIAN and data[18:20] not in (_AMDGPU, b""))


def fat_binaries(data: memoryview, name: str) -> list[memoryview]:
    """The contents of `.hip_fatbin`: an offload bundle for each translation unit, in the order of linking."""
    if data[:8] == _ARCHIVE_MAGIC:
        raise BadInputError(f"{name} is a static library; take the .o file out with `ar x`, and give that")
    try:
        sections = _sections(data)
    except (struct.error, ValueError, IndexError, OverflowError) as error:
        raise BadInputError(f"{name}: the ELF file is damaged or cut short ({error})") from error
    if found := [contents for title, contents in sections if title == b".hip_fatbin"]:
        return found
    if any(title.startswith(_BITCODE_SECTIONS) for title, _ in sections):
        raise BadInputError(f"{name} {NEEDS_LINKING}")
    raise BadInputError(f"{name} is an ELF file for a host, not an AMDGPU code object, and it holds no HIP kernels")


def _sections(data: memoryview) -> list[tuple[bytes, memoryview]]:
    """pyelftools takes seconds over an object file of templates, which has a section for each function."""
    start, length, names = _SECTION_TABLE.unpack_from(data)
    if not start:
        return []
    first = np.frombuffer(data, _SECTION, 1, start)[0]
    table = np.frombuffer(data, _SECTION, length or int(first["size"]), start).tolist()
    if any(offset + size > len(data) for _, kind, offset, size, _ in table[1:] if kind != _NO_BITS):
        raise ValueError("a section runs past the end")
    *_, offset, size, _ = table[first["link"] if names == _IN_FIRST_SECTION else names]
    titles = bytes(data[offset : offset + size])
    return [
        (titles[title : titles.find(0, title)], data[offset : offset + size])
        for title, kind, offset, size, _ in table
        if kind != _NO_BITS
    ]

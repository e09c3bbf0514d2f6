"""Gives a linked code object room for more code or more scratch, or another target. No address changes."""

import struct
from dataclasses import replace

import msgspec
import numpy as np
from elftools.elf.constants import P_FLAGS, SH_FLAGS

from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.codeobject.metadata import index_metadata
from difftest.errors import BadInputError, UnsupportedError
from difftest.isa.targets import Target

_PROGRAM = np.dtype(
    [("type", "<u4"), ("flags", "<u4")]
    + [(name, "<u8") for name in ("offset", "address", "physical", "file_size", "size", "alignment")]
)
_SECTION = np.dtype(
    [("name", "<u4"), ("type", "<u4")]
    + [(name, "<u8") for name in ("flags", "address", "offset", "size", "links", "alignment", "entry_size")]
)
_TABLE_OFFSETS, _TABLE_COUNTS = 32, 56  # in the ELF header
_MACHINE, _GENERIC_VERSION = 48, 51  # bytes of e_flags
_NULL, _LOAD = 0, 1
_PAGE = 4096
_MOST_ABSORBED_BYTES = 256 << 20


def with_room(code_object: CodeObject, size: int) -> tuple[CodeObject, range]:
    """Also gives the new addresses. The code's segment grows over the segments after it, and takes in their bytes."""
    if not code_object.text:
        raise BadInputError(f"{code_object.name} holds no code")
    elf = bytearray(code_object.elf)
    table_offsets = struct.unpack_from("<2Q", elf, _TABLE_OFFSETS)
    counts = struct.unpack_from("<HxxH", elf, _TABLE_COUNTS)
    programs, sections = (
        np.frombuffer(code_object.elf, dtype, count, offset).copy()
        for dtype, count, offset in zip((_PROGRAM, _SECTION), counts, table_offsets, strict=True)
    )
    loads = (programs["type"] == _LOAD) & (programs["size"] > 0)
    ends = programs["address"] + programs["size"]
    text = programs[
        np.argmax(loads & (programs["address"] <= code_object.text_address) & (code_object.text_address < ends))
    ]
    old_end, cut = int(text["address"] + text["file_size"]), int(text["offset"] + text["file_size"])
    start = -(-int(ends[loads].max()) // _PAGE) * _PAGE
    if start - old_end > _MOST_ABSORBED_BYTES:
        raise UnsupportedError(
            f"{code_object.name}: cannot add code past more than {_MOST_ABSORBED_BYTES >> 20} MiB of variables"
        )
    inserted = bytearray(-(-(start + size - old_end) // _PAGE) * _PAGE)
    for later in np.flatnonzero(loads & (programs["address"] > text["address"])):
        address, length = int(programs[later]["address"]), int(programs[later]["file_size"])
        inserted[address - old_end : address - old_end + length] = code_object.read(address, length)
        text["flags"] |= programs[later]["flags"] & P_FLAGS.PF_W
        programs[later]["type"] = _NULL
    for table in programs, sections:
        table["offset"][table["offset"] >= cut] += len(inserted)
    text["size"] = text["file_size"] = start + size - int(text["address"])
    code = np.flatnonzero(sections["flags"] & SH_FLAGS.SHF_EXECINSTR)
    last = sections[code[sections["address"][code].argmax()]]
    last["size"] = start + size - int(last["address"])
    for table, offset in zip((programs, sections), table_offsets, strict=True):
        elf[offset : offset + table.nbytes] = table.tobytes()
    struct.pack_into("<2Q", elf, _TABLE_OFFSETS, *(each + len(inserted) * (each >= cut) for each in table_offsets))
    elf[cut:cut] = inserted
    return CodeObject(bytes(elf), code_object.name), range(start, start + size)


def with_scratch(kernel: Kernel, size: int) -> Kernel:
    """`size` is for each lane. HIP takes it from the metadata, and not from the descriptor."""
    code_object, key = kernel.code_object, ".private_segment_fixed_size"
    if key in kernel.metadata:
        note = bytes(index_metadata(code_object.notes)[kernel.metadata[".symbol"]])
        old, new = (msgspec.msgpack.encode({key: value})[1:] for value in (kernel.metadata[key], size))
        if len(old) != len(new) or old not in note:
            raise UnsupportedError(f"the metadata of {kernel.name} has no room for a scratch size of {size}")
        code_object = CodeObject(code_object.elf.replace(note, note.replace(old, new)), code_object.name)
    return replace(kernel, code_object=code_object, descriptor=kernel.descriptor.with_scratch(size))


def relabelled(elf: bytes, target: Target) -> bytes:
    changed = bytearray(elf)
    changed[_MACHINE], changed[_GENERIC_VERSION] = target.elf_machine, target.is_generic
    return bytes(changed)

"""The MessagePack notes that describe kernels. A file holds one for all its kernels, or one for each."""

import struct
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

_NOTE_HEADER = struct.Struct("<III")  # name size, content size, type
_NT_AMDGPU_METADATA = 32
MAX_KERNARG_BYTES = 1 << 20

KernargBytes = Annotated[int, msgspec.Meta(ge=0, le=MAX_KERNARG_BYTES)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


def _dotted(field: str) -> str:
    return f".{field}"


class Argument(msgspec.Struct, frozen=True, rename=_dotted):
    offset: KernargBytes
    size: KernargBytes
    value_kind: str
    name: str = ""
    value_type: str = ""

    @property
    def is_hidden(self) -> bool:
        return self.value_kind.startswith("hidden_")


class Signature(msgspec.Struct, frozen=True, rename=_dotted):
    args: tuple[Argument, ...] = ()
    kernarg_segment_size: KernargBytes = 0
    # What a launch must keep to. Zeros leave it open.
    reqd_workgroup_size: tuple[_Count, _Count, _Count] = (0, 0, 0)
    max_flat_workgroup_size: _Count = 0
    cluster_dims: tuple[_Count, _Count, _Count] = (0, 0, 0)


class _Identity(msgspec.Struct, rename=_dotted):
    symbol: str


class _ElfNote(msgspec.Struct):
    kernels: list[msgspec.Raw] = msgspec.field(name="amdhsa.kernels", default_factory=list)


class _PrintfNote(msgspec.Struct):
    formats: list[str] = msgspec.field(name="amdhsa.printf", default_factory=list)


def index_metadata(note_sections: Iterable[memoryview]) -> dict[str, msgspec.Raw]:
    """Each kernel's metadata, still encoded, by the name of its descriptor's symbol."""
    decode_note = msgspec.msgpack.Decoder(_ElfNote).decode
    decode_identity = msgspec.msgpack.Decoder(_Identity).decode
    return {
        decode_identity(kernel).symbol: kernel
        for section in note_sections
        for note in _metadata_notes(section)
        for kernel in decode_note(note).kernels
    }


def printf_formats(note_sections: Iterable[memoryview]) -> list[str]:
    notes = (note for section in note_sections for note in _metadata_notes(section))
    return [each for note in notes for each in msgspec.msgpack.decode(note, type=_PrintfNote).formats]


def _metadata_notes(section: memoryview) -> Iterator[memoryview]:
    # pyelftools takes a tenth of a second over a thousand notes.
    position = 0
    while position + _NOTE_HEADER.size <= len(section):
        name_size, size, note_type = _NOTE_HEADER.unpack_from(section, position)
        name = position + _NOTE_HEADER.size
        content = name + _padded(name_size)
        if note_type == _NT_AMDGPU_METADATA and bytes(section[name : name + name_size]) == b"AMDGPU\0":
            yield section[content : content + size]
        position = content + _padded(size)


def _padded(size: int) -> int:
    return (size + 3) & ~3

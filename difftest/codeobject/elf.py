"""A linked AMDGPU ELF file, and its image in memory."""

import copy
import hashlib
import io
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.structs import ELFStructs
from numpy.typing import NDArray

from difftest.codeobject.host_file import ELF_MAGIC, NEEDS_LINKING
from difftest.codeobject.symbols import SymbolTable
from difftest.errors import BadInputError, UnsupportedError
from difftest.isa.targets import TARGETS, Target

MAX_IMAGE_BYTES = 4 << 30

_BITCODE_MAGIC = b"BC\xc0\xde"
_OSABI_OFFSET, _OSABI_HSA = 7, 64
_VERSIONS = {2: 4, 3: 5, 4: 6}  # code object version by EI_ABIVERSION
_MACHINE_MASK, _XNACK_SHIFT, _SRAMECC_SHIFT = 0xFF, 8, 10
_FEATURE_SETTINGS = (False, None, False, True)  # unsupported, any, off, on
_FLAGS, _ANY, _OFF = slice(48, 52), 1, 2

_ELF64_RELA = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_NONE, _ABS32_LO, _ABS32_HI, _ABS64, _ABS32, _RELATIVE64 = 0, 1, 2, 3, 6, 13
_RELOCATED_BYTES = {
    _ABS32_LO: slice(0, 4),
    _ABS32_HI: slice(4, 8),
    _ABS32: slice(0, 4),
    _ABS64: slice(0, 8),
    _RELATIVE64: slice(0, 8),
}


class Segment(NamedTuple):
    address: int  # in the ELF file
    data: NDArray[np.uint8]
    writable: bool


@cache
def _structs() -> ELFStructs:
    """ELFFile would make them anew for each file, and import all of DWARF."""
    structs = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs("ET_DYN", "EM_AMDGPU")
    return structs


class ElfFile:
    name: str
    elf: bytes
    version: int
    target: Target
    sramecc: bool | None  # None where the code suits either setting
    xnack: bool | None
    text_address: int
    text: memoryview

    def __init__(self, elf: bytes, name: str) -> None:
        self.name = name
        self.elf = elf
        if elf.startswith(_BITCODE_MAGIC):
            raise BadInputError(f"{name} {NEEDS_LINKING}")
        if not elf.startswith(ELF_MAGIC):
            raise BadInputError(f"{name} is neither an ELF code object nor an offload bundle")
        try:
            self._read_headers(io.BytesIO(elf))
        except (ELFError, ValueError, OverflowError, IndexError) as error:
            raise BadInputError(f"{name}: the ELF file is damaged or cut short ({error})") from error

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} for {self.target.name}>"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.elf).hexdigest()

    @cached_property
    def symbols(self) -> SymbolTable:
        tables = self._sections_of("SHT_SYMTAB") or self._sections_of("SHT_DYNSYM")
        if not tables:
            raise BadInputError(f"{self.name} has no symbol table, so its kernels cannot be found")
        return self._symbol_table(tables[0])

    @property
    def notes(self) -> list[memoryview]:
        return [self._contents(section) for section in self._sections_of("SHT_NOTE")]

    def read(self, address: int, size: int) -> memoryview:
        """The file's bytes at an ELF address."""
        return self._view(self.file_offset(address, size), size)

    def patched(self, changes: Mapping[int, bytes]) -> Self:
        """A copy with other bytes at these ELF addresses, which must not overlap. The headers are not read again."""
        pieces, done, clone = list[bytes | memoryview](), 0, copy.copy(self)
        for offset, data in sorted((self.file_offset(address, len(data)), data) for address, data in changes.items()):
            pieces += self._view(done, offset - done), data
            done = offset + len(data)
        vars(clone).pop("digest", None)
        clone.elf = b"".join([*pieces, memoryview(self.elf)[done:]])
        clone.text = clone.read(self.text_address, len(self.text))
        return clone

    def file_offset(self, address: int, size: int) -> int:
        for load in self._loads:
            if load.p_vaddr <= address <= load.p_vaddr + load.p_filesz - size:
                return int(load.p_offset + address - load.p_vaddr)
        raise BadInputError(f"{self.name}: address {address:#x} lies outside the file's segments")

    @property
    def image_size(self) -> int:
        return int(max(load.p_vaddr + load.p_memsz for load in self._loads))

    def segments(self, load_address: int) -> list[Segment]:
        """The image with ELF address 0 at `load_address`. Segments that nothing changes are read-only views."""
        patches = list(self._relocations(load_address))
        segments = []
        for load in self._loads:
            data = np.frombuffer(self._view(load.p_offset, load.p_filesz), np.uint8)
            writable = bool(load.p_flags & P_FLAGS.PF_W)
            own = [
                (address - load.p_vaddr, value)
                for address, value in patches
                if load.p_vaddr <= address <= load.p_vaddr + load.p_memsz - len(value)
            ]
            if writable or own or load.p_memsz > load.p_filesz:
                contents, data = data, self._zeros(load.p_memsz)
                data[: len(contents)] = contents
            for offset, value in own:
                data[offset : offset + len(value)] = np.frombuffer(value, np.uint8)
            segments.append(Segment(load.p_vaddr, data, writable))
        return segments

    def _zeros(self, size: int) -> NDArray[np.uint8]:
        try:
            return np.zeros(size, np.uint8)
        except MemoryError as error:
            raise BadInputError(f"{self.name}: there is not enough memory for a segment of {size:,} bytes") from error

    def _read_headers(self, stream: io.BytesIO) -> None:
        structs = _structs()
        file = struct_parse(structs.Elf_Ehdr, stream)
        self._check_kind(file)
        self.version = _VERSIONS[file["e_ident"]["EI_ABIVERSION"]]
        self.target = self._target(file["e_flags"] & _MACHINE_MASK)
        self.xnack = _FEATURE_SETTINGS[file["e_flags"] >> _XNACK_SHIFT & 3]
        self.sramecc = _FEATURE_SETTINGS[file["e_flags"] >> _SRAMECC_SHIFT & 3]

        # Bare headers: pyelftools' section objects parse whole hash tables as they are made.
        def headers(layout: Any, start: int, size: int, count: int) -> list[Any]:
            if count and size != layout.sizeof():
                raise ValueError(f"a header has {size} bytes, not {layout.sizeof()}")
            return [struct_parse(layout, stream, start + index * size) for index in range(count)]

        self._sections = headers(structs.Elf_Shdr, file["e_shoff"], file["e_shentsize"], file["e_shnum"])
        programs = headers(structs.Elf_Phdr, file["e_phoff"], file["e_phentsize"], file["e_phnum"])
        self._loads = [program for program in programs if program.p_type == "PT_LOAD" and program.p_memsz]
        self._check_segments()
        code = [section for section in self._sections if section.sh_flags & SH_FLAGS.SHF_EXECINSTR]
        self.text_address = min((section.sh_addr for section in code), default=0)
        text_end = max((section.sh_addr + section.sh_size for section in code), default=0)
        self.text = self.read(self.text_address, text_end - self.text_address) if code else memoryview(b"")

    def _check_segments(self) -> None:
        spans = sorted((load.p_vaddr, load.p_vaddr + load.p_memsz) for load in self._loads)
        if any(end > MAX_IMAGE_BYTES for _, end in spans):
            raise BadInputError(f"{self.name}: a segment ends past the limit of {MAX_IMAGE_BYTES >> 30} GiB")
        if any(load.p_filesz > load.p_memsz for load in self._loads):
            raise ValueError("a segment is smaller than its contents")
        if any(end > start for (_, end), (start, _) in pairwise(spans)):
            raise ValueError("its segments overlap")

    def _check_kind(self, file: Any) -> None:
        kind = file["e_machine"], file["e_ident"]["EI_CLASS"], file["e_ident"]["EI_DATA"]
        if kind != ("EM_AMDGPU", "ELFCLASS64", "ELFDATA2LSB"):
            raise BadInputError(f"{self.name} is an ELF file for {file['e_machine']}, not an AMDGPU code object")
        if file["e_type"] != "ET_DYN":
            raise BadInputError(f"{self.name} is not linked; link it with `ld.lld -shared`")
        if self.elf[_OSABI_OFFSET] != _OSABI_HSA or file["e_ident"]["EI_ABIVERSION"] not in _VERSIONS:
            raise UnsupportedError(f"{self.name}: only HSA code objects of versions 4 to 6 are supported")

    def _target(self, machine: int) -> Target:
        for target in TARGETS.values():
            if target.elf_machine == machine:
                return target
        raise UnsupportedError(
            f"{self.name} is for an unsupported GPU (EF_AMDGPU_MACH {machine:#x}); the targets are {', '.join(TARGETS)}"
        )

    def _relocations(self, load_address: int) -> Iterator[tuple[int, bytes]]:
        for section in self._sections_of("SHT_RELA"):
            if not section.sh_flags & SH_FLAGS.SHF_ALLOC:
                continue
            symbols = self._symbol_table(self._linked(section))
            rows = np.frombuffer(self._contents(section), _ELF64_RELA, section.sh_size // _ELF64_RELA.itemsize)
            for address, kind, symbol, addend in rows[rows["type"] != _NONE].tolist():
                if kind not in _RELOCATED_BYTES:
                    raise UnsupportedError(f"{self.name}: dynamic relocations of type {kind} are not supported")
                try:
                    base = load_address if kind == _RELATIVE64 else symbols.resolve(symbol, load_address)
                except IndexError as error:
                    raise BadInputError(f"{self.name}: a relocation names a symbol that is not there") from error
                if base is None:
                    raise BadInputError(f"{self.name} needs {symbols.name_of(symbol)}, which it does not define")
                yield address, ((base + addend) % 2**64).to_bytes(8, "little")[_RELOCATED_BYTES[kind]]

    def _symbol_table(self, section: Any) -> SymbolTable:
        strings = self._linked(section)
        end = strings.sh_offset + len(self._contents(strings))
        return SymbolTable(self.elf, self._contents(section), range(strings.sh_offset, end))

    def _sections_of(self, section_type: str) -> list[Any]:
        return [section for section in self._sections if section.sh_type == section_type]

    def _linked(self, section: Any) -> Any:
        if section.sh_link >= len(self._sections):
            raise BadInputError(f"{self.name}: a section refers to section {section.sh_link}, which is not there")
        return self._sections[section.sh_link]

    def _contents(self, section: Any) -> memoryview:
        return self._view(section.sh_offset, section.sh_size)

    def _view(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self.elf):
            raise BadInputError(f"{self.name}: the ELF file is cut short: it ends before byte {offset + size}")
        return memoryview(self.elf)[offset : offset + size]


def with_xnack_off(elf: bytes) -> bytes:
    """Code that was built for either setting, marked as being for `xnack-`. Other code stays as it is."""
    flags = int.from_bytes(elf[_FLAGS], "little")
    if flags >> _XNACK_SHIFT & 3 == _ANY:
        flags ^= (_ANY ^ _OFF) << _XNACK_SHIFT
    return elf[: _FLAGS.start] + flags.to_bytes(4, "little") + elf[_FLAGS.stop :]

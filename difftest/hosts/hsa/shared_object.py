"""Links one small x86-64 object into a shared library, so that no linker need be installed."""

import io
import struct
from typing import Any

from elftools.elf.elffile import ELFFile

_PAGE = 4096
_HEADERS = 64 + 4 * 56
_PC_RELATIVE, _THROUGH_GOT = (2, 4), (9, 41, 42)  # kinds of relocation
_JUMP = b"\xff\x25"  # through a pointer at a distance
_GLOBAL, _FUNCTION, _GLOB_DAT = 0x10, 2, 6


class _Image(bytearray):
    """The file is mapped as it lies, so an offset is also an address."""

    def put(self, data: bytes, alignment: int = 8) -> int:
        self += bytes(-len(self) % alignment) + data
        return len(self) - len(data)


def shared_object(code: bytes, soname: str, version: str) -> bytes:
    """Each global function is exported under that version. What it leaves undefined must be a function of libc."""
    elf: Any = ELFFile(io.BytesIO(code))
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    imports = [each.name for each in symbols if each.name and each["st_shndx"] == "SHN_UNDEF"]
    exports = [each for each in symbols if each["st_info"]["bind"] == "STB_GLOBAL" and each.name not in imports]
    image, places = _Image(_HEADERS), dict[int, int]()

    def place_sections(writable: bool) -> None:
        for index, section in enumerate(elf.iter_sections()):
            if section["sh_flags"] & 3 == 2 + writable and section.name != ".eh_frame":
                places[index] = image.put(section.data(), 64)

    place_sections(writable=False)
    stubs = {name: image.put(_JUMP + bytes(4)) for name in imports}
    data_start = image.put(b"", _PAGE)
    place_sections(writable=True)
    slots = {name: image.put(bytes(8)) for name in imports}
    for name, stub in stubs.items():
        struct.pack_into("<i", image, stub + len(_JUMP), slots[name] - (stub + len(_JUMP) + 4))
    for section in elf.iter_sections("SHT_RELA"):
        for each in section.iter_relocations() if section["sh_info"] in places else ():
            symbol, at = symbols[each["r_info_sym"]], places[section["sh_info"]] + each["r_offset"]
            assert each["r_info_type"] in _PC_RELATIVE + _THROUGH_GOT
            own = slots if each["r_info_type"] in _THROUGH_GOT else stubs
            target = own[symbol.name] if symbol.name in own else places[symbol["st_shndx"]] + symbol["st_value"]
            struct.pack_into("<i", image, at, target + each["r_addend"] - at)
    addresses = {each.name: places[each["st_shndx"]] + each["st_value"] for each in exports}
    dynamic = _add_dynamic_tables(image, slots, addresses, soname, version)
    segments = [
        (1, 5, 0, data_start),
        (1, 6, data_start, len(image)),
        (2, 6, dynamic, len(image)),
        (0x6474E551, 6, 0, 0),
    ]
    image[:64] = struct.pack("<16s2HI3QI6H", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 0, 0, 64, 56, len(segments), 64, 0, 0)
    for nth, (kind, flags, start, end) in enumerate(segments):  # code, data, PT_DYNAMIC, and a stack that is not code
        struct.pack_into("<2I6Q", image, 64 + 56 * nth, kind, flags, *[start] * 3, *[end - start] * 2, _PAGE)
    return bytes(image)


def _add_dynamic_tables(
    image: _Image, slots: dict[str, int], exports: dict[str, int], soname: str, version: str
) -> int:
    """Returns the address of the dynamic section, which comes last."""
    names, strings = [*slots, *exports], _Image(1)
    text = {name: strings.put(name.encode() + b"\0", 1) for name in (*names, soname, version, "libc.so.6")}
    symbols = (
        struct.pack("<IBBHQQ", text[name], _GLOBAL | _FUNCTION, 0, name in exports, exports.get(name, 0), 0)
        for name in names
    )
    buckets, chains = [0] * len(names), [0]
    for index, name in enumerate(names, 1):
        bucket = _hash(name) % len(buckets)
        chains.append(buckets[bucket])
        buckets[bucket] = index
    relocations = [struct.pack("<QIIq", at, _GLOB_DAT, index, 0) for index, at in enumerate(slots.values(), 1)]
    definitions = struct.pack("<4H5I", 1, 1, 1, 1, _hash(soname), 20, 28, text[soname], 0)
    definitions += struct.pack("<4H5I", 1, 0, 2, 1, _hash(version), 20, 0, text[version], 0)
    entries = {
        1: text["libc.so.6"],  # NEEDED
        14: text[soname],
        4: image.put(struct.pack(f"<{2 + len(buckets) + len(chains)}I", len(buckets), len(chains), *buckets, *chains)),
        5: image.put(bytes(strings)),
        10: len(strings),
        6: image.put(bytes(24) + b"".join(symbols)),
        11: 24,
        7: image.put(b"".join(relocations)),
        8: 24 * len(relocations),
        9: 24,
        0x6FFFFFF0: image.put(struct.pack(f"<{1 + len(names)}H", 0, *[1] * len(slots), *[2] * len(exports))),  # VERSYM
        0x6FFFFFFC: image.put(definitions),
        0x6FFFFFFD: 2,
        0: 0,
    }
    return image.put(b"".join(struct.pack("<2Q", *entry) for entry in entries.items()))


def _hash(name: str) -> int:
    """System V's."""
    value = 0
    for byte in name.encode():
        value = (value << 4) + byte
        value = (value ^ value >> 24 & 0xF0) & 0x0FFF_FFFF
    return value

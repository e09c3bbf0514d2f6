"""Source lines, from a code object's DWARF."""

import io
import os
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct.core import ConstructError, Struct

from difftest.codeobject.inlining import inlined_calls
from difftest.codeobject.kernel import CodeObject
from difftest.errors import BadInputError

_Place = tuple[PurePosixPath, int]
_SOURCE_SUFFIXES = (".s", ".asm", ".inc", ".cl", ".hip", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".py")
_LARGEST_FILE = 64 << 20
_LONGEST_LINE = 300
_LIBRARY = re.compile(r"/triton/(language|experimental)/|/usr/include/|/rocm[^/]*/include/|/lib/clang/")
_PATH_FORMS = "DW_FORM_string", "DW_FORM_line_strp", "DW_FORM_strp"
# pyelftools checks little of DWARF, so damage shows as whatever it trips over.
_DWARF_DAMAGE = (
    ELFError, DWARFError, ConstructError, zlib.error, ArithmeticError, AssertionError, AttributeError, LookupError,
    NotImplementedError, RecursionError, TypeError, ValueError,
)  # fmt: skip


class SourceLines:
    def __init__(self, code_object: CodeObject) -> None:
        self._places: dict[int, _Place | None] = {}
        self._files: dict[int, list[PurePosixPath]] = {}  # by the offset of their unit
        try:
            if b".debug_line\0" in code_object.elf:
                self._read_tables(code_object.elf)
        except _DWARF_DAMAGE as error:
            raise BadInputError(f"{code_object.name}: its DWARF line table is damaged ({error})") from error
        self._addresses = sorted(self._places)
        self._folder = Path(code_object.name).parent
        self._read = cache(_lines_of)

    def at(self, pc: int) -> str:
        """Such as `gemm.cl:12`; empty if the instruction has no line."""
        place = self._place_of(pc)
        return f"{place[0].name}:{place[1]}" if place else ""

    def line_at(self, pc: int, may_quote: Callable[[Path], bool] | None = None) -> tuple[str, int, str] | None:
        """The file, the line's number, and its text if the file is at hand."""
        place = self._place_of(pc)
        return place and self.line_in(*place, may_quote)

    def line_in(
        self, named: PurePosixPath, number: int, may_quote: Callable[[Path], bool] | None
    ) -> tuple[str, int, str]:
        path = Path(os.path.normpath(self._folder / named))
        lines = self._read(path) if may_quote is None or may_quote(path) else []
        text = lines[number - 1].decode(errors="replace").expandtabs(4).strip() if number <= len(lines) else ""
        return (
            str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path),
            number,
            text[:_LONGEST_LINE],
        )

    def places(self) -> dict[int, tuple[str, int]]:
        """The file and line of each row of the table, by ascending pc."""
        named = ((pc, self._places[pc]) for pc in self._addresses)
        whole = cache(lambda file: os.path.normpath((self._folder / file).absolute()))
        return {pc: (whole(place[0]), place[1]) for pc, place in named if place}

    def _place_of(self, pc: int) -> _Place | None:
        """Code that was inlined from a library counts as the user's line that called it."""
        following = bisect_right(self._addresses, pc)
        place = self._places[self._addresses[following - 1]] if following else None
        if place and _is_library(place[0]):
            return next((caller for pcs, caller in reversed(self._users_calls) if pc in pcs), place)
        return place

    @cached_property
    def _users_calls(self) -> list[tuple[range, _Place]]:
        with suppress(*_DWARF_DAMAGE):  # the library's own line will do
            calls = ((call, self._files[call.unit][call.file]) for call in inlined_calls(self._dwarf))
            return [(call.pcs, (file, call.line)) for call, file in calls if call.line > 0 and not _is_library(file)]
        return []

    def _read_tables(self, elf: bytes) -> None:
        from elftools.elf.elffile import ELFFile  # slow to import, and most code has no DWARF

        self._dwarf = dwarf = ELFFile(io.BytesIO(elf)).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        for unit in dwarf.iter_CUs():
            if (start := unit.get_top_DIE().attributes.get("DW_AT_stmt_list")) and dwarf.debug_line_sec:
                _refuse_empty_entries(dwarf.debug_line_sec.stream, start.value, unit.structs)
            if not (program := dwarf.line_program_for_CU(unit)):
                continue
            self._files[unit.cu_offset] = files = _files_of(program)
            for state in filter(None, (entry.state for entry in program.get_entries())):
                if state.end_sequence:
                    self._places.setdefault(state.address, None)
                else:
                    self._places[state.address] = (files[state.file], state.line) if state.line > 0 else None


@lru_cache(maxsize=256)
def _is_library(file: PurePosixPath) -> bool:
    return bool(_LIBRARY.search(str(file)))


def _lines_of(path: Path) -> list[bytes]:
    """A code object can name any file, and reports get published, so only what is plainly source is read."""
    with suppress(OSError, ValueError, RuntimeError):
        if path.resolve().suffix.lower() in _SOURCE_SUFFIXES and path.is_file() and path.stat().st_size < _LARGEST_FILE:
            return path.read_bytes().split(b"\n")
    return []


def _files_of(program: Any) -> list[PurePosixPath]:
    skipped = [] if program["version"] >= 5 else [b""]  # before version 5, both tables count from 1
    folders = [each.decode(errors="replace") for each in (*skipped, *program["include_directory"])]
    named = (
        PurePosixPath(folders[each.dir_index], each.name.decode(errors="replace")) for each in program["file_entry"]
    )
    return [*[PurePosixPath()] * len(skipped), *named]


def _refuse_empty_entries(stream: IO[bytes], start: int, structs: Any) -> None:
    """A version 5 header can list 2**64 folders or files of no bytes each, and pyelftools would read them all."""
    fields = structs.Dwarf_lineprog_header.subcons
    for place in (place for place, field in enumerate(fields) if field.name.endswith("_entry_format")):
        stream.seek(start)
        head = Struct("head", *fields[: place + 1], structs.Dwarf_uleb128("count")).parse_stream(stream)
        forms = {column.form for column in head[fields[place].name] or ()}
        if head.version >= 5 and head["count"] and forms.isdisjoint(_PATH_FORMS):
            raise ValueError("its header has entries with no bytes for a path")

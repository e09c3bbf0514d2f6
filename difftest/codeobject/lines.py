"""Source lines, from a code object's DWARF."""

import io
from bisect import bisect_right
from pathlib import PurePosixPath

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

from difftest.codeobject.elf import CodeObject
from difftest.errors import BadInputError


class SourceLines:
    def __init__(self, code_object: CodeObject) -> None:
        try:
            self._places = _places(code_object.elf) if b".debug_line\0" in code_object.elf else {}
        except (ELFError, DWARFError, IndexError) as error:
            raise BadInputError(f"{code_object.name}: its DWARF line table is damaged ({error})") from error
        self._addresses = sorted(self._places)

    def at(self, pc: int) -> str:
        """Such as `gemm.cl:12`; empty if the instruction has no line."""
        following = bisect_right(self._addresses, pc)
        return self._places[self._addresses[following - 1]] if following else ""


def _places(elf: bytes) -> dict[int, str]:
    dwarf, places = ELFFile(io.BytesIO(elf)).get_dwarf_info(), dict[int, str]()
    for program in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        first_file = 0 if program["version"] >= 5 else 1
        for state in filter(None, (entry.state for entry in program.get_entries())):
            if state.end_sequence:
                places.setdefault(state.address, "")
                continue
            name = PurePosixPath(program["file_entry"][state.file - first_file].name.decode(errors="replace")).name
            places[state.address] = f"{name}:{state.line}" if state.line else ""
    return places

"""The text that TensileLite prints under TENSILE_DB=0x40."""

import re
from dataclasses import dataclass, replace

from difftest.workload.model import Dim3, covering_workgroups

Arguments = tuple[tuple[str, bytes], ...]  # end to end, by their names in lower case; padding has no name

_KERNEL = re.compile(r"(?<!\S)Kernel (\w+)\s*$")
_TRIPLE = r"\((\d{1,10}), (\d{1,10}), (\d{1,10})\)"
_GRID = re.compile(rf"l{_TRIPLE} x g{_TRIPLE}(?: = {_TRIPLE})?")
_ARGUMENT = re.compile(r"\[(\d{1,7})\.\.(\d{1,7})\] (?:<padding>|(\w+):((?: [0-9a-fA-F]{2}\b)*))")
_TABLE_HEADING = "Grouped gemm argsPtr kernels:"


@dataclass(frozen=True)
class LoggedLaunch:
    kernel: str
    workgroup_size: Dim3
    workgroups: Dim3
    arguments: Arguments = ()
    table: Arguments = ()  # what the host last wrote to device memory for this kernel, if it is a grouped GEMM


def read_launches(text: str) -> tuple[list[tuple[int, LoggedLaunch]], list[int]]:
    """Each with the number of its first line. Also the lines that hold only a launch's name, or only its grid."""
    halves: list[int] = []
    launches: list[tuple[int, LoggedLaunch, _LogBlock]] = []
    tables: dict[str, _LogBlock] = {}
    heading: tuple[int, str] | None = None
    block: _LogBlock | None = None
    awaits_name = False
    for number, line in enumerate(text.splitlines(), 1):
        if _TABLE_HEADING in line:
            block, awaits_name = _LogBlock(), True
        elif match := _KERNEL.search(line):
            halves += heading[:1] if heading else ()
            heading = number, match[1]
        elif match := _GRID.search(line):
            if not heading:
                halves.append(number)
                block = None
                continue
            a, b, c, x, y, z, *items = map(int, filter(None, match.groups()))
            if items:  # they are what is launched: a grouped GEMM logs the workgroups of its last member
                x, y, z = covering_workgroups((items[0], items[1], items[2]), (a, b, c))
            (start, kernel), heading, block = heading, None, _LogBlock()
            table = tuple(tables[kernel].arguments) if kernel in tables else ()
            launches.append((start, LoggedLaunch(kernel, (a, b, c), (x, y, z), table=table), block))
        elif block and (match := _ARGUMENT.search(line)):
            if not block.add(match):
                block.arguments.clear()  # the others may be another launch's
                block = None
        elif block and awaits_name and line.strip():
            tables[line.split()[-1]], awaits_name = block, False
    halves += heading[:1] if heading else ()
    return [(start, replace(launch, arguments=tuple(block.arguments))) for start, launch, block in launches], halves


class _LogBlock:
    """A run of argument lines."""

    def __init__(self) -> None:
        self.arguments: list[tuple[str, bytes]] = []
        self._end = 0

    def add(self, line: re.Match[str]) -> bool:
        """Whether the line follows on from the last."""
        offset, size = int(line[1]), int(line[2]) - int(line[1]) + 1
        value = bytes.fromhex(line[4]) if line[3] else bytes(max(size, 0))
        if offset != self._end or len(value) != size:
            return False
        self.arguments.append(((line[3] or "").lower(), value))
        self._end += size
        return True

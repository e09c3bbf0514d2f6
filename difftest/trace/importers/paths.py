"""Captures that give each wave's pcs, but not which wave it was: rocprofv3's thread traces and gem5's logs."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from difftest.errors import BadInputError
from difftest.files import read_text
from difftest.trace.importers.text import numbered_lines

GEM5_LINE = re.compile(r"wave\[(?P<wave>\d+)\] Executing inst: .*\(pc: (?P<pc>0x[0-9a-f]+); seqNum", re.IGNORECASE)

_CODE_LINE, _CODE_ADDRESS, _EXECUTED_LINE = 2, 5, 4  # columns
_UNRESOLVED = 0  # the line of an instruction whose pc the decoder lost; the path is known only up to there


@dataclass(frozen=True)
class PathCapture:
    name: str
    waves: dict[str, list[int]]  # by the tool's name for each: distances from its first instruction, in order


class _Code(msgspec.Struct):
    code: list[list[Any]] | None = None


class _Wave(msgspec.Struct):
    instructions: list[list[Any]] | None = None


class _WaveFile(msgspec.Struct):
    wave: _Wave


def is_thread_trace(folder: Path) -> bool:
    return (folder / "code.json").is_file()


def read_thread_trace(folder: Path) -> PathCapture:
    path, waves = folder / "code.json", {}
    try:
        code = msgspec.json.decode(read_text(path), type=_Code).code or []
        addresses = {row[_CODE_LINE]: int(row[_CODE_ADDRESS]) for row in code if not str(row[0]).startswith(";")}
        for path in sorted(folder.glob("se*_wv*.json")):
            executed = msgspec.json.decode(read_text(path), type=_WaveFile).wave.instructions
            lines = takewhile(lambda line: line != _UNRESOLVED, (row[_EXECUTED_LINE] for row in executed or ()))
            waves[path.stem] = [addresses[line] for line in lines]
    except KeyError as error:
        raise BadInputError(f"{path} names line {error}, which code.json lacks") from error
    except (msgspec.DecodeError, ValueError, IndexError, TypeError, OverflowError, RecursionError) as error:
        raise BadInputError(f"{path} is not as rocprofv3 --att writes it: {error}") from error
    return _from_first(folder, waves)


def read_gem5(path: Path) -> PathCapture:
    waves: dict[str, list[int]] = {}
    for _, text in numbered_lines(path):
        if match := GEM5_LINE.search(text):
            waves.setdefault(f"wave[{match['wave']}]", []).append(int(match["pc"], 16))
    return _from_first(path, waves)


def _from_first(path: Path, waves: dict[str, list[int]]) -> PathCapture:
    if not any(waves.values()):
        raise BadInputError(f"{path} holds no wave that executed an instruction")
    if any(not 0 <= min(pcs) <= max(pcs) < 2**63 for pcs in waves.values() if pcs):
        raise BadInputError(f"{path} holds a pc that is not an address")
    return PathCapture(str(path), {name: [pc - pcs[0] for pc in pcs] for name, pcs in waves.items() if pcs})

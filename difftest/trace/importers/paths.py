"""Captures that give each wave's pcs, but not which wave it was: rocprofv3's thread traces and gem5's logs."""

import re
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from difftest.errors import BadInputError
from difftest.files import numbered_lines, read_text

Reads = dict[tuple[str, int], dict[int, int]]  # by register file and number in the SIMD, and then by lane

GEM5_LINE = re.compile(r"wave\[(?P<wave>\d+)\] Executing inst: .*\(pc: (?P<pc>0x[0-9a-f]+); seqNum", re.IGNORECASE)

_GEM5_DEED = re.compile(r"\b(Read|Write) [vs]\[")
_GEM5_VALUE = re.compile(
    r"(?:WV\[|Id)(?P<wave>\d+)\]? (?P<file>[vs])\[(?P<number>\d{1,6})\](?:\[(?P<lane>\d\d?)\])?"
    r" = (?P<value>0x[0-9a-f]{1,8}|0)\b"
)
_CODE_LINE, _CODE_ADDRESS, _EXECUTED_LINE = 2, 5, 4  # columns
_UNRESOLVED = 0  # the line of an instruction whose pc the decoder lost; the path is known only up to there


@dataclass(frozen=True)
class PathCapture:
    name: str
    waves: dict[str, list[int]]  # by the tool's name for each: distances from its first instruction, in order
    reads: dict[str, list[Reads]] = field(default_factory=dict)  # for each of those, where the log has any


class _Code(msgspec.Struct):
    code: list[list[Any]] | None = None


class _LoggedWave(msgspec.Struct):
    instructions: list[list[Any]] | None = None


class _WaveFile(msgspec.Struct):
    wave: _LoggedWave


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
    """Values count only if they are read at the tick of their wave's latest instruction, and so are its operands."""
    waves: dict[str, list[int]] = {}
    reads: dict[str, list[Reads]] = {}
    executing, is_read = ("", ""), False
    for _, text in numbered_lines(path):
        tick = text.partition(":")[0]
        if value := _GEM5_VALUE.search(text):
            if is_read and (tick, name := f"wave[{value['wave']}]") == executing:
                lanes = reads[name][-1].setdefault((value["file"], int(value["number"])), {})
                lanes.setdefault(int(value["lane"] or 0), int(value["value"], 16))
        elif match := GEM5_LINE.search(text):
            executing = tick, (name := f"wave[{match['wave']}]")
            waves.setdefault(name, []).append(int(match["pc"], 16))
            reads.setdefault(name, []).append({})
        elif deed := _GEM5_DEED.search(text):
            is_read = deed[1] == "Read"
            executing = executing if is_read else ("", "")  # a later read may be of its own result
    return replace(_from_first(path, waves), reads={name: own for name, own in reads.items() if any(own)})


def _from_first(path: Path, waves: dict[str, list[int]]) -> PathCapture:
    if not any(waves.values()):
        raise BadInputError(f"{path} holds no wave that executed an instruction")
    if any(not 0 <= min(pcs) <= max(pcs) < 2**63 for pcs in waves.values() if pcs):
        raise BadInputError(f"{path} holds a pc that is not an address")
    return PathCapture(str(path), {name: [pc - pcs[0] for pc in pcs] for name, pcs in waves.items() if pcs})

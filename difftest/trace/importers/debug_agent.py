"""The ROCr Debug Agent's dump: each stopped wave's registers at one instant."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from difftest.errors import BadInputError
from difftest.files import numbered_lines
from difftest.trace.arrays import Array

WAVE_LINE = re.compile(r"(?P<name>wave_\d+): pc=(?P<pc>0x[0-9a-f]+)", re.IGNORECASE)

_LOADED = re.compile(r"loaded at: \[(0x[0-9a-f]+)-(0x[0-9a-f]+)\]")
_VECTOR = re.compile(r"([va]\d+):((?:\s+\[\d+\] [0-9a-f]{8}\b)*)")
_SCALAR = re.compile(r"\b(s\d+|m0|exec|vcc): ([0-9a-f]{8}|[0-9a-f]{16})\b")


@dataclass
class StoppedWave:
    name: str
    address: int
    registers: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Dump:
    name: str
    waves: list[tuple[int, StoppedWave]]  # each with its pc as an ELF address


def read_dump(path: Path) -> Dump:
    waves: list[StoppedWave] = []
    images: set[range] = set()
    for number, line in numbered_lines(path):
        text = line.lower()
        if heading := WAVE_LINE.match(text):
            waves.append(StoppedWave(heading["name"], int(heading["pc"], 16)))
        elif loaded := _LOADED.match(text):
            images.add(range(int(loaded[1], 16), int(loaded[2], 16)))
        elif waves and (vector := _VECTOR.match(text)):
            values = [int(word, 16) for word in vector[2].split()[1::2]]
            if len(values) not in (32, 64):
                raise BadInputError(f"{path}, line {number}: {vector[1]} has {len(values)} lanes, not 32 or 64")
            waves[-1].registers[vector[1]] = np.array(values, np.uint32)
        elif waves:
            for name, digits in _SCALAR.findall(text):
                names = [f"{name}_lo", f"{name}_hi"] if name in ("exec", "vcc") else [name]
                words = np.frombuffer(bytes.fromhex(digits)[::-1], np.uint32)
                waves[-1].registers.update(zip(names, words[:, None], strict=False))
    placed = [(wave.address - image.start, wave) for wave in waves for image in images if wave.address in image]
    if not placed:
        raise BadInputError(f"{path} has no `loaded at:` line for the code that its waves stopped in")
    return Dump(str(path), placed)

"""The options that choose part of a run, for recording or for showing."""

import re
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from difftest.errors import BadInputError
from difftest.trace.header import Filter

_NUMBER = r"(0[xX][0-9a-fA-F]{1,15}|\d{1,18})"


@Parameter(name="*", group="Trace filters (each may be repeated)")
@dataclass(frozen=True, kw_only=True)
class RowOptions:
    workgroup: Annotated[tuple[str, ...], Parameter(help="X or X,Y,Z.")] = ()
    wave: Annotated[tuple[str, ...], Parameter(help="A wave's number in its workgroup.")] = ()
    pc: Annotated[tuple[str, ...], Parameter(help="A or A-B, such as 0x1600-0x16f0.")] = ()

    def filter(self) -> Filter:
        pcs = [_numbers("--pc", text, "A[-B]", "-", 2) for text in self.pc]
        for bounds in pcs:
            if bounds[0] > bounds[-1]:
                raise BadInputError(f"--pc {bounds[0]:#x}-{bounds[-1]:#x} is an empty range")
        return Filter(
            workgroups=tuple(map(workgroup_in, self.workgroup)),
            waves=tuple(_numbers("--wave", text, "a number", ",", 1)[0] for text in self.wave),
            pcs=tuple((bounds[0], bounds[-1]) for bounds in pcs),
        )


NO_SELECTION = RowOptions()


def workgroup_in(text: str) -> tuple[int, int, int]:
    x, y, z, *_ = *_numbers("--workgroup", text, "X[,Y,Z]", ",", 3), 0, 0
    return x, y, z


def _numbers(option: str, text: str, form: str, separator: str, most: int) -> list[int]:
    parts = [part.strip() for part in text.split(separator)]
    if len(parts) > most or not all(re.fullmatch(_NUMBER, part) for part in parts):
        raise BadInputError(f"{option} takes {form}, in decimal or as 0x..., not {text!r}")
    return [int(part, 16 if "x" in part.lower() else 10) for part in parts]

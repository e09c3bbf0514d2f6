"""What one opcode makes of its encoding: the operands that it has, their widths, and the modifiers that it shows.

In a table a shape is one line of four parts:

    _e64; vdst:1h src0:1h:f16 src1:2/1:b32; neg=01 op_sel=013 clamp; filler=0x4000

The parts are the mnemonic's suffix, the operands in printed order, the modifiers, and notes. A modifier with a bit for
each source lists the bit behind each printed place, or "-" for a fixed 0. After "!" its usual value is all ones.
"""

from functools import cache
from typing import NamedTuple


class OperandShape(NamedTuple):
    """Written `key:dwords:style`."""

    key: str  # of a slot, or of a modifier that is printed among the operands
    dwords: tuple[int, ...] = ()  # for each of the target's wave sizes, or one for all; none for a modifier
    is_half: bool = False  # a 16-bit register, marked `h`
    style: str = ""  # how a constant is printed here; by wave size where that matters, as f64/b32

    def at_wave_size(self, index: int) -> "OperandShape":
        """`index` counts among the target's wave sizes."""
        styles = self.style.split("/")
        return self._replace(dwords=self.dwords[index : index + 1] or self.dwords, style=styles[index % len(styles)])

    def __str__(self) -> str:
        dwords = "/".join(map(str, self.dwords)) + "h" * self.is_half
        return f"{self.key}:{dwords}:{self.style}".rstrip(":")


class Shape(NamedTuple):
    suffix: str
    operands: tuple[OperandShape, ...]
    modifiers: dict[str, str]  # with their places, if any
    filler: int = 0  # bits that mean nothing, but that LLVM wants set
    halves: str = "always"  # when .l and .h are printed: always, never, or if one is high

    def __str__(self) -> str:
        modifiers = (f"{key}={places}" if places else key for key, places in self.modifiers.items())
        notes = [f"filler={self.filler:#x}"] * bool(self.filler) + [f"halves={self.halves}"] * (self.halves != "always")
        parts = (self.suffix, " ".join(map(str, self.operands)), " ".join(modifiers), " ".join(notes))
        return "; ".join(parts).rstrip("; ") or ";"


@cache
def parse_shape(line: str) -> Shape:
    suffix, operands, modifiers, notes = f"{line};;;".split(";")[:4]
    noted = _assignments(notes)
    return Shape(
        suffix,
        tuple(map(_parse_operand, operands.split())),
        _assignments(modifiers),
        int(noted.get("filler", "0"), 16),
        noted.get("halves", "always"),
    )


def _assignments(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (item.partition("=") for item in text.split())}


def _parse_operand(text: str) -> OperandShape:
    key, dwords, style = f"{text}::".split(":")[:3]
    widths = tuple(int(width) for width in dwords.removesuffix("h").split("/") if width)
    return OperandShape(key, widths, dwords.endswith("h"), style)

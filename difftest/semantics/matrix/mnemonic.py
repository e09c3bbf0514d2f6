"""What the name of a matrix instruction says, and the scales of one that has them."""

import re
from collections.abc import Callable
from typing import NamedTuple

from difftest.jit.control import when
from difftest.jit.floats import F32
from difftest.jit.values import U32, UNSIGNED, Value
from difftest.semantics.alu.operands import TYPES
from difftest.semantics.facts import EXACT, Accuracy, Implicit, Pipe, Terms
from difftest.semantics.matrix.operands import Unpacked, unpacked
from difftest.semantics.registry import E, expand, instruction
from difftest.state.step import WaveStep

FP8_PAIRS = "{fp8,bf8}_{fp8,bf8}"
_NAME = re.compile(
    r"v_(?P<family>[a-z]+)_(?:scale\d*_)?(?P<result>[a-z]+\d+)(?P<addend>f32)?_(?P<rows>\d+)x\d+x(?P<depth>\d+)_?"
    r"(?:\d+b_)?(?P<a>[a-z\d]+)(?:_1k|_(?P<b>\w+))?"
)


class Mnemonic(NamedTuple):
    result: type[Value]
    addend: type[Value]
    rows: int
    depth: int
    factors: tuple[str, str]
    is_sparse: bool


def parse(mnemonic: str) -> Mnemonic:
    name = _NAME.fullmatch(mnemonic)
    assert name
    return Mnemonic(
        TYPES[name["result"]],
        TYPES[name["addend"] or name["result"]],
        int(name["rows"]),
        int(name["depth"]),
        (name["a"], name["b"] or name["a"]),
        name["family"].endswith("mac"),
    )


def matrix(patterns: str, accuracy: Accuracy = EXACT) -> Callable[[E], E]:
    def register(emit: E) -> E:
        for each in expand(patterns):
            _, _, rows, depth, factors, is_sparse = parse(each)
            terms, reads = (
                Terms(depth, factors, rows, is_sparse),
                Implicit.DESTINATION if is_sparse else Implicit.NOTHING,
            )
            instruction(each, pipe=Pipe.MATRIX, accuracy=accuracy, terms=terms, reads=reads)(emit)
        return emit

    return register


def unpacked_scales(
    step: WaveStep, role: str, decoded: Callable[[U32], F32], chosen_byte: int | None = None
) -> Unpacked:
    """An element for each byte. All of them count, unless the instruction chooses one."""
    constant = None
    if not step.is_vector(role):
        # Sources differ on which bytes of a scalar count, and on what an inline 0 means.
        bits = step.read(role, UNSIGNED[32 * step.dwords(role)])
        byte, counted = bits & 0xFF, -1 if chosen_byte is None else 0xFF << 8 * chosen_byte
        with when((byte == 0) | ((bits ^ byte * 0x0101_0101_0101_0101) & counted != 0), likely=False):
            step.refuse("a scalar matrix scale that is zero, or whose bytes differ,")
        constant = bits.to(U32)
    return unpacked(step, role, 8, lambda byte: (decoded(byte),), constant=constant)

"""What the name of a matrix instruction says."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from difftest.jit.values import Value
from difftest.semantics.alu.operands import TYPES
from difftest.semantics.facts import EXACT, Accuracy, Implicit, Pipe, Terms
from difftest.semantics.registry import E, expand, instruction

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
            terms = Terms(depth, factors, rows, is_sparse)
            reads = Implicit.DESTINATION if is_sparse else Implicit.NOTHING
            facts: dict[str, Any] = {"accuracy": accuracy, "terms": terms, "reads": reads}
            instruction(each, pipe=Pipe.MATRIX, obeys_float_mode=True, **facts)(emit)  # integers heed FP16_OVFL
        return emit

    return register

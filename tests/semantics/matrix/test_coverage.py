"""The tests here take their opcodes from patterns. This one fails if an opcode that executes fits none."""

from difftest.semantics.catalog import definitions
from tests.semantics.matrix.operands import TARGETS, opcodes
from tests.semantics.matrix.products import product_opcodes
from tests.semantics.matrix.test_dot import dot_opcodes
from tests.semantics.matrix.test_minifloats import NARROWING, WIDENING

MARKS = "mfma", "smfmac", "wmma", "swmmac", "_dot", "fp8", "bf8", "fp6", "bf6", "fp4"


def test_every_opcode_that_executes_is_tested():
    tested = set()
    for target in TARGETS:
        tested.update(
            product_opcodes(target), dot_opcodes(target), opcodes(target, WIDENING), opcodes(target, NARROWING)
        )
    assert tested == {name for name in definitions() if any(mark in name for mark in MARKS)}

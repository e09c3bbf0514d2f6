"""Each half of a dual instruction does what it does alone, and reads its sources before the other writes."""

import random
from itertools import cycle

import pytest

from difftest.isa.instruction import Family, Instruction, Kind
from difftest.isa.opcodes import all_forms
from difftest.isa.targets import TARGETS
from tests.semantics.alu.oracle import Oracle
from tests.semantics.alu.table import model_of
from tests.semantics.alu.trials import USUAL_MODE, Trial, assembly, difference, random_state, varied_trial
from tests.semantics.bench import run_each


def crossed(first, second, destination):
    """The second half reads the first one's destination, and they share the one literal."""
    literal = next((operand for operand in first.operands.values() if operand.kind is Kind.LITERAL), None)
    operands = {
        role: literal or operand if operand.kind is Kind.LITERAL else operand
        for role, operand in second.operands.items()
    }
    operands["src0"] = operands["src0"]._replace(kind=Kind.VGPR, number=first.operands["vdst"].number)
    operands["vdst"] = operands["vdst"]._replace(number=destination)
    return second._replace(operands=operands)


@pytest.mark.parametrize(("name", "encoding"), [("gfx1100", "vopd"), ("gfx1250", "vopd"), ("gfx1250", "vopd3")])
def test_every_half(name, encoding):
    target, rng = TARGETS[name], random.Random(name + encoding)
    xs, ys = (
        [
            varied_trial(form, target, 32, rng).instruction
            for form in all_forms(target)
            if form.encoding.name == encoding + side and model_of(form.name)
        ]
        for side in "xy"
    )
    cases, expected = [], []
    for x, y, _ in zip(cycle(xs), cycle(ys), range(max(len(xs), len(ys)))):
        y = crossed(x, y, destination=15)
        dual = Instruction("v_dual", Family.DUAL, max(x.size, y.size), {}, {}, halves=(x, y), encoding=encoding)
        state = random_state(y, 32, False, rng) | random_state(x, 32, False, rng)
        after_x, after_y = (Oracle(half, target, 32, USUAL_MODE).after(state) for half in (x, y))
        cases.append((assembly(Trial(dual), target, 32), state))
        expected.append(after_x | {"v15": after_y["v15"]})
    results = zip(cases, expected, run_each(name, cases), strict=True)
    assert [difference(state, after, left) for (_, state), after, left in results] == [None] * len(cases)
    assert len(cases) > 10

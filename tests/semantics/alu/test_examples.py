"""Runs the worked examples, through LLVM's assembler."""

import numpy as np
import pytest

from difftest.errors import DifftestError
from difftest.isa.targets import TARGETS
from difftest.state.assumptions import Assumption
from tests.semantics.alu.examples import ASSUMING, CLOCKS, EXAMPLES, STOPS
from tests.semantics.alu.lane_examples import LANE_EXAMPLES
from tests.semantics.bench import run, run_each

WORKED = EXAMPLES + LANE_EXAMPLES


def run_examples(machine, examples, **settings):
    target, _, lanes = machine.partition("/")
    cases = [(example.assembly.replace(";", "\n"), example.given) for example in examples]
    return run_each(target, cases, lanes=int(lanes or 0), agprs=2 * TARGETS[target].accumulators, **settings)


def named(example):
    return example.assembly[:40]


def mismatches(example, left):
    lanes = left.v.shape[1]
    wanted = {"exec": -1} | example.given | example.expected
    for file in "vas":
        for index, found in enumerate(getattr(left, file)):
            if (found != np.array(wanted.get(f"{file}{index}", 0)) % 2**32).any():
                yield f"{example.assembly}: {file}{index} is {found}"
    for name in "scc", "vcc", "exec":
        if getattr(left, name) != wanted.get(name, 0) % 2**lanes:
            yield f"{example.assembly}: {name} is {getattr(left, name):#x}"


@pytest.mark.parametrize("tier", ["handlers", "fused"])
@pytest.mark.parametrize("machine", sorted({machine for example in WORKED for machine in example.machines.split()}))
def test_examples(machine, tier, monkeypatch):
    monkeypatch.setenv("DIFFTEST_TIER", tier)
    examples = [example for example in WORKED if machine in example.machines.split()]
    results = zip(examples, run_examples(machine, examples), strict=True)
    assert [line for example, left in results for line in mismatches(example, left)] == []


@pytest.mark.parametrize("example", STOPS, ids=named)
def test_stop(example):
    with pytest.raises(DifftestError, match=example.expected):
        run_examples(example.machines, [example])


@pytest.mark.parametrize("example", CLOCKS, ids=named)
def test_clocks_advance_and_ids_stay(example):
    first, second = run_examples(example.machines, [example._replace(given={"s0": 99})] * 2)
    assert second.s[0] > first.s[0] if example.expected == "advances" else first.s[0] == second.s[0] == 0
    assert first.assumptions == (Assumption.CLOCK.value,)


@pytest.mark.parametrize("example", ASSUMING, ids=named)
def test_open_behaviour_is_reported_only_when_relied_on(example):
    (left,) = run_examples(example.machines, [example])
    assert list(left.assumptions) == [assumption.value for assumption in example.expected]


def test_each_operand_takes_its_own_high_register_bits():
    assembly = """
        s_set_vgpr_msb 0x40
        v_mov_b32 v7, 32.0
        v_mov_b32 v8, 2.0
        s_set_vgpr_msb 0x01
        v_mov_b32_dpp v0, v7 quad_perm:[1,0,3,2]
        s_set_vgpr_msb 0x04
        v_sub_f32 v1, v7, v7
        v_dual_mov_b32 v2, v7 :: v_dual_mul_f32 v3, 0.5, v8
        s_set_vgpr_msb 0x10
        v_fma_f32 v4, v7, v7, v7
        v_fmamk_f32 v5, v7, 0x40400000, v7
        s_set_vgpr_msb 0x40
        v_fmac_f32 v8, v7, v7
        s_set_vgpr_msb 0x01
        v_mov_b32 v6, v8
        s_set_vgpr_msb 0
    """
    left = run("gfx1250", assembly, {"v7": np.float32([3])}, directives="next_free_vgpr=272")
    assert left.v[:9].view(np.float32).T.tolist() == [[32, -29, 3, 1, 41, 41, 11, 3, 0]] * 32

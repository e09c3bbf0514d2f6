"""Naming an instruction when the right build is other code, or when there are only right outputs."""

import re
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import bisect, load_workload, render, run, why
from difftest.isa.encoder import encode
from tests.analysis.subjects import finished
from tests.trials import SEED, builds
from tests.trials.mutations import chosen_mutation

GEMM = Path(__file__).resolve().parents[2] / "corpus/gemm"
LANES = 64
NUMBERS = np.random.default_rng(0).integers(1 << 20, 1 << 31, LANES).astype(np.uint32)


@pytest.fixture
def built(tmp_path):
    """A wave in which lane `i` runs the statements. They begin on line 3."""

    def build(statements, *options, x=NUMBERS, target="gfx942"):
        kind, path = {"u": "uint", "f": "float"}[x.dtype.kind], tmp_path / f"{len(list(tmp_path.iterdir()))}.cl"
        head = f"kernel void k(global const {kind} *x, global {kind} *out) {{\nuint i = get_local_id(0);\n"
        path.write_text(f"{head}{statements}\n}}")
        kernel = difftest.load(path, target, options=["-gline-tables-only", *options])["k"]
        return kernel.workload(workgroups=1, workgroup_size=len(x), args=[x.copy(), np.zeros_like(x)])

    return build


def output_of(workload):
    return list(workload.buffers)[-1]


def test_the_readmes_fault_is_found_from_its_outputs(tmp_path):
    run(GEMM / "faulty.toml", save=tmp_path)
    verdict = bisect(GEMM / "gemm.toml", tmp_path)
    assert (verdict.suspects[0].pc, verdict.suspects[0].change) == (0x1740, "v_and_b32_e32 v2, 3, v1")
    assert "weak" not in verdict.summary


def test_an_expectation_tells_which_build_is_wrong(built):
    right, wrong = built("out[i] = (x[i] >> 3) * x[i ^ 1];", "-O0"), built("out[i] = (x[i] >> 4) * x[i ^ 1];")
    difftest.expect(right, output_of(right), (NUMBERS >> 3) * NUMBERS[np.arange(LANES) ^ 1], poison=False)
    verdict = bisect(right, wrong)
    assert (verdict.divergence.certainty, verdict.divergence.only_on, verdict.suspects[0].side) == ("suspected", 1, 1)
    assert re.fullmatch(r"v_lshrrev_b32\w* v\d+, 3, v\d+", verdict.suspects[0].change)
    assert "B is taken to be the wrong build" in render(verdict, "text")


def test_the_other_builds_values_cure_what_no_small_change_can(built):
    rest = "\nout[i] = (part ^ x[i ^ 1]) * x[i ^ 2];"
    wrong = built("uint part = __builtin_bitreverse32(x[i]);" + rest)
    verdict = bisect(wrong, built("uint part = x[i] * x[i] * 0x12345u;" + rest, "-O0"))
    assert verdict.divergence.instruction.startswith("v_bfrev_b32")
    assert "With the other build's values in place" in verdict.summary
    right = NUMBERS * NUMBERS * np.uint32(0x12345)
    assert [int(each.values[1], 16) for each in verdict.divergence.differences] == right.tolist()


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("access", ["out[i ^ MASK] = x[i];", "out[i] = x[i ^ MASK];"])
def test_an_access_out_of_bounds_in_one_build_has_a_cause(built, access, side):
    sides = built(access, "-DMASK=65"), built(access, "-DMASK=1", "-O0")
    verdict = bisect(*sides[:: -1 if side else 1])
    assert (verdict.verdict, verdict.divergence.certainty) == ("diverge", "suspected")
    assert f"{'BA'[side]} runs cleanly, but in {'AB'[side]}" in verdict.summary
    assert verdict.divergence.instruction.startswith("v_xor_b32")
    assert verdict.divergence.symptom.instruction.startswith("global_")


@pytest.mark.parametrize(
    ("wrong", "right", "culprit"),
    [
        ("(uint)(short)x[i]", NUMBERS & 0xFFFF, "sext"),
        ("x[i] & 0xff", NUMBERS & 0x1FF, "v_bfe|BYTE_0"),
        (
            "x[i] < x[i ^ 1] ? 77 : 9",
            np.where(NUMBERS[np.arange(LANES) ^ 1] < NUMBERS, 77, 9).astype(np.uint32),
            "v_cmp|v_cndmask",
        ),
    ],
    ids=["extension", "narrowing", "comparison"],
)
def test_a_fault_far_from_the_store_is_reached_from_expect(built, wrong, right, culprit):
    workload = built(f"uint h = {wrong};\nfor (int k = 0; k < 9; k++) h = (h ^ h >> 7) * 0x2c1b3c6du + k;\nout[i] = h;")
    for k in range(9):
        right = (right ^ right >> 7) * np.uint32(0x2C1B3C6D) + np.uint32(k)
    difftest.expect(workload, output_of(workload), right)
    assert re.search(culprit, bisect(workload).suspects[0].instruction)


def test_outputs_that_no_change_gives_are_weak_evidence(built):
    workload = built("out[i] = x[i] * x[i ^ 1];")
    difftest.expect(workload, output_of(workload), NUMBERS[::-1] // 7)
    verdict = bisect(workload)
    assert "The evidence is weak" in verdict.summary
    assert not any(each.change for each in verdict.suspects)


def test_skipping_the_store_is_no_cure(built):
    """The right value is 0, which the buffer holds from the start."""
    wrong, right = built("if (!i) out[0] = x[0] | x[1];"), built("if (!i) out[0] = x[0] & x[1];", "-O0")
    for each in wrong, right:
        next(iter(each.buffers.values())).data[:2] = 0x12340000, 0x5678
    cured = [each.instruction for each in bisect(wrong, right).suspects if each.change]
    assert re.match("[sv]_or_b32", cured[0])
    assert not any(re.match("s_cbranch|v_cmp|s_and_saveexec", each) for each in cured)


def test_no_instruction_is_named_where_many_changes_cure_a_lone_element(built):
    verdict = bisect(built("if (!i) out[0] = x[0] < x[1];"), built("if (!i) out[0] = x[0] > x[1];", "-O0"))
    assert sum(bool(each.change) for each in verdict.suspects) > 1
    assert verdict.divergence.instruction.startswith("global_store")


def test_a_truth_table_is_mended_in_several_rows_at_once(built):
    def with_table(table, *options):
        call = f"__builtin_amdgcn_bitop3_b32(x[i], x[i ^ 1], x[i ^ 2], {table})"
        return built(f"out[i] = {call} * x[i ^ 3];", *options, target="gfx950")

    assert bisect(with_table(0xCA), with_table(0x1E, "-O0")).suspects[0].change.endswith("bitop3:0x1e")


def test_a_hint_in_place_of_a_barrier_is_suspected():
    subject = builds.subject_named("transpose", "gfx1100")
    barrier = chosen_mutation(subject, "^s_barrier")
    kernel = barrier.kernel
    hint = encode(kernel.instruction_at(barrier.pc)._replace(name="s_decperflevel"), kernel.code_object.target, 32)
    verdict = bisect(subject.workload.with_kernel(0, kernel.patched({barrier.pc: hint})), subject.other)
    assert barrier.pc in [each.pc for each in verdict.suspects[:3]]


@pytest.mark.parametrize("ask", [builds.against_build, builds.against_expect])
def test_a_drawn_fault_gets_no_wrong_answer(ask):
    result = builds.trial({"blur": builds.TUNED["blur"]}, ask, SEED, 0)
    assert result.answer.startswith("diverge") and not result.grade.is_wrong, result


SIGMOID = """float power = __builtin_amdgcn_exp2f(x[i]);
float share = power * __builtin_amdgcn_rcpf(power + 1);
out[i] = share + 2;"""


def inputs_with(value):
    x = np.linspace(-3, 3, LANES, dtype=np.float32)
    x[5] = value
    return x


def test_a_nan_is_traced_to_its_maker_and_to_the_infinity_behind_it(built):
    workload = built(SIGMOID, "-ffp-contract=off", x=inputs_with(200))
    powers = np.exp2(inputs_with(200).astype(np.float64))
    difftest.expect(workload, output_of(workload), (powers / (powers + 1) + 2).astype(np.float32))
    for verdict in run(workload.copy()), bisect(workload), why(workload, "nan"):
        nan, infinity = verdict.non_finite
        assert (nan.instruction[:9], nan.lane, nan.source[-2:]) == ("v_mul_f32", 5, ":4")
        assert sorted(value for _, value in nan.operands) == ["0.0", "inf"]
        assert (infinity.instruction[:9], infinity.value, infinity.operands[0][1]) == ("v_exp_f32", "inf", "200.0")
        assert "[5] is made by v_mul_f32" in verdict.summary


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_gives_no_warning(built):
    verdict = why(built("out[i] = x[i];", x=np.full(LANES, 0x7F81_0000, np.uint32).view(np.float32)), "nan")
    assert "was in memory from the start" in verdict.summary


def test_a_nan_of_the_input_is_not_blamed_on_an_instruction(built):
    verdict = why(built(SIGMOID, x=inputs_with(np.nan)), "nan")
    assert re.search(r"was in memory from the start, at \w+\+0x14\.", verdict.summary)


def test_a_nan_that_the_reference_has_too_is_left_alone(built):
    workload = built(SIGMOID, x=inputs_with(200))
    reference = finished(workload)[0].buffers[output_of(workload)].data.copy()
    reference[9] += 1
    difftest.expect(workload, output_of(workload), reference)
    verdict = run(workload)
    assert (verdict.verdict, verdict.non_finite) == ("diverge", ())


def test_why_says_that_there_is_no_nan():
    assert "No element that it stores" in why(load_workload(GEMM / "gemm.toml"), "nan").summary

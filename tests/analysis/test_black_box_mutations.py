"""Bisects real kernels against executors that carry a mutation, and checks each answer against full traces."""

import pytest

from tests.analysis.subjects import ROUND, subject_named
from tests.trials import SEED, Grade, executor
from tests.trials.mutations import chosen_mutation

SOFTMAX, EVERY_LANE = "softmax on gfx1100", tuple(range(32))
# The subject, the instruction, the bit that is flipped (None for nops), and the answer.
MUTATIONS = {
    "a vector result": (SOFTMAX, "^v_exp_f32", None, ("proved", "value", EVERY_LANE)),
    "a scalar result": (SOFTMAX, "^s_mul_i32", None, ("proved", "value", ())),
    "a lane mask": (SOFTMAX, "^v_cmp_gt_i32_e32", None, ("proved", "value", EVERY_LANE)),
    "a load's offset": (SOFTMAX, "^buffer_load", 4, ("proved", "value", EVERY_LANE)),
    "a store's offset": (SOFTMAX, "^buffer_store", 4, ("proved", "address", EVERY_LANE)),
    "a store to LDS": (SOFTMAX, "^ds_store", None, ("proved", "address", EVERY_LANE)),
    "a barrier": (SOFTMAX, "^s_barrier", None, ("suspected", "control", ())),
    "a crash": (SOFTMAX, "^s_load_b128", 50, ("suspected", "address", ())),
    "a branch": ("gluon_gemm_tdm", "^s_cbranch", None, ("proved", "control", ())),
}


@pytest.mark.parametrize(("name", "pattern", "bit", "answer"), MUTATIONS.values(), ids=MUTATIONS)
def test_a_mutation_is_bisected_to_its_instruction_and_lanes(name, pattern, bit, answer):
    subject = subject_named(name)
    verdict, result = executor.judged(subject, chosen_mutation(subject, pattern, bit))
    assert result.grade == Grade.RIGHT, result
    assert (verdict.divergence.certainty, verdict.divergence.kind, verdict.divergence.lanes) == answer


def test_a_mutation_with_no_effect_agrees():
    subject = subject_named(SOFTMAX)
    assert executor.judged(subject, chosen_mutation(subject, "^s_clause"))[1].grade == Grade.HARMLESS


def test_a_drawn_mutation_gets_no_wrong_answer():
    result = executor.trial(SEED, SEED % len(ROUND))
    assert not result.grade.is_wrong, result

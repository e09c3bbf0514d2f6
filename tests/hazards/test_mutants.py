"""A kernel that loses a wait or a barrier, and then goes wrong under an unkind schedule, must be reported."""

import pytest

from tests.trials import SEED, Grade, hazards
from tests.trials.mutations import NOP

C, TRITON, LIBRARY = "C on gfx942", "gemm_desc on gfx1250", "gfx90a/*DD*"


def first_site(subject, text):
    return next(pc for pc, own in subject.sites if own == text)


@pytest.mark.parametrize(
    ("name", "text", "grade", "findings"),
    [
        (C, "s_waitcnt lgkmcnt(0)", Grade.RIGHT, "missing-wait"),
        (C, "s_waitcnt vmcnt(0)", Grade.RIGHT, "missing-wait"),
        (C, "s_barrier", Grade.RIGHT, "race"),
        (TRITON, "s_wait_tensorcnt 0x0", Grade.RIGHT, "missing-wait"),
        (TRITON, "s_barrier_wait 0xffff", Grade.RIGHT, "missing-wait and race"),
        (TRITON, "s_wait_tensorcnt 0xa", Grade.HARMLESS, "nothing"),
    ],
)
def test_a_lost_wait_or_barrier(name, text, grade, findings):
    subject = hazards.subject_named(name)
    result = hazards.judged(subject, first_site(subject, text), NOP)
    assert (result.grade, result.answer) == (grade, findings)


@pytest.mark.parametrize(
    ("name", "text", "counter"),
    [
        (C, "s_waitcnt lgkmcnt(12)", "lgkmcnt"),
        (TRITON, "s_wait_dscnt 0x4", None),
        (LIBRARY, "s_waitcnt vmcnt(2)", "vmcnt"),
    ],
)
def test_a_wait_for_one_result_too_few(name, text, counter):
    subject = hazards.subject_named(name)
    pc = first_site(subject, text)
    result = hazards.judged(subject, pc, hazards.weakened(subject.kernel, pc, text, counter))
    assert (result.grade, result.answer) == (Grade.RIGHT, "missing-wait")


@pytest.mark.parametrize("name", [C, TRITON, LIBRARY])
def test_a_drawn_mutant_that_goes_wrong_is_reported(name):
    result = hazards.trial(SEED, [*hazards.WORKLOADS].index(name))
    assert not result.grade.is_wrong, result

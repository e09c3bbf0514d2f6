"""Replay's default data shows every mutation of a real main loop that other data shows."""

import pytest

from tests.trials import SEED, Grade, default_data
from tests.trials.mutations import chosen_mutation


@pytest.mark.parametrize(
    ("pattern", "grade"),
    [("^v_wmma", Grade.RIGHT), ("^ds_load", Grade.RIGHT), ("^ds_store", Grade.RIGHT), ("^s_delay_alu", Grade.HARMLESS)],
)
def test_a_lost_instruction_shows_if_it_matters(pattern, grade):
    subject = default_data.drawn_solution(0, 0)
    assert default_data.judged(subject, chosen_mutation(subject, pattern)).grade == grade


def test_no_harmful_mutation_of_a_main_loop_passes():
    result = default_data.trial(SEED, 0)
    assert not result.grade.is_wrong, result

"""Plants faults, asks difftest about them, and grades its answers with oracles that share no code with it.

Each kind of trial is a module with `trial(seed, number)`, which draws a fault and returns a `Result`. Tests check fixed
cases, and that no drawn trial is graded wrong. `python -m benchmarks.rates` counts the grades over many seeds.
"""

import os
from enum import StrEnum
from typing import NamedTuple

SEED = int(os.environ.get("DIFFTEST_SEED", "0"))  # for tests, which must pass with any


class Grade(StrEnum):
    RIGHT = "right"
    HARMLESS = "harmless"  # the oracle sees no effect, so the trial counts towards no rate
    MISSED = "missed"  # not the whole truth, but nothing false is claimed
    WRONG_PROOF = "wrong proved"
    WRONG_AGREEMENT = "wrong agree"

    @property
    def is_wrong(self):
        return self in (Grade.WRONG_PROOF, Grade.WRONG_AGREEMENT)


class Result(NamedTuple):
    grade: Grade
    fault: str  # what was planted, and where
    answer: str  # what difftest said
    tags: tuple[str, ...] = ()  # what else is worth counting
    runs: int | None = None  # of an executor


def certainty_of(verdict):
    """`proved` or `suspected`, and the verdict itself if that blames no instruction."""
    return verdict.divergence.certainty if verdict.divergence else verdict.verdict


def grade_of_failure(verdict):
    """For an answer that is not the truth about a fault that has an effect."""
    return {"proved": Grade.WRONG_PROOF, "agree": Grade.WRONG_AGREEMENT}.get(certainty_of(verdict), Grade.MISSED)

"""`bisect` has only the outputs of a mutant. The mutated instruction should be among its first five suspects."""

import random
import tempfile
from pathlib import Path

from difftest import bisect
from tests.analysis.subjects import finished, subject_of_trial
from tests.trials import Grade, Result, certainty_of, grade_of_failure
from tests.trials.mutations import harmful_mutation

TOP = 5


def judged(subject, mutation):
    """The mutation must spoil an output. Outputs prove nothing, so `proved` is wrong even of the right instruction."""
    with tempfile.TemporaryDirectory() as folder:
        for name, buffer in finished(mutation.workload)[0].buffers.items():
            buffer.data.tofile(Path(folder, f"{name}.bin"))
        verdict = bisect(subject.workload, folder, output_map=False)
    rank = next((rank for rank, suspect in enumerate(verdict.suspects, 1) if mutation.is_at(suspect)), None)
    is_right = rank is not None and rank <= TOP and verdict.verdict == "diverge" and certainty_of(verdict) != "proved"
    is_unmatched = not any("exactly" in suspect.reason for suspect in verdict.suspects)
    tags = {
        "first": rank == 1,
        "that no experiment reproduces": is_unmatched,
        "right although not reproduced": is_unmatched and is_right,
    }
    grade, answer = Grade.RIGHT if is_right else grade_of_failure(verdict), f"{verdict.verdict}, rank {rank}"
    return verdict, Result(grade, f"{subject.name}: {mutation}", answer, tuple(filter(tags.get, tags)))


def trial(seed, number):
    subject = subject_of_trial(seed, number + 1)
    return judged(subject, harmful_mutation(subject, random.Random(f"{seed} {number + 1}"), may_fault=False))[1]

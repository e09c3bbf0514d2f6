"""A damaged file ends in a verdict or in an error meant for users. DIFFTEST_FUZZ_SECONDS and DIFFTEST_SEED try more."""

import os
import random
import time
import traceback
from collections import Counter
from pathlib import Path

import pytest

from difftest.errors import DifftestError
from tests.robustness import mutation
from tests.robustness.caps import Hang, memory_cap, time_cap
from tests.robustness.subjects import SUBJECTS
from tests.trials import SEED

SECONDS = float(os.environ.get("DIFFTEST_FUZZ_SECONDS", "0"))  # of CPU time, for each parser
LEAST_CASES = 60
CASES_TO_VARY = 2000  # a lenient parser may take many to give a second outcome


def outcome_of(subject, path):
    """What happened and where, and the traceback if it should not have."""
    try:
        with memory_cap(), time_cap():
            return str(subject.use(path)), None
    except (Exception, Hang) as error:
        cause = error
        while isinstance(cause, DifftestError) and cause.__cause__:
            cause = cause.__cause__
        frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(cause.__traceback__)]
        module, line = [frames[-1], *(each for each in frames if each[0].startswith("difftest"))][-1]
        return f"{type(cause).__name__}-{module}-{line}", None if isinstance(
            error, DifftestError
        ) else traceback.format_exc()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SUBJECTS)
def test_damaged_files_end_in_a_verdict_or_a_message(name, tmp_path, monkeypatch):
    """The input of each distinct failure stays in the test's folder, under `failures`."""
    monkeypatch.chdir(tmp_path)
    subject, rng, outcomes, failures = SUBJECTS[name], random.Random(f"{name} {SEED}"), Counter(), {}
    paths = list(map(Path, subject.write()))
    parents = {path: [path.read_bytes()] for path in paths}
    for path in parents:
        subject.use(path)
    started = time.process_time()
    while (
        outcomes.total() < (LEAST_CASES if len(outcomes) > 1 else CASES_TO_VARY)
        or time.process_time() < started + SECONDS
    ):
        path = rng.choice(paths)
        data = parents[path][0] if rng.random() < 0.5 else rng.choice(parents[path])
        for _ in range(rng.choice([1, 1, 1, 2, 2, 4])):
            data = mutation.BY_SUFFIX.get(path.suffix, mutation.text)(rng, data)
        path.write_bytes(data)
        outcome, failure = outcome_of(subject, path)
        if failure and outcome not in failures:
            failures[outcome] = failure
            kept = Path("failures", outcome, path)
            kept.parent.mkdir(parents=True)
            kept.write_bytes(data)
        elif "-" not in outcome and len(data) < 100_000:  # it was accepted, so further damage may reach deeper
            parents[path][1:] = [*parents[path][1:][-200:], data]
        outcomes[outcome] += 1
        path.write_bytes(parents[path][0])
    print(f"{name}: {outcomes.total()} cases in {time.process_time() - started:.0f} s", dict(outcomes))
    assert not failures, "\n".join(failures.values())
    assert len(outcomes) > 1

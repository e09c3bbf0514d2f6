"""The benchmark of success rates counts wrong answers as wrong."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.rates import table
from tests.analysis.subjects import subject_named
from tests.trials import Grade, Result, traces
from tests.trials.mutations import chosen_mutation


def test_blaming_another_instruction_is_a_wrong_proof():
    subject = subject_named("softmax on gfx1100")
    planted, other = (chosen_mutation(subject, pattern) for pattern in ("^v_exp", "^v_rcp"))
    assert traces.judged(subject, other, traces.faulty_trace(subject, planted))[1].grade == Grade.WRONG_PROOF


def test_a_rate_leaves_out_faults_with_no_effect():
    grades = [*Grade, Grade.WRONG_AGREEMENT]
    results = [Result(grade, "", "", ("proved",) * (runs < 12), runs) for runs, grade in enumerate(grades, 10)]
    assert table({"executor": results}).endswith(
        "| 6 | 1 | 1 of 5 (20.0%) | 1 | 2 | 2 proved; a median of 12.5 runs, and at most 15 |"
    )


def test_the_command_needs_no_pytest(tmp_path):
    (tmp_path / "pytest.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "benchmarks.rates", "hazards", "--seed=3", "--seeds=1", "--trials=1", "--jobs=1"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("hazards 3 0: ")
    assert done.stdout.splitlines()[2].startswith("| `hazards` |")

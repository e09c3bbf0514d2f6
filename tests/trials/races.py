"""A real kernel loses a wait or a barrier, and is captured while results arrive late. No instruction is at fault."""

import json
import random
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from difftest import bisect
from tests.analysis.late_captures import late_capture
from tests.analysis.subjects import record, subject_named
from tests.hazards.schedules import run_delayed
from tests.trials import Grade, Result, certainty_of, grade_of_failure
from tests.trials.mutations import NOP

SUBJECTS = ["gemm on gfx942", "hh", "gemm_desc", "gluon_gemm_tdm", "softmax on gfx1100", "bb"]
_IN_FIRST_WORKGROUP = (pc.field("workgroup_x") == 0) & (pc.field("workgroup_y") == 0) & (pc.field("workgroup_z") == 0)


def last_dispatch(name, seed=0):
    whole = subject_named(name, seed).workload
    return replace(whole, dispatches=whole.dispatches[-1:])


def synchronisers(workload):
    """The pc and the text of each wait and barrier that runs."""
    return sorted(run_delayed(workload.copy(), False)[1].items())


def _differs(capture, workload):
    """Whether a captured value is not the one in the emulator's trace, or a captured wave leaves its path."""
    table = record(workload)[0].to_arrow().filter(_IN_FIRST_WORKGROUP).select(["wave", "writes"])
    lines = [json.loads(line) for line in capture.read_text().splitlines()[1:]]
    for wave in {line["wave"] for line in lines}:
        rows = table.filter(pc.field("wave") == wave).to_pylist()
        captured = [line["writes"] for line in lines if line["wave"] == wave]
        if len(captured) != len(rows):
            return True
        for row, theirs in zip(rows, captured, strict=True):
            for write in row["writes"]:
                values = theirs.get(write["register"], [])
                pairs = zip(write["values"], values if isinstance(values, list) else [values], strict=False)
                if any(other not in (own, None) for own, other in pairs):
                    return True
    return False


def judged(name, workload, site, **capturing):
    mutant = workload.with_kernel(0, workload.dispatches[0].kernel.patched({site: NOP}))
    with tempfile.TemporaryDirectory() as folder:
        racy = late_capture(mutant, Path(folder, "racy.jsonl"), **capturing)
        verdict = bisect(mutant, racy)
        if not _differs(racy, mutant) and not verdict.divergence:
            grade = Grade.HARMLESS
        else:
            grade = Grade.RIGHT if certainty_of(verdict) == "suspected" else grade_of_failure(verdict)
    return Result(grade, f"{name}: a nop at {site:#x}, captured with {capturing}", verdict.summary)


def trial(seed, number):
    """Each subject in turn is captured in four ways: with or without memory, and all waves or one."""
    name, generator = SUBJECTS[number // 4 % len(SUBJECTS)], random.Random(f"{seed} {number}")
    workload = last_dispatch(name, seed)
    site, _ = generator.choice(synchronisers(workload))
    ways = {"memory": bool(number & 2), "waves": (1,) * (number & 1), "last_wave_first": generator.random() < 0.5}
    return judged(name, workload, site, **ways)

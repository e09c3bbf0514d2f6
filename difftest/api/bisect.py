"""Emulates a workload and finds where it first diverges from another side."""

from collections.abc import Sequence
from pathlib import Path

from difftest.api.options import as_workload, judging_settings
from difftest.bisection.engine import find_divergence
from difftest.bisection.side import TIMEOUT, Against, Given
from difftest.bisection.sides import open_side
from difftest.report.verdict import Verdict
from difftest.workload.model import Workload


def bisect(
    workload: Workload | Path | str,
    against: Given = None,
    *,
    hazards: bool = True,
    allow: Sequence[str] = (),
    threads: int | None = None,
    max_instructions: int | None = None,
    output_map: bool = True,
    timeout: float = TIMEOUT,
) -> Verdict:
    """The workload is the first side. Neither side's buffers are changed. By default, the second is its `expect`."""
    workload = as_workload(workload)
    settings = judging_settings(hazards=hazards, allow=allow, threads=threads, max_instructions=max_instructions)
    side = open_side(Against(against, workload, timeout))
    return Verdict.of(find_divergence(workload, side, settings, output_map, seeks_schedule=True))

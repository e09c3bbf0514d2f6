"""Shrinks a failing workload while it still fails in the same way."""

from collections.abc import Sequence
from pathlib import Path

from difftest.api.options import as_workload, judging_settings
from difftest.bisection.reduce.strategy import reduced
from difftest.bisection.side import TIMEOUT, Against, Given
from difftest.bisection.sides import open_side
from difftest.errors import BadInputError
from difftest.report.verdict import Verdict
from difftest.workload.model import Workload


def reduce(
    workload: Workload | Path | str,
    output: Path | str,
    against: Given = None,
    *,
    hazards: bool = True,
    allow: Sequence[str] = (),
    threads: int | None = None,
    max_instructions: int | None = None,
    timeout: float = TIMEOUT,
) -> Verdict:
    """Saves the smaller workload in the folder `output`, and returns the verdict on what was saved."""
    folder = Path(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInputError(f"will not write to {folder}: it is not an empty folder")
    workload, settings = (
        as_workload(workload),
        judging_settings(hazards=hazards, allow=allow, threads=threads or 1, max_instructions=max_instructions),
    )
    return Verdict.of(reduced(workload, open_side(Against(against, workload, timeout)), settings, folder))

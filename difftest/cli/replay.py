"""difftest replay"""

import re
from pathlib import Path
from typing import Annotated, cast

from cyclopts import Parameter, validators

from difftest.api import replay as api
from difftest.cli.emulating import DEFAULT_EMULATION, Emulation
from difftest.cli.judging import NO_REPORTS, Reports
from difftest.cli.sweeping import DEFAULT_SWEEP, OnInputs, SweepOptions, judge_sweep
from difftest.report.verdict import Verdict
from difftest.sweep.workers import Sweep
from difftest.workload.tensile.case import TileLimit
from difftest.workload.tensile.problem import Size
from difftest.workload.tensile.sources.plan import Selection

_Natural = Annotated[int, Parameter(validator=validators.Number(gte=0))]


def replay(
    sources: list[Path],
    /,
    *,
    size: list[str] | None = None,
    shape: list[str] | None = None,
    epilogue: str | None = None,
    beta: float | None = None,
    padding: _Natural | None = None,
    solution: list[int] | None = None,
    target: str | None = None,
    sample: _Natural | None = None,
    tiles: str | None = None,
    seed: _Natural = 0,
    library: list[Path] | None = None,
    line: int | None = None,
    export: Path | None = None,
    emulation: Emulation = DEFAULT_EMULATION,
    sweeping: SweepOptions = DEFAULT_SWEEP,
    reports: Reports = NO_REPORTS,
) -> int:
    """Replay TensileLite kernels against a numpy reference.

    Parameters
    ----------
    sources
        Libraries (.dat, .yaml or a folder of them), ClientParameters.ini files, or logs.
    size
        M,N,BATCH,K. May be repeated.
    shape
        A size chosen from each solution's tile: ragged, whole or small. further is a series of them, for as long as
        they reach new code, and exhaustive is that series to its end. With no --size, the default is the first four.
    epilogue
        plain, linear (alpha, beta, bias and scales; the default for --size), or an activation such as gelu.
    beta
        The factor of C, in place of the epilogue's.
    padding
        Add this many elements to each leading dimension.
    solution
        Only the solution with this index. May be repeated.
    target
        Only the solutions for this GPU.
    sample
        Only this many solutions, drawn at random.
    tiles
        Run about this many tiles of each problem, or all. By default, only a large problem runs in part.
    seed
        For the sample and the data.
    library
        Where the kernels of a log are.
    line
        Only the problem on this line of a log or ini file.
    export
        Write cases to this folder as plain workloads: all of a few, or the failures of many.
    """
    selection = Selection(
        sizes=[Size.parse(text) for text in size or ()],
        shapes=shape or (),
        epilogue=epilogue and epilogue.lower(),
        beta=beta,
        padding=padding,
        solutions=solution or (),
        target=target,
        line=line,
        libraries=library or (),
        sample=sample,
        tiles=_tile_limit(tiles),
        shard=sweeping.part,
        seed=seed,
    )

    def decide(sweep: Sweep, on_inputs: OnInputs) -> Verdict:
        return api.replay(
            sources,
            selection,
            sweep=sweep,
            export=export,
            on_inputs=on_inputs,
            **emulation.keywords,
        )

    return judge_sweep(decide, sweeping, reports, sources)


def _tile_limit(text: str | None) -> TileLimit:
    """`Selection` refuses any other word."""
    return int(text) if text and re.fullmatch("[0-9]{1,9}", text) else cast(TileLimit, text)

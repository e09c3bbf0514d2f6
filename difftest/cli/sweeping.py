"""What the commands that run many cases share: their options, and a progress bar."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console

from difftest.cli.judging import Reports, judge
from difftest.errors import BadInputError
from difftest.files import protect_inputs
from difftest.report.verdict import Verdict
from difftest.sweep.known_failures import KnownFailures
from difftest.sweep.workers import Sweep

OnInputs = Callable[[list[Path]], None]


@Parameter(name="*", group="Sweeps")
@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    jobs: Annotated[
        int | None, Parameter(help="Worker processes. The default is every core.", validator=validators.Number(gte=1))
    ] = None
    scheduler: Annotated[str | None, Parameter(help="Run on the dask cluster that has this address.")] = None
    shard: Annotated[str, Parameter(help="Run part I of N, as in 2/8.")] = "1/1"
    results: Annotated[Path | None, Parameter(help="Write a row for each case to this Parquet file.")] = None
    resume: Annotated[bool, Parameter(help="Skip the cases that --results already holds.")] = False
    known_failures: Annotated[
        Path | None, Parameter(help="Exit with 0 if the cases in this TOML file fail, and no others do.")
    ] = None

    @property
    def part(self) -> tuple[int, int]:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise BadInputError(f"--shard takes I/N, with I from 1 to N, not {self.shard!r}")
        return int(match[1]), int(match[2])

    @contextmanager
    def sweep(self) -> Iterator[Sweep]:
        with _progress_bar() if sys.stderr.isatty() else nullcontext() as show:
            yield Sweep(
                jobs=self.jobs, scheduler=self.scheduler, results=self.results, resume=self.resume, progress=show
            )


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int, int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task("", total=None)
        yield lambda done, failed, total: bar.update(row, completed=done, total=total, description=f"{failed:,} failed")


DEFAULT_SWEEP = SweepOptions()


def judge_sweep(
    decide: Callable[[Sweep, OnInputs], Verdict],
    options: SweepOptions,
    reports: Reports,
    inputs: Iterable[Path],
    outputs: Iterable[Path | None] = (),
) -> int:
    outputs = [options.results, *outputs]
    known = KnownFailures(options.known_failures) if options.known_failures else None

    def swept() -> Verdict:
        with options.sweep() as sweep:
            verdict = decide(sweep, lambda files: protect_inputs([*reports.paths, *outputs], files))
        return known.apply(verdict) if known else verdict

    return judge(swept, reports, filter(None, [*inputs, options.known_failures]), outputs, spinner=False)

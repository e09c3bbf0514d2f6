"""The cases drawn from one suite for one target, and their results so far."""

import random
import subprocess
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import msgspec

from benchmarks.suites.catalog import SUITES, Suite
from benchmarks.suites.watching import Batch, Outcome, Result, Watch, app

_MOST_CHARACTERS = 120_000  # of names in one argument; Linux allows 128 KiB
_MOST_CASES = 20_000  # kept from a listing, which may have millions
_LISTING_SECONDS = 600


@dataclass
class Sample:
    """A smaller sample is the start of a larger one with the same seed."""

    name: str
    target: str
    seed: int
    size: int
    is_checked: bool
    root: Path
    launcher: Sequence[str]
    results_folder: Path

    @property
    def suite(self) -> Suite:
        return SUITES[self.name]

    @cached_property
    def cases(self) -> list[tuple[str, str]]:
        """All that may be drawn, each with its program, in the order in which they run."""
        if not (path := self._scratch / f"{self.target}.cases.json").exists():
            programs = sorted(self.root.glob(self.suite.programs))
            found = [(str(each.relative_to(self.root)), case) for each in programs for case in self._listed(each)]
            path.write_bytes(msgspec.json.encode(self._some(list(dict.fromkeys(found)), _MOST_CASES)))
        return msgspec.json.decode(path.read_bytes(), type=list[tuple[str, str]])

    @cached_property
    def drawn(self) -> list[tuple[str, str]]:
        return self._some(self.cases, self.size)

    def batches(self) -> list[Batch]:
        lines = self._journal.read_bytes().splitlines() if self._journal.exists() else []
        return [msgspec.json.decode(line, type=Batch) for line in lines]

    def results(self) -> dict[tuple[str, str], Result]:
        """The latest of each case."""
        latest = {(batch.program, each.case): each for batch in self.batches() for each in batch.results}
        return {key: latest[key] for key in self.drawn if key in latest}

    def run(self, again: Collection[Outcome], seconds: float, options: Sequence[str]) -> None:
        results, waiting = self.results(), defaultdict[str, list[str]](list)
        for program, case in self.drawn:
            if (program, case) not in results or results[program, case].outcome in again:
                waiting[program].append(case)
        options = ["--target", self.target, *["--no-hazards"] * (not self.is_checked), *options]
        for program, cases in waiting.items():
            while cases:
                count = bisect(list(accumulate(len(case) + 1 for case in cases)), _MOST_CHARACTERS)
                chosen, batch = cases[:count], Batch(program)
                command = self._command(self.root / program, self.suite.choosing(chosen))
                Watch(self.suite, batch, chosen, seconds).run(
                    options, command, self._folder, self._journal.with_suffix(".report.json")
                )
                with self._journal.open("ab") as journal:
                    journal.write(msgspec.json.encode(batch) + b"\n")
                ended = {each.case for each in batch.results}
                cases[:] = [case for case in cases if case not in ended]

    def _some(self, cases: list[tuple[str, str]], count: int) -> list[tuple[str, str]]:
        order = list(range(len(cases)))
        random.Random(self.seed).shuffle(order)
        return [cases[nth] for nth in sorted(order[:count])]

    @cached_property
    def _scratch(self) -> Path:
        (folder := self.results_folder / f"{self.name}-{self.seed}").mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def _folder(self) -> Path:
        return self.suite.folder(self.root, self._scratch)

    @property
    def _journal(self) -> Path:
        return self._scratch / f"{self.target}-{'checked' if self.is_checked else 'unchecked'}.jsonl"

    def _command(self, program: Path, arguments: Sequence[str]) -> list[str]:
        return [*self.launcher, str(program), *arguments, *self.suite.prepare(self.root, self._scratch, self.seed)]

    def _listed(self, program: Path) -> list[str]:
        """On the GPU, since a suite may ask it what it can do."""
        words = app(["--target", self.target, "--no-hazards"], self._command(program, self.suite.listing()))
        run = subprocess.run(
            words, cwd=self._folder, capture_output=True, errors="replace", timeout=_LISTING_SECONDS, check=False
        )
        if run.returncode not in (0, 4):  # 4 says that no kernel ran
            raise RuntimeError(f"{program.name} did not list its cases:\n{run.stderr[-2000:]}")
        return list(self.suite.cases(run.stdout))

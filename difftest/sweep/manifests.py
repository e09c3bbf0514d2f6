"""A sweep over manifests."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.coverage import line_hits
from difftest.analysis.evidence import Evidence
from difftest.bisection.single_run import run_and_check
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine.reached import ReachedCode
from difftest.machine.settings import Settings
from difftest.report.verdict import Verdict
from difftest.sweep.fingerprints import key_of
from difftest.sweep.results import Result, verdict_on
from difftest.wording import count
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload


@dataclass(frozen=True)
class ManifestTask:
    manifest: Path
    settings: Settings
    fingerprint: str  # of its files
    wants_lines: bool = False

    @property
    def key(self) -> str:
        return key_of(self.manifest, self.fingerprint, self.settings.options, self.wants_lines)

    def describe(self) -> tuple[str, str]:
        return str(self.manifest), shlex.join(["difftest", "run", str(self.manifest), *self.settings.options])

    def run(self) -> list[Result]:
        reached = ReachedCode()
        try:
            evidence = self._evidence(load_workload(self.manifest), reached)
        except UnsupportedError as error:
            return [Result(key=self.key, case=Verdict.of_unsupported(error).as_case(*self.describe()))]
        result = Result.of(self.key, evidence, evidence.outputs, *self.describe())
        return [replace(result, lines=line_hits(reached)) if self.wants_lines else result]

    def _evidence(self, workload: Workload, reached: ReachedCode) -> Evidence:
        try:
            return run_and_check(workload, self.settings, reached=reached)
        except BadInputError as error:
            raise error.at(str(self.manifest)) from error


def verdict_on_manifests(name: str, results: list[Result], settings: Settings, left_out: list[str]) -> Verdict:
    unchecked = sum(result.case.status == "passed" and not result.elements for result in results)
    notes = [f"{count(unchecked, 'workload')} ran with no `expect`, and so with no output checked."] * bool(unchecked)
    notes += left_out
    return verdict_on(name, results, settings, notes, outputs_checked=not 0 < unchecked == len(results))

"""A sweep over manifests."""

import hashlib
import shlex
import uuid
from dataclasses import dataclass
from pathlib import Path

from difftest.bisection.single_run import run_and_check
from difftest.errors import UnsupportedError
from difftest.files import file_stamp
from difftest.machine.settings import Settings
from difftest.report.verdict import Verdict
from difftest.sweep.results import Result, verdict_on
from difftest.wording import count
from difftest.workload.build import includes_other_files
from difftest.workload.manifest import load_workload


@dataclass(frozen=True)
class ManifestTask:
    key: str
    manifest: Path
    settings: Settings

    def describe(self) -> tuple[str, str]:
        return str(self.manifest), shlex.join(["difftest", "run", str(self.manifest), *self.settings.options])

    def run(self) -> Result:
        try:
            evidence = run_and_check(load_workload(self.manifest), self.settings)
        except UnsupportedError as error:
            return Result(key=self.key, case=Verdict.of_unsupported(error).as_case(*self.describe()))
        return Result.of(self.key, evidence, evidence.outputs, *self.describe())


def key_of(files: list[Path], settings: Settings) -> str:
    stamps = [(str(path), file_stamp(path)) for path in files]
    if any(map(includes_other_files, files)):  # an earlier result may be stale, so no key may match
        return uuid.uuid4().hex
    return hashlib.sha256(repr((stamps, settings.options)).encode()).hexdigest()[:24]


def verdict_on_manifests(name: str, results: list[Result], settings: Settings) -> Verdict:
    unchecked = sum(result.case.status == "passed" and not result.elements for result in results)
    notes = [f"{count(unchecked, 'workload')} ran with no `expect`, and so with no output checked."] * bool(unchecked)
    return verdict_on(name, results, settings, notes, outputs_checked=not 0 < unchecked == len(results))

"""Runs many workloads."""

import hashlib
import shlex
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.verdict import Verdict
from difftest.api.run import run
from difftest.api.sweep import IN_THIS_PROCESS, Sweep
from difftest.api.sweep_results import Result, with_hazards_checked
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import file_stamp
from difftest.wording import count
from difftest.workload.build import includes_other_files
from difftest.workload.discovery import manifests_under
from difftest.workload.manifest import files_named_by


def check(
    paths: Path | str | Iterable[Path | str],
    *,
    sweep: Sweep = IN_THIS_PROCESS,
    shard: tuple[int, int] = (1, 1),
    faults: Sequence[str] = (),
    hazards: bool = False,
    straddle: bool = False,
    threads: int | None = None,
    max_instructions: int | None = None,
    on_inputs: Callable[[list[Path]], None] | None = None,
) -> Verdict:
    """A folder stands for every manifest under it. A malformed manifest is bad input, and ends the sweep.

    `on_inputs` is told which files the workloads read, before any runs.
    """
    part, parts = shard
    if not 1 <= part <= parts:
        raise BadInputError(f"a shard is (I, N), with I from 1 to N, not {shard}")
    roots = [Path(path) for path in ([paths] if isinstance(paths, Path | str) else paths)]
    inputs = {manifest: [manifest, *files_named_by(manifest)] for manifest in manifests_under(roots)}
    if on_inputs:
        on_inputs([path for files in inputs.values() for path in files])
    chosen = list(inputs)[part - 1 :: parts]
    settings = _Settings(tuple(faults), max_instructions, hazards, straddle)
    threads = threads or sweep.threads_for_each(len(chosen))
    results = sweep.run([_Task(_key(inputs[manifest], settings), manifest, settings, threads) for manifest in chosen])
    verdict = _verdict(" ".join(map(str, roots)), results)
    return with_hazards_checked(verdict, results) if hazards else verdict


@dataclass(frozen=True)
class _Settings:
    """All that can change a workload's verdict, besides its files."""

    faults: tuple[str, ...]
    max_instructions: int | None
    hazards: bool
    straddle: bool

    @property
    def options(self) -> list[str]:
        limit = ["--max-instructions", str(self.max_instructions)] if self.max_instructions else []
        switches = ["--hazards"] * self.hazards + ["--straddle"] * self.straddle
        return [*(word for fault in self.faults for word in ("--fault", fault)), *limit, *switches]


@dataclass(frozen=True)
class _Task:
    key: str
    manifest: Path
    settings: _Settings
    threads: int

    def describe(self) -> tuple[str, str]:
        return str(self.manifest), shlex.join(["difftest", "run", str(self.manifest), *self.settings.options])

    def run(self) -> Result:
        try:
            verdict = run(self.manifest, threads=self.threads, output_map=False, **vars(self.settings))
        except UnsupportedError as error:
            verdict = Verdict.of_unsupported(error)
        return Result(
            key=self.key,
            case=verdict.as_case(*self.describe()),
            elements=sum(output.elements for output in verdict.outputs),
            tolerance="; ".join(
                f"{output.buffer}: {output.tolerance}" for output in verdict.outputs if output.tolerance != "exact"
            ),
            assumptions=verdict.assumptions,
            omitted_checks=verdict.notes if verdict.hazards_checked else (),
        )


def _key(files: list[Path], settings: _Settings) -> str:
    stamps = [(str(path), file_stamp(path)) for path in files]
    if any(map(includes_other_files, files)):  # an earlier result may be stale, so no key may match
        return uuid.uuid4().hex
    return hashlib.sha256(repr((stamps, settings)).encode()).hexdigest()[:24]


def _verdict(name: str, results: list[Result]) -> Verdict:
    assumptions = [assumption for result in results for assumption in result.assumptions]
    verdict = Verdict.of_sweep(name, [result.case for result in results], assumptions)
    if unchecked := sum(result.case.status == "passed" and not result.elements for result in results):
        note = f"{count(unchecked, 'workload')} ran with no `expect`, and so with no output checked."
        return replace(verdict, notes=(note,), verdict="ran" if unchecked == len(results) else verdict.verdict)
    return verdict

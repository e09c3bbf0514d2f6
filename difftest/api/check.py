"""Runs many workloads."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from difftest.analysis.remarks import Note
from difftest.api.options import judging_settings
from difftest.errors import BadInputError
from difftest.report.coverage import write_lcov
from difftest.report.sentences import word
from difftest.report.verdict import Verdict
from difftest.sweep.fingerprints import Fingerprints
from difftest.sweep.manifests import ManifestTask, verdict_on_manifests
from difftest.sweep.workers import IN_THIS_PROCESS, Sweep
from difftest.workload.discovery import manifests_under
from difftest.workload.manifest import files_named_by


def check(
    paths: Path | str | Iterable[Path | str],
    *,
    sweep: Sweep = IN_THIS_PROCESS,
    shard: tuple[int, int] = (1, 1),
    lcov: Path | str | None = None,
    faults: Sequence[str] = (),
    hazards: bool = True,
    allow: Sequence[str] = (),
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
    left_out: list[str] = []
    found = [manifest for root in roots for manifest in manifests_under(root, left_out.append)]
    inputs = {manifest: [manifest, *files_named_by(manifest)] for manifest in found}
    if on_inputs:
        on_inputs([path for files in inputs.values() for path in files])
    chosen = list(inputs)[part - 1 :: parts]
    threads = threads or sweep.threads_for_each(len(chosen))
    settings = judging_settings(
        faults=faults,
        hazards=hazards,
        allow=allow,
        straddle=straddle,
        threads=threads,
        max_instructions=max_instructions,
    )
    fingerprint = Fingerprints(are_kept=bool(sweep.results)).of
    results = sweep.run([ManifestTask(each, settings, fingerprint(inputs[each]), bool(lcov)) for each in chosen])
    if lcov and not write_lcov(Path(lcov), (result.lines for result in results)):
        left_out.append(word(Note("no-source-lines")))
    return verdict_on_manifests(" ".join(map(str, roots)), results, settings, left_out)

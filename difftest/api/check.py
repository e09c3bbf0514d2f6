"""Runs many workloads."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from difftest.analysis.verdict import Verdict
from difftest.api.run import run
from difftest.errors import BadInputError, UnsupportedError
from difftest.wording import count
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload


def check(
    paths: Iterable[Path | str],
    *,
    threads: int | None = None,
    max_instructions: int | None = None,
    load: Callable[[Path], Workload] = load_workload,
) -> Verdict:
    """A folder stands for every manifest under it. A malformed manifest is bad input, and ends the sweep."""
    roots = [Path(path) for path in paths]
    verdicts = {}
    for manifest in manifests_under(roots):
        try:
            verdicts[str(manifest)] = run(load(manifest), threads=threads, max_instructions=max_instructions)
        except UnsupportedError as error:
            verdicts[str(manifest)] = Verdict.of_unsupported(error)
    cases = [verdict.as_case(name, f"difftest run {shlex.quote(name)}") for name, verdict in verdicts.items()]
    assumptions = [assumption for verdict in verdicts.values() for assumption in verdict.assumptions]
    sweep = Verdict.of_sweep(" ".join(map(str, roots)), cases, assumptions)
    if unchecked := sum(verdict.verdict == "ran" for verdict in verdicts.values()):
        note = f"{count(unchecked, 'workload')} ran with no `expect`, and so with no output checked."
        return replace(sweep, notes=(note,), verdict="ran" if unchecked == len(cases) else sweep.verdict)
    return sweep


def manifests_under(roots: Iterable[Path]) -> list[Path]:
    found = []
    for root in roots:
        if not root.exists():
            raise BadInputError(f"{root} does not exist")
        found += sorted(filter(_is_manifest, root.rglob("*.toml"))) if root.is_dir() else [root]
    return list(dict.fromkeys(found))


def _is_manifest(path: Path) -> bool:
    """A folder may also hold other tools' TOML."""
    return path.name != "pyproject.toml" and b"dispatch" in path.read_bytes()

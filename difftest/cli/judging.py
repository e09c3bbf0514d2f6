"""What every judging command shares: report options, terminal output and the exit status."""

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from difftest.cli.waiting import spinning
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import STANDARD_OUTPUT, descriptor_of, protect_inputs, replacing
from difftest.report import github
from difftest.report.formats import Format, render
from difftest.report.terminal import print_verdict, standard_console
from difftest.report.verdict import Verdict
from difftest.workload.model import Workload

Timeout = Annotated[
    float,
    Parameter(
        help="Seconds that one run of an executor may take.",
        show_default=True,
        validator=validators.Number(gt=0, lte=10**6),
    ),
]


@Parameter(name="*", group="Reports")
@dataclass(frozen=True, kw_only=True)
class Reports:
    json: Annotated[Path | None, Parameter(help="Write the verdict as JSON.")] = None
    html: Annotated[Path | None, Parameter(help="Write the verdict as a self-contained page.")] = None
    junit: Annotated[Path | None, Parameter(help="Write the verdict as JUnit XML.")] = None
    markdown: Annotated[Path | None, Parameter(help="Write the verdict as Markdown.")] = None
    github: Annotated[bool, Parameter(help="In GitHub Actions: add a job summary and annotations.")] = False

    @property
    def files(self) -> dict[Format, Path | None]:
        return {"json": self.json, "html": self.html, "junit": self.junit, "markdown": self.markdown}

    @property
    def paths(self) -> list[Path | None]:
        return list(self.files.values())

    def load_workload(self, path: Path) -> Workload:
        """Also makes sure that no report will replace a file that the manifest names."""
        from difftest.workload.manifest import load_disposable

        workload = load_disposable(path)
        protect_inputs(self.paths, workload.files)
        return workload


NO_REPORTS = Reports()


def judge(
    decide: Callable[[], Verdict],
    reports: Reports,
    inputs: Iterable[Path],
    outputs: Iterable[Path | None] = (),
    spinner: bool = True,
    stderr: bool = False,
) -> int:
    """Reaches a verdict, reports it, and returns the exit status. `outputs` are the command's other files."""
    inputs, outputs = list(inputs), list(outputs)
    protect_inputs([*reports.paths, *outputs], inputs)
    job_summary = _job_summary() if reports.github else None
    with github.commands_suspended() if job_summary else nullcontext():
        try:
            with spinning() if spinner else nullcontext():
                verdict = decide()
        except UnsupportedError as error:
            verdict = Verdict.of_unsupported(error, *map(str, inputs[:1]))
        for format, path in reports.files.items():
            if path:
                with replacing(path) as temporary:
                    temporary.write_text(render(verdict, format), encoding="utf-8")
        is_taken = STANDARD_OUTPUT in map(descriptor_of, filter(None, [*reports.paths, *outputs]))
        print_verdict(verdict, standard_console(stderr or is_taken))
    if job_summary:
        with job_summary.open("a", encoding="utf-8") as file:
            file.write(render(verdict, "markdown"))
        for annotation in github.annotations(verdict):
            print(annotation)
    return verdict.exit_status


def _job_summary() -> Path:
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        raise BadInputError("--github needs GITHUB_STEP_SUMMARY, which GitHub Actions sets; elsewhere, use --markdown")
    return Path(path)

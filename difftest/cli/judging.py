"""What every judging command shares: report options, terminal output and the exit status."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from difftest.analysis.verdict import Verdict
from difftest.errors import UnsupportedError
from difftest.files import protect_inputs, replacing
from difftest.report.html import render_html
from difftest.report.json import render_json
from difftest.report.junit import render_junit
from difftest.report.terminal import print_verdict
from difftest.workload.model import Workload

Threads = Annotated[
    int | None,
    Parameter(help="Host threads that run workgroups. The default is every core.", validator=validators.Number(gte=1)),
]
MaxInstructions = Annotated[
    int | None,
    Parameter(help="Stop a run that executes more instructions than this.", validator=validators.Number(gte=1)),
]


@Parameter(name="*", group="Reports")
@dataclass(frozen=True, kw_only=True)
class Reports:
    json: Annotated[Path | None, Parameter(help="Write the verdict as JSON.")] = None
    html: Annotated[Path | None, Parameter(help="Write the verdict as a self-contained page.")] = None
    junit: Annotated[Path | None, Parameter(help="Write the verdict as JUnit XML.")] = None

    @property
    def paths(self) -> list[Path | None]:
        return [self.json, self.html, self.junit]

    def load_workload(self, path: Path) -> Workload:
        """Also makes sure that no report will replace a file that the manifest names."""
        from difftest.workload.manifest import load_workload

        workload = load_workload(path)
        protect_inputs(self.paths, workload.files)
        return workload


NO_REPORTS = Reports()


def judge(
    decide: Callable[[], Verdict], reports: Reports, inputs: Iterable[Path], outputs: Iterable[Path | None] = ()
) -> int:
    """Reaches a verdict, reports it, and returns the exit status. `outputs` are the command's other files."""
    protect_inputs([*reports.paths, *outputs], inputs)
    try:
        verdict = decide()
    except UnsupportedError as error:
        verdict = Verdict.of_unsupported(error)
    for path, render in ((reports.json, render_json), (reports.html, render_html), (reports.junit, render_junit)):
        if path:
            with replacing(path) as temporary:
                temporary.write_text(render(verdict), encoding="utf-8")
    print_verdict(verdict)
    return verdict.exit_status

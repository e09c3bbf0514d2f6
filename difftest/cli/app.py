"""difftest app"""

from typing import Annotated

from cyclopts import Parameter

from difftest.api import app as api
from difftest.cli.judging import NO_REPORTS, MaxInstructions, Reports, Threads, judge
from difftest.report.verdict import Verdict
from difftest.state.form import Arithmetic


def app(
    *command: Annotated[str, Parameter(allow_leading_hyphen=False)],
    target: str,
    kernel: str = "*",
    no_hazards: bool = False,
    fault: tuple[str, ...] = (),
    arithmetic: Arithmetic | None = None,
    threads: Threads = None,
    max_instructions: MaxInstructions = None,
    reports: Reports = NO_REPORTS,
) -> int:
    """Run a HIP or OpenCL program on an emulated GPU, and check its kernels.

    Parameters
    ----------
    command
        The program and its arguments, after `--`.
    target
        The GPU, such as gfx942.
    kernel
        Look only at the kernels whose names match this glob.
    fault
        Run under a fault model; `difftest faults` lists them.
    arithmetic
        Of matrix and dot products: the hardware's rounding where known, or f32 FMA.
    """

    def decide() -> Verdict:
        return api.app(
            command,
            target,
            kernel=kernel,
            hazards=not no_hazards,
            faults=fault,
            arithmetic=arithmetic,
            threads=threads,
            max_instructions=max_instructions,
        )

    return judge(decide, reports, [], spinner=False, stderr=True)

"""difftest run"""

from pathlib import Path

from difftest.api import run as api
from difftest.cli.judging import NO_REPORTS, Hazards, MaxInstructions, Reports, Straddle, Threads, judge
from difftest.cli.selection import NO_SELECTION, RowOptions
from difftest.errors import BadInputError
from difftest.files import protect_inputs
from difftest.report.verdict import Verdict
from difftest.state.form import Arithmetic


def run(
    workload: Path,
    /,
    *,
    trace: Path | None = None,
    save: Path | None = None,
    fault: tuple[str, ...] = (),
    hazards: Hazards = False,
    straddle: Straddle = False,
    arithmetic: Arithmetic | None = None,
    threads: Threads = None,
    max_instructions: MaxInstructions = None,
    selection: RowOptions = NO_SELECTION,
    reports: Reports = NO_REPORTS,
) -> int:
    """Emulate a workload and check its outputs.

    Parameters
    ----------
    workload
        A TOML manifest.
    trace
        Record every instruction to this Arrow file, or to Parquet if the name ends in .parquet.
    save
        Save each buffer in this folder, as NAME.npy.
    fault
        Run under a fault model; `difftest faults` lists them.
    arithmetic
        Of matrix and dot products: the hardware's rounding where known, or f32 FMA. By default, the workload's.
    """
    if selection != NO_SELECTION and not trace:
        raise BadInputError("--workgroup, --wave and --pc choose what is recorded, so they need --trace")

    def decide() -> Verdict:
        loaded = reports.load_workload(workload)
        protect_inputs([*reports.paths, *(api.saved_files(loaded, save).values() if save else ())], [])
        return api.run(
            loaded,
            trace=trace,
            filter=selection.filter(),
            save=save,
            faults=fault,
            hazards=hazards,
            straddle=straddle,
            arithmetic=arithmetic,
            threads=threads,
            max_instructions=max_instructions,
            output_map=bool(reports.html),
        )

    return judge(decide, reports, [workload], [trace])

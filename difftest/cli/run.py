"""difftest run"""

from pathlib import Path

from difftest.api import run as api
from difftest.cli.emulating import DEFAULT_EMULATION, Arithmetic, Emulation, Faults, Schedule, Straddle
from difftest.cli.judging import NO_REPORTS, Reports, judge
from difftest.cli.selection import NO_SELECTION, RowOptions
from difftest.errors import BadInputError
from difftest.files import protect_inputs
from difftest.report.verdict import Verdict


def run(
    workload: Path,
    /,
    *,
    trace: Path | None = None,
    save: Path | None = None,
    lcov: Path | None = None,
    fault: Faults = (),
    straddle: Straddle = False,
    schedule: Schedule = None,
    arithmetic: Arithmetic = None,
    emulation: Emulation = DEFAULT_EMULATION,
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
    lcov
        Write which source lines were executed to this file, in lcov's format.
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
            lcov=lcov,
            faults=fault,
            straddle=straddle,
            schedule=schedule,
            arithmetic=arithmetic,
            output_map=bool(reports.html),
            **emulation.keywords,
        )

    return judge(decide, reports, [workload], [trace, lcov])

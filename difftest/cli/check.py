"""difftest check"""

from pathlib import Path

from difftest.api import check as api
from difftest.cli.emulating import DEFAULT_EMULATION, Emulation, Faults, Straddle
from difftest.cli.judging import NO_REPORTS, Reports
from difftest.cli.sweeping import DEFAULT_SWEEP, OnInputs, SweepOptions, judge_sweep
from difftest.report.verdict import Verdict
from difftest.sweep.workers import Sweep


def check(
    paths: list[Path],
    /,
    *,
    lcov: Path | None = None,
    fault: Faults = (),
    straddle: Straddle = False,
    emulation: Emulation = DEFAULT_EMULATION,
    sweeping: SweepOptions = DEFAULT_SWEEP,
    reports: Reports = NO_REPORTS,
) -> int:
    """Run many workloads.

    Parameters
    ----------
    paths
        Manifests, or folders to search for them.
    lcov
        Write which source lines were executed to this file, in lcov's format.
    """

    def decide(sweep: Sweep, on_inputs: OnInputs) -> Verdict:
        return api.check(
            paths,
            sweep=sweep,
            shard=sweeping.part,
            lcov=lcov,
            faults=fault,
            straddle=straddle,
            on_inputs=on_inputs,
            **emulation.keywords,
        )

    return judge_sweep(decide, sweeping, reports, paths, [lcov])

"""difftest check"""

from pathlib import Path

from difftest.api import check as api
from difftest.cli.judging import NO_REPORTS, Hazards, MaxInstructions, Reports, Straddle, Threads
from difftest.cli.sweeping import DEFAULT_SWEEP, OnInputs, SweepOptions, judge_sweep
from difftest.report.verdict import Verdict
from difftest.sweep.workers import Sweep


def check(
    paths: list[Path],
    /,
    *,
    fault: tuple[str, ...] = (),
    hazards: Hazards = False,
    straddle: Straddle = False,
    threads: Threads = None,
    max_instructions: MaxInstructions = None,
    sweeping: SweepOptions = DEFAULT_SWEEP,
    reports: Reports = NO_REPORTS,
) -> int:
    """Run many workloads.

    Parameters
    ----------
    paths
        Manifests, or folders to search for them.
    fault
        Run under a fault model, to see whether the workloads would catch it.
    """

    def decide(sweep: Sweep, on_inputs: OnInputs) -> Verdict:
        return api.check(
            paths,
            sweep=sweep,
            shard=sweeping.part,
            faults=fault,
            hazards=hazards,
            straddle=straddle,
            threads=threads,
            max_instructions=max_instructions,
            on_inputs=on_inputs,
        )

    return judge_sweep(decide, sweeping, reports, paths)

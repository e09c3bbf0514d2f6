"""difftest check"""

from pathlib import Path

from difftest.api import check as api
from difftest.cli.judging import NO_REPORTS, MaxInstructions, Reports, Threads, judge


def check(
    paths: list[Path],
    /,
    *,
    threads: Threads = None,
    max_instructions: MaxInstructions = None,
    reports: Reports = NO_REPORTS,
) -> int:
    """Run many workloads.

    Parameters
    ----------
    paths
        Manifests, or folders to search for them.
    """
    return judge(
        lambda: api.check(paths, threads=threads, max_instructions=max_instructions, load=reports.load_workload),
        reports,
        api.manifests_under(paths),
    )

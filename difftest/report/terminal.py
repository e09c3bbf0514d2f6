"""The verdict for a terminal."""

from difftest.analysis.verdict import Verdict
from difftest.report.text import printable


def print_verdict(verdict: Verdict) -> None:
    print(f"{verdict.verdict}: {printable(verdict.summary)}")
    for case in verdict.results:
        if case.status != "passed":
            print(printable(f"  {case.status}: {case.name}: {case.reason}"))

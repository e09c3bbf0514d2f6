"""Bisects against an executor that gives only outputs."""

import shlex
from collections.abc import Callable

from msgspec.structs import replace

from difftest.analysis.describe import sentence
from difftest.analysis.elements import OutputJudge, Outputs
from difftest.analysis.verdict import Verdict
from difftest.api.executor import Command
from difftest.api.locator import Locator, differs
from difftest.api.run import judge_outcome
from difftest.bisection.executor.prober import Crash, Executor
from difftest.bisection.executor.search import FLAKY_REPEATS
from difftest.errors import UnsupportedError
from difftest.machine import execute
from difftest.machine.settings import Settings
from difftest.workload.model import Workload

_RUNS_TO_AGREE = 3


class CountedExecutor:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.runs = 0
        self.first: Outputs | Crash | None = None

    def __call__(self, workload: Workload) -> Outputs | Crash:
        self.runs += 1
        result = self._executor(workload)
        self.first = self.first or result
        return result


def against_executor(
    workload: Workload, executor: Executor, limit: int | None, from_outputs: Callable[[Outputs, str], Verdict]
) -> tuple[Verdict, Outputs]:
    """Also gives the outputs of its first run, if that left any. `from_outputs` serves where probes do not work."""
    counted, name = CountedExecutor(executor), getattr(executor, "__name__", str(executor))
    verdict = _bisect(workload, counted, name, limit, from_outputs)
    if isinstance(executor, Command) and verdict.divergence and not verdict.next_command:
        following = shlex.join(["difftest", "reduce", workload.name, "--against", name, "--output", "small"])
        verdict = replace(verdict, next_command=following)
    outputs = {} if isinstance(counted.first, Crash) else counted.first or {}
    return replace(verdict, sides=(workload.name, name), runs=counted.runs), outputs


def _bisect(
    workload: Workload,
    executor: Executor,
    name: str,
    limit: int | None,
    from_outputs: Callable[[Outputs, str], Verdict],
) -> Verdict:
    finished = workload.copy()
    verdict = judge_outcome(workload.name, execute(finished, Settings(max_instructions=limit)), ())
    if verdict.findings:
        return verdict
    judge = OutputJudge(workload, finished)
    results = [executor(workload.copy()) for _ in range(2)]
    if not any(differs(judge, each) for each in results):
        results += [executor(workload.copy()) for _ in range(_RUNS_TO_AGREE - 2)]
    failures = [each for each in results if differs(judge, each)]
    if not failures:
        if not judge.changed:
            return replace(verdict, verdict="inconclusive", summary="The kernel changes no buffer on either side.")
        return replace(
            verdict, verdict="agree", summary=f"Every buffer is the same, bit for bit, in {len(results)} runs."
        )
    observed = next((each for each in failures if not isinstance(each, Crash)), None)
    tolerable = all(not isinstance(each, Crash) and not judge.wrong(each) for each in results)
    steady = len(failures) == len(results) and len({isinstance(each, Crash) for each in results}) == 1
    try:
        found = Locator(executor, 1 if steady else FLAKY_REPEATS, limit).divergence(workload, observed)
    except UnsupportedError as error:
        note = f"Probes could not be used: {error}."
        if observed is None:
            reason = next(each.reason for each in failures if isinstance(each, Crash))
            note = note.replace(reason, "it fails in the same way")
            return replace(verdict, verdict="inconclusive", summary=f"{name} fails: {reason}.", notes=(note,))
        verdict = from_outputs(observed, name)
        return replace(verdict, notes=(*verdict.notes, note))
    if found and (found.certainty == "proved" or not tolerable):
        wrong = judge.wrong(observed, exactly=tolerable) if observed else {}
        patterns = tuple(judge.pattern(key, flags, observed[key]) for key, flags in wrong.items() if observed)
        notes = ("The outputs differ only within their tolerance.",) * tolerable
        return replace(
            verdict, verdict="diverge", summary=sentence(found), divergence=found, patterns=patterns, notes=notes
        )
    if observed is None:
        return replace(verdict, verdict="inconclusive", summary=f"{name} fails, but not with a probe in the kernel.")
    verdict = from_outputs(observed, name)
    note = f"The first difference: {sentence(found)}" if found else "Probes show no difference but rounding."
    return replace(verdict, notes=(*verdict.notes, note))

"""Bisects against an executor that gives only outputs."""

import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace as with_fields

import numpy as np
from msgspec.structs import replace

from difftest.analysis.describe import sentence
from difftest.analysis.elements import Element, OutputJudge, Outputs
from difftest.analysis.probe.gaps import GapFinder
from difftest.analysis.probe.inquiry import Inquiry
from difftest.analysis.probe.plan import Plan
from difftest.analysis.probe.prober import Crash, Executor, Prober
from difftest.analysis.probe.prologue import Scope
from difftest.analysis.probe.search import FLAKY_REPEATS, Search
from difftest.analysis.slicing.slicer import Slicer
from difftest.analysis.verdict import Divergence, Verdict
from difftest.api.executor import Command
from difftest.api.run import judge_outcome
from difftest.api.side_runs import single_dispatch
from difftest.errors import UnsupportedError
from difftest.machine import execute
from difftest.workload.model import Dim3, Workload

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
    verdict = judge_outcome(workload.name, execute(finished, max_instructions=limit), ())
    if verdict.findings:
        return verdict
    judge = OutputJudge(workload, finished)
    results = [executor(workload.copy()) for _ in range(2)]
    if not any(_differs(judge, each) for each in results):
        results += [executor(workload.copy()) for _ in range(_RUNS_TO_AGREE - 2)]
    failures = [each for each in results if _differs(judge, each)]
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
        found = _probe(workload, executor, observed, 1 if steady else FLAKY_REPEATS, limit)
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


def _differs(judge: OutputJudge, result: Outputs | Crash, exactly: bool = True) -> bool:
    return isinstance(result, Crash) or bool(judge.wrong(result, exactly))


def _probe(
    workload: Workload, executor: Executor, observed: Outputs | None, repeats: int, limit: int | None
) -> Divergence | None:
    seen = {len(workload.dispatches) - 1: observed}

    def fails_by(number: int) -> bool:
        start = with_fields(workload, dispatches=workload.dispatches[: number + 1])
        execute(finished := start.copy(), max_instructions=limit)
        for result in (executor(start.copy()) for _ in range(repeats)):
            if _differs(OutputJudge(start, finished), result, exactly=False):
                seen[number] = None if isinstance(result, Crash) else result
                return True
        return False

    number = bisect_left(range(len(workload.dispatches) - 1), True, key=fails_by)
    single = single_dispatch(workload, number, limit)
    slicer = Slicer(single, limit)
    judge = OutputJudge(single, slicer.finished)
    workgroups = list(dict.fromkeys(_likely_workgroups(slicer, judge, seen[number])))
    is_grave = not (own := seen[number]) or bool(judge.wrong(own))
    reason = "the failure goes away once a probe has zeroed registers and LDS: look for uninitialised reads, or a race"
    scopes = [Scope(workgroup, alone=True) for workgroup in workgroups]
    scopes += [Scope(workgroups[0], alone=False)] * (single.dispatches[0].workgroups != (1, 1, 1))
    for plan, scope in ((plan, scope) for plan in _plans(single, crashes=not own) for scope in scopes):
        try:
            prober = Prober(plan, scope, executor, slicer.outcome.instructions)
        except UnsupportedError as error:
            reason = str(error)
            continue
        search = Search(prober, GapFinder(prober, judge), repeats)
        if (end := search.look(None)) and search.gaps.find(end, loosely=is_grave):
            return Inquiry(search, number).run()
    raise UnsupportedError(reason)


def _plans(workload: Workload, crashes: bool) -> Iterator[Plan]:
    """The dumps make a buffer longer, which can hide a crash from running over its end."""
    yield (first := Plan(workload))
    if crashes and len({pointer.buffer for pointer in first.pointers.values()}) > 1:
        yield Plan(workload, spared=[first.carrier])


def _likely_workgroups(slicer: Slicer, judge: OutputJudge, observed: Outputs | None) -> Iterator[Dim3]:
    """Those that store the first and the last wrong element, then the first and the last of the grid."""
    if wrong := observed and (judge.wrong(observed) or judge.wrong(observed, exactly=True)):
        name, flags = next(iter(wrong.items()))
        elements = slicer.owners.earliest(wrong), Element(name, int(np.flatnonzero(flags)[-1]))
        yield from (owner[1] for owner in map(slicer.owners.of, elements) if owner)
    x, y, z = slicer.workload.dispatches[0].workgroups
    yield from ((0, 0, 0), (x - 1, y - 1, z - 1))

"""Narrows an executor's failure to a dispatch and a workgroup, in which probes can then search."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import tee

import numpy as np

from difftest.analysis.elements import Element, OutputJudge, Outputs
from difftest.analysis.evidence import Evidence
from difftest.bisection.executor.gaps import GapFinder
from difftest.bisection.executor.inquiry import Inquiry
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.prober import Prober
from difftest.bisection.executor.prologue import Scope
from difftest.bisection.executor.search import Search
from difftest.bisection.outputs.slicer import Slicer
from difftest.bisection.runs import single_dispatch
from difftest.bisection.side import Crash, Executor
from difftest.errors import UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.perturbation import noise_of
from difftest.machine.settings import Settings
from difftest.workload.model import Dim3, Workload
from difftest.workload.noise import Noise

_GONE = "the failure goes away once a probe has filled registers, scratch and LDS: look for a race or an unset value"


def differs(judge: OutputJudge, result: Outputs | Crash, exactly: bool = True) -> bool:
    return isinstance(result, Crash) or bool(judge.wrong(result, exactly))


class Locator:
    def __init__(self, executor: Executor, repeats: int, settings: Settings) -> None:
        """`repeats` is how many runs must pass before something counts as good."""
        self._executor, self._repeats, self._settings = executor, repeats, settings

    def evidence(self, workload: Workload, observed: Outputs | None) -> Evidence | None:
        """`observed` is None if the executor crashes. None if the sides differ only by rounding."""
        number, observed = self._first_failing_dispatch(workload, observed)
        single = single_dispatch(workload, number, self._settings)
        slicer = Slicer(single, self._settings)
        judge = OutputJudge(single, slicer.finished, Noise(slicer.scatter))
        is_grave, reason = not observed or bool(judge.wrong(observed)), _GONE
        scopes = tee(self._scopes(single, _likely_workgroups(slicer, judge, observed), is_grave))
        for plan, own in zip(_plans(single, self._settings, crashes=not observed), scopes, strict=False):
            for scope in own:
                try:
                    prober = Prober(plan, scope, self._executor, slicer.outcome.instructions)
                except UnsupportedError as error:
                    reason = str(error)
                    continue
                search = Search(prober, GapFinder(prober, judge), self._repeats)
                if (end := search.look(None)) and search.gaps.find(end, loosely=is_grave):
                    return Inquiry(search, number).run()
        raise UnsupportedError(reason)

    def _failure(self, workload: Workload) -> Outputs | Crash | None:
        """What the executor gives, if that is wrong. A part that fails in the emulator too shows nothing."""
        if (run := execute(finished := workload.copy(), self._settings)).findings:
            return None
        judge, results = (
            OutputJudge(workload, finished, noise_of(workload, finished, self._settings, run.instructions)),
            (self._executor(workload.copy()) for _ in range(self._repeats)),
        )
        return next((result for result in results if differs(judge, result, exactly=False)), None)

    def _first_failing_dispatch(self, workload: Workload, observed: Outputs | None) -> tuple[int, Outputs | None]:
        seen = {len(workload.dispatches) - 1: observed}

        def fails_by(number: int) -> bool:
            if failure := self._failure(replace(workload, dispatches=workload.dispatches[: number + 1])):
                seen[number] = None if isinstance(failure, Crash) else failure
            return bool(failure)

        number = bisect_left(range(len(workload.dispatches) - 1), True, key=fails_by)
        return number, seen[number]

    def _scopes(self, workload: Workload, likely: Iterator[Dim3], is_grave: bool) -> Iterator[Scope]:
        """In the order to try them. The later ones cost runs to find."""
        tried = list(dict.fromkeys(likely))
        yield from (Scope(workgroup, alone=True) for workgroup in tried)
        if workload.dispatches[0].workgroups == (1, 1, 1):
            return
        if is_grave and (corner := self._corner_of_least_failing_grid(workload)) not in tried:
            yield Scope(corner, alone=True)
        yield Scope(tried[0], alone=False)

    def _corner_of_least_failing_grid(self, workload: Workload) -> Dim3:
        """The last workgroup of a grid that fails, and that would not if any of its axes were shorter."""
        (dispatch,) = workload.dispatches
        grid = list(dispatch.workgroups)

        def fails_with(axis: int, size: int) -> bool:
            x, y, z = (size if each == axis else grid[each] for each in range(3))
            return bool(self._failure(replace(workload, dispatches=[replace(dispatch, workgroups=(x, y, z))])))

        for axis in 2, 1, 0:
            sizes = range(dispatch.cluster[axis], grid[axis] + 1, dispatch.cluster[axis])
            grid[axis] = sizes[bisect_left(sizes[:-1], True, key=partial(fails_with, axis))]
        return grid[0] - 1, grid[1] - 1, grid[2] - 1


def _plans(workload: Workload, settings: Settings, crashes: bool) -> Iterator[Plan]:
    """The dumps make a buffer longer, which can hide a crash from running over its end."""
    yield (first := Plan(workload, settings))
    if crashes and len({pointer.buffer for pointer in first.pointers.values()}) > 1:
        yield Plan(workload, settings, spared=[first.carrier])


def _likely_workgroups(slicer: Slicer, judge: OutputJudge, observed: Outputs | None) -> Iterator[Dim3]:
    """Those that store the first and the last wrong element, then the first and the last of the grid."""
    if wrong := observed and (judge.wrong(observed) or judge.wrong(observed, exactly=True)):
        name, flags = next(iter(wrong.items()))
        elements = slicer.owners.earliest(wrong), Element(name, int(np.flatnonzero(flags)[-1]))
        yield from (owner[1] for owner in map(slicer.owners.of, elements) if owner)
    x, y, z = slicer.workload.dispatches[0].workgroups
    yield from ((0, 0, 0), (x - 1, y - 1, z - 1))

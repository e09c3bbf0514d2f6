"""Shrinks a failing workload while it still fails in the same way."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from difftest.analysis.elements import OutputJudge, Outputs, outputs_of
from difftest.analysis.verdict import Verdict
from difftest.api.bisect import bisect
from difftest.api.builds import same_buffers
from difftest.api.executor import TIMEOUT
from difftest.api.outputs import load_outputs
from difftest.api.run import as_workload, run
from difftest.api.sides import FaultModel, OutputFolder, Side, open_side
from difftest.api.standalone import save_instruction_test
from difftest.bisection.executor.prober import Crash, Executor
from difftest.errors import BadInputError, DifftestError
from difftest.machine import execute
from difftest.machine.recorder import Collector, Recording
from difftest.machine.settings import Settings
from difftest.trace.header import Filter
from difftest.trace.importers.debug_agent import Dump
from difftest.trace.importers.paths import PathCapture
from difftest.trace.reader import Trace
from difftest.wording import count
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import wrong_elements
from difftest.workload.export import save_workload
from difftest.workload.kerncap import is_kerncap
from difftest.workload.manifest import load_workload
from difftest.workload.model import Expectation, Workload
from difftest.workload.shrinking import Sides, shrink

_CAUSED_BY_SHRINKING = ("out-of-bounds", "uninitialized", "deadlock", "endless", "trap", "descriptor")


def reduce(
    workload: Workload | Path | str,
    output: Path | str,
    against: Side | Path | str | None = None,
    *,
    hazards: bool = False,
    max_instructions: int | None = None,
    timeout: float = TIMEOUT,
) -> Verdict:
    """Saves the smaller workload in the folder `output`, and returns the verdict on what was saved."""
    folder = Path(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInputError(f"will not write to {folder}: it is not an empty folder")
    workload = as_workload(workload)
    side = open_side(str(against), workload, timeout=timeout) if isinstance(against, str | Path) else against
    sides = _sides(workload, side, hazards)
    side = None if isinstance(side, OutputFolder) else side

    def judge(candidate: Sides, limit: int | None) -> Verdict:
        if side is None:
            return run(candidate[0].copy(), hazards=hazards, threads=1, max_instructions=limit, output_map=False)
        other = candidate[1] if isinstance(side, Workload) else side
        return bisect(candidate[0], other, threads=1, max_instructions=limit, output_map=False)

    first = judge(sides, max_instructions)
    if first.exit_status != 1:
        return _with_notes(first, "There is no failure to reduce.")
    if side is not None and not (first.divergence or first.findings):
        raise BadInputError(f"no instruction is blamed, so there is nothing to hold on to: {first.summary}")
    limit = max_instructions or 2 * first.stats.instructions + 100_000
    if isinstance(side, Trace):
        note = "A capture cannot run a smaller workload, so that stays as it is."
        return _with_notes(first, note, *_instruction_test(workload, first, side, folder, limit))
    if callable(side):
        reduced = _keeping_the_blame_on_an_executor(sides, first, side, limit, partial(judge, limit=limit))
    elif first.divergence or first.findings:
        reduced = _keeping_the_blame(sides, first, partial(judge, limit=limit))
    else:
        reduced = (_keeping_a_wrong_element(sides[0], limit),)
    saved = tuple(
        load_workload(save_workload(each, folder / name)) for each, name in zip(reduced, ("", "other"), strict=False)
    )
    last = judge(saved, limit)
    if _signature(last) != _signature(first):
        return Verdict(
            verdict="inconclusive", summary=f"Once saved in {folder}, it no longer fails alike: {last.summary}"
        )
    note = f"Reduced from {_size(sides[0])} to {_size(saved[0])}, in {saved[0].name}."
    return _with_notes(last, note, *_instruction_test(saved[0], last, saved[1] if saved[1:] else side, folder, limit))


def _with_notes(verdict: Verdict, *notes: str) -> Verdict:
    return msgspec.structs.replace(verdict, notes=(*notes, *verdict.notes))


def _sides(workload: Workload, side: Side | None, hazards: bool) -> Sides:
    if isinstance(side, PathCapture | Dump) or (side is None and is_kerncap(Path(workload.name))):
        raise BadInputError("this capture cannot run a smaller workload, and lacks the values for a test")
    if side is not None and hazards:
        raise BadInputError("give --against or --hazards, not both")
    if isinstance(side, OutputFolder):
        return (_expecting(workload, load_outputs(side.path, workload)),)
    if not isinstance(side, Workload):
        return (workload,)
    ours, theirs = ([(each.workgroups, each.cluster, each.args) for each in one.dispatches] for one in (workload, side))
    if ours != theirs or not same_buffers(workload, side):
        raise BadInputError("to shrink in step, the two workloads need the same buffers, grids and arguments")
    return workload, side


def _expecting(workload: Workload, outputs: Outputs) -> Workload:
    """It expects these and no others, within the tolerances that `bisect` would allow."""
    execute(finished := workload.copy())
    judge = OutputJudge(workload, finished)
    buffers = {
        name: replace(buffer, expect=Expectation(outputs[name], judge.tolerance(name)) if name in outputs else None)
        for name, buffer in workload.buffers.items()
    }
    return replace(workload, buffers=buffers)


def _instruction_test(workload: Workload, verdict: Verdict, side: Side | None, folder: Path, limit: int) -> list[str]:
    if not (blamed := verdict.divergence):
        return []
    if verdict.slices:
        return ["The instruction has no test of its own: it is blamed only for storing what differs."]
    runnable = side if callable(side) or isinstance(side, Workload) else None
    other = partial(_under_fault, side.name) if isinstance(side, FaultModel) else runnable
    return [save_instruction_test(workload, blamed, other, folder / "instruction", limit)]


def _under_fault(name: str, workload: Workload) -> Outputs | Crash:
    findings = execute(workload, Settings(faults=[name])).findings
    return Crash(findings[0].message) if findings else outputs_of(workload)


def _signature(verdict: Verdict) -> object:
    """What must stay the same. A finding that was not there before means that shrinking has broken something."""
    blamed = verdict.divergence
    blame = blamed and (blamed.kernel, blamed.pc, blamed.kind, blamed.certainty)
    return verdict.verdict, blame, [(each.kind, each.pc, each.other_pc) for each in verdict.findings[:1]]


def _keeping_the_blame(sides: Sides, first: Verdict, judge: Callable[[Sides], Verdict]) -> Sides:
    def accepts(candidate: Sides) -> bool:
        try:
            return _signature(judge(candidate)) == _signature(first)
        except DifftestError:
            return False

    is_safe = not any(finding.kind in _CAUSED_BY_SHRINKING for finding in first.findings)
    return shrink(tuple(map(_unchecked, sides)), accepts, numbers=is_safe, buffers=is_safe)


def _unchecked(workload: Workload) -> Workload:
    return replace(workload, buffers={name: replace(buffer, expect=None) for name, buffer in workload.buffers.items()})


def _keeping_the_blame_on_an_executor(
    sides: Sides, first: Verdict, executor: Executor, limit: int, judge: Callable[[Sides], Verdict]
) -> Sides:
    """A search takes many runs, so a candidate need only fail, and just the last is searched."""
    blamed = first.divergence
    if not blamed or blamed.pc is None:  # the emulator itself stops
        return _keeping_the_blame(sides, first, judge)
    selection = Filter(pcs=((blamed.pc, blamed.pc),))

    def fails(candidate: Sides) -> bool:
        (start,), collector = candidate, Collector()
        try:
            recording = Recording(collector.open, selection)
            outcome = execute(finished := start.copy(), Settings(max_instructions=limit), recording=recording)
        except DifftestError:
            return False
        if outcome.findings or not any(map(len, collector.trace().batches())):
            return False
        result = executor(start.copy())
        return isinstance(result, Crash) or bool(OutputJudge(start, finished).wrong(result))

    for boldly in True, False:
        smaller = shrink((_unchecked(sides[0]),), fails, numbers=boldly, buffers=boldly)
        if _signature(judge(smaller)) == _signature(first):
            return smaller
    return sides


def _keeping_a_wrong_element(workload: Workload, limit: int) -> Workload:
    """`expect` holds only for the whole problem, so each element must end as it did there, or stay untouched."""
    whole = workload.copy()
    run(whole, threads=1, max_instructions=limit, output_map=False)

    def narrowed(candidate: Workload) -> Workload | None:
        """It expects nothing new of untouched elements. None if the run does not keep a stored, wrong one."""
        finished, buffers, keeps_one = candidate.copy(), dict(candidate.buffers), False
        try:
            if run(finished, threads=1, max_instructions=limit, output_map=False).findings:
                return None
        except DifftestError:
            return None
        for name, start in candidate.buffers.items():
            if start.expect:
                data = finished.buffers[name].data
                stored = bits_of(data) != bits_of(start.data)
                original = whole.buffers[name].data.reshape(-1)[: data.size].reshape(data.shape)
                if (stored & (bits_of(data) != bits_of(original))).any():
                    return None
                keeps_one |= bool((stored & wrong_elements(data, start.expect)).any())
                initial = np.where(stored | (not start.unwritten), start.data, np.zeros_like(data))
                expect = replace(start.expect, values=np.where(stored, start.expect.values, initial))
                buffers[name] = replace(start, data=initial, expect=expect)
        return replace(candidate, buffers=buffers) if keeps_one else None

    (smallest,) = shrink((workload,), lambda sides: bool(narrowed(sides[0])), numbers=False, buffers=True)
    if not (reduced := narrowed(smallest)):
        raise BadInputError("its wrong elements are never stored, as in any smaller run; reduce it --against a side")
    return reduced


def _size(workload: Workload) -> str:
    workgroups = sum(math.prod(dispatch.workgroups) for dispatch in workload.dispatches)
    launches = f" in {len(workload.dispatches):,} dispatches" * (len(workload.dispatches) > 1)
    size = sum(buffer.data.nbytes for buffer in workload.buffers.values())
    return f"{count(workgroups, 'workgroup')}{launches} and {count(size, 'byte')}"

"""Shrinks a failing workload while it still fails in the same way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from difftest.analysis.elements import OutputJudge, Outputs
from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Note, Obstacle, Remark
from difftest.bisection.context import add_sources
from difftest.bisection.engine import find_divergence
from difftest.bisection.outputs.builds import same_buffers
from difftest.bisection.reduce.instruction_test import save_instruction_test
from difftest.bisection.runs import record
from difftest.bisection.side import Crash, GivesOutputs, GivesRows, IsEmulated, RunsWorkloads, Side
from difftest.bisection.sides.outputs import Expected
from difftest.bisection.single_run import command_after, run_and_check
from difftest.errors import BadInputError, DifftestError
from difftest.machine.execution import execute
from difftest.machine.outcome import Finding, Run
from difftest.machine.perturbation import noise_of
from difftest.machine.settings import Settings
from difftest.trace.header import Filter
from difftest.trace.reader import Trace
from difftest.wording import count
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import wrong_elements
from difftest.workload.export import save_workload
from difftest.workload.manifest import load_workload
from difftest.workload.model import Expectation, Workload
from difftest.workload.shrinking import Sides, shrink

_CAUSED_BY_SHRINKING = ("out-of-bounds", "uninitialized", "deadlock", "endless", "trap", "descriptor")


def reduced(workload: Workload, side: Side, settings: Settings, folder: Path) -> Evidence:
    """Saves the smaller workload in the folder, and gives the evidence on what was saved."""
    sides = _shrinking_together(workload, side, settings)
    first = _judge(sides, side, settings)
    if first.judgement not in ("diverge", "fault"):
        return _noting(first, Note("no-failure"))
    if first.agreement and not first.findings:
        return _noting(first, Note("no-divergence"))
    if not isinstance(side, GivesOutputs) and not (first.blamed or first.findings):
        raise BadInputError("no instruction is blamed, so there is nothing to hold on to; `difftest bisect` says why")
    settings = settings.limited_to(settings.max_instructions or 2 * first.stats.instructions + 100_000)
    if isinstance(side, GivesRows):
        return _noting(first, Note("unshrunk-capture"), *_instruction_test(workload, first, side, settings, folder))
    if isinstance(side, RunsWorkloads):
        smaller = _keeping_the_blame_on_an_executor(sides, first, side, settings)
    elif first.blamed or first.findings:
        smaller = _keeping_the_blame(sides, first, side, settings)
    else:
        smaller = (_keeping_a_wrong_element(sides[0], settings),)
    saved = tuple(
        load_workload(save_workload(each, folder / name)) for each, name in zip(smaller, ("", "other"), strict=False)
    )
    last = _judge(saved, side, settings)
    if _signature(last) != _signature(first):
        return Evidence(obstacle=Obstacle("lost-in-saving", folder=folder, evidence=last))
    note = Note("reduced", before=_size(sides[0]), after=_size(saved[0]), manifest=saved[0].name)
    return _noting(last, note, *_instruction_test(saved[0], last, _in_step(side, saved), settings, folder))


def _noting(evidence: Evidence, *notes: Remark) -> Evidence:
    evidence.notes[:0] = notes
    return evidence


def _shrinking_together(workload: Workload, side: Side, settings: Settings) -> Sides:
    if isinstance(side, GivesOutputs):
        return (workload if isinstance(side, Expected) else _expecting(workload, side.outputs(workload), settings),)
    if isinstance(side, IsEmulated) and (build := side.build):
        ours, theirs = (
            [(each.workgroups, each.cluster, each.args) for each in one.dispatches] for one in (workload, build)
        )
        if ours != theirs or not same_buffers(workload, build):
            raise BadInputError("to shrink in step, the two workloads need the same buffers, grids and arguments")
        return workload, build
    if isinstance(side, IsEmulated | RunsWorkloads) or (isinstance(side, GivesRows) and isinstance(side.rows(), Trace)):
        return (workload,)
    raise BadInputError("this capture cannot run a smaller workload, and lacks the values for a test")


def _in_step(side: Side, sides: Sides) -> Side:
    return replace(side, build=sides[1]) if isinstance(side, IsEmulated) and sides[1:] else side


def _judge(sides: Sides, side: Side, settings: Settings) -> Evidence:
    """Outputs have become the workload's `expect`."""
    if not isinstance(side, GivesOutputs):
        return find_divergence(sides[0], _in_step(side, sides), settings)
    evidence = run_and_check(sides[0].copy(), settings)
    evidence.next_command = command_after(evidence, sides[0].name, replace(settings, max_instructions=None))
    add_sources(evidence, sides[0])
    return evidence


def _expecting(workload: Workload, outputs: Outputs, settings: Settings) -> Workload:
    """It expects these and no others, within the tolerances that `bisect` would allow."""
    execute(finished := workload.copy(), settings.unchecked)
    judge = OutputJudge(workload, finished)
    buffers = {
        name: replace(buffer, expect=Expectation(outputs[name], judge.tolerance(name)) if name in outputs else None)
        for name, buffer in workload.buffers.items()
    }
    return replace(workload, buffers=buffers)


def _instruction_test(
    workload: Workload, evidence: Evidence, side: Side, settings: Settings, folder: Path
) -> list[Remark]:
    if not evidence.blamed:
        return []
    if evidence.slices:
        return [Note("no-test-of-store")]
    return [
        save_instruction_test(
            workload, evidence.blamed, evidence.is_proved, side, settings.unchecked, folder / "instruction"
        )
    ]


def _signature(evidence: Evidence) -> object:
    """What must stay the same. A finding that was not there before means that shrinking has broken something."""
    site = evidence.blamed
    blame = site and (site.kernel, site.pc, site.kind, evidence.is_proved)
    over_reads = {each.pc for each in (*evidence.findings, *evidence.allowed) if each.over_read}
    return evidence.judgement, blame, [each.identity for each in evidence.findings[:1]], over_reads


def _is_broken(run: Run, known: Sequence[Finding]) -> bool:
    """Whether a smaller workload stops, or reads outside a buffer where the whole one did not."""
    return bool(run.findings or {each.pc for each in run.over_reads} - {each.pc for each in known})


def _keeping_the_blame(sides: Sides, first: Evidence, side: Side, settings: Settings) -> Sides:
    def accepts(candidate: Sides) -> bool:
        try:
            return _signature(_judge(candidate, side, settings)) == _signature(first)
        except DifftestError:
            return False

    is_safe = not any(finding.kind in _CAUSED_BY_SHRINKING for finding in first.findings)
    return shrink(tuple(map(_unchecked, sides)), accepts, numbers=is_safe, buffers=is_safe)


def _unchecked(workload: Workload) -> Workload:
    return replace(workload, buffers={name: replace(buffer, expect=None) for name, buffer in workload.buffers.items()})


def _keeping_the_blame_on_an_executor(sides: Sides, first: Evidence, side: RunsWorkloads, settings: Settings) -> Sides:
    """A search takes many runs, so a candidate need only fail, and just the last is searched."""
    blamed = first.blamed
    if not blamed or blamed.pc is None:  # the emulator itself stops
        return _keeping_the_blame(sides, first, side, settings)
    selection = Filter(pcs=((blamed.pc, blamed.pc),))

    def fails(candidate: Sides) -> bool:
        (start,) = candidate
        try:
            outcome, trace = record(finished := start.copy(), settings.unchecked, selection)
        except DifftestError:
            return False
        if _is_broken(outcome, (*first.findings, *first.allowed)) or not any(map(len, trace.batches())):
            return False
        result = side.run(start.copy())
        judge = OutputJudge(start, finished, noise_of(start, finished, settings, outcome.instructions))
        return isinstance(result, Crash) or bool(judge.wrong(result))

    for boldly in True, False:
        smaller = shrink((_unchecked(sides[0]),), fails, numbers=boldly, buffers=boldly)
        if _signature(_judge(smaller, side, settings)) == _signature(first):
            return smaller
    return sides


def _keeping_a_wrong_element(workload: Workload, settings: Settings) -> Workload:
    """`expect` holds only for the whole problem, so each element must end as it did there, or stay untouched."""
    settings = settings.unchecked
    original_run = execute(whole := workload.copy(), settings)
    noise = noise_of(workload, whole, settings, original_run.instructions)
    wrong = {
        name: wrong_elements(name, each.data, each.expect, noise) for name, each in whole.buffers.items() if each.expect
    }

    def narrowed(candidate: Workload) -> Workload | None:
        """It expects nothing new of untouched elements. None if the run does not keep a stored, wrong one."""
        finished, buffers, keeps_one = candidate.copy(), dict(candidate.buffers), False
        try:
            if _is_broken(execute(finished, settings), original_run.over_reads):
                return None
        except DifftestError:
            return None
        for name, start in candidate.buffers.items():
            if start.expect:
                data = finished.buffers[name].data
                stored = bits_of(data) != bits_of(start.data)
                original, was_wrong = (
                    each.reshape(-1)[: data.size].reshape(data.shape)
                    for each in (whole.buffers[name].data, wrong[name])
                )
                if (stored & (bits_of(data) != bits_of(original))).any():
                    return None
                keeps_one |= bool((stored & was_wrong).any())
                initial = np.where(stored | (not start.unwritten), start.data, np.zeros_like(data))
                expect = replace(start.expect, values=np.where(stored, start.expect.values, initial))
                buffers[name] = replace(start, data=initial, expect=expect)
        return replace(candidate, buffers=buffers) if keeps_one else None

    (smallest,) = shrink((workload,), lambda sides: bool(narrowed(sides[0])), numbers=False, buffers=True)
    if not (kept := narrowed(smallest)):
        raise BadInputError("its wrong elements are never stored, as in any smaller run; reduce it --against a side")
    return kept


def _size(workload: Workload) -> str:
    workgroups = sum(math.prod(dispatch.workgroups) for dispatch in workload.dispatches)
    launches = f" in {len(workload.dispatches):,} dispatches" * (len(workload.dispatches) > 1)
    size = sum(buffer.data.nbytes for buffer in workload.buffers.values())
    return f"{count(workgroups, 'workgroup')}{launches} and {count(size, 'byte')}"

"""Shrinks a failing workload while it still fails in the same way."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from difftest.analysis.verdict import Verdict
from difftest.api.bisect import bisect
from difftest.api.builds import same_buffers
from difftest.api.run import as_workload, run
from difftest.api.sides import OutputFolder, Side, open_side
from difftest.errors import BadInputError, DifftestError
from difftest.trace.reader import Trace
from difftest.wording import count
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import wrong_elements
from difftest.workload.export import save_workload
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload
from difftest.workload.shrinking import Sides, shrink

_CAUSED_BY_SHRINKING = ("out-of-bounds", "uninitialized", "deadlock", "endless", "trap", "descriptor")


def reduce(
    workload: Workload | Path | str,
    output: Path | str,
    against: Side | Path | str | None = None,
    *,
    hazards: bool = False,
    max_instructions: int | None = None,
) -> Verdict:
    """Saves the smaller workload in the folder `output`, and returns the verdict on what was saved."""
    folder = Path(output)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInputError(f"will not write to {folder}: it is not an empty folder")
    workload = as_workload(workload)
    side = open_side(str(against), workload) if isinstance(against, str | Path) else against
    sides = _sides(workload, side, hazards)

    def judge(candidate: Sides, limit: int | None) -> Verdict:
        if side is None:
            return run(candidate[0].copy(), hazards=hazards, threads=1, max_instructions=limit, output_map=False)
        other = candidate[1] if isinstance(side, Workload) else side
        return bisect(candidate[0], other, threads=1, max_instructions=limit, output_map=False)

    first = judge(sides, max_instructions)
    if first.exit_status != 1:
        return msgspec.structs.replace(first, notes=(*first.notes, "There is no failure to reduce."))
    limit = max_instructions or 2 * first.stats.instructions + 100_000
    if first.divergence or first.findings:
        reduced = _keeping_the_blame(sides, first, lambda candidate: judge(candidate, limit))
    elif side is None:
        reduced = (_keeping_a_wrong_element(sides[0], limit),)
    else:
        raise BadInputError(f"no instruction is blamed, so there is nothing to hold on to: {first.summary}")
    saved = tuple(
        load_workload(save_workload(each, folder / name)) for each, name in zip(reduced, ("", "other"), strict=False)
    )
    last = judge(saved, limit)
    if _signature(last) != _signature(first):
        return Verdict(
            verdict="inconclusive", summary=f"Once saved in {folder}, it no longer fails alike: {last.summary}"
        )
    note = f"Reduced from {_size(sides[0])} to {_size(saved[0])}, in {saved[0].name}."
    return msgspec.structs.replace(last, notes=(note, *last.notes))


def _sides(workload: Workload, side: Side | None, hazards: bool) -> Sides:
    if isinstance(side, Trace | OutputFolder):
        raise BadInputError("a recorded side cannot run a smaller workload; give a .toml file or fault:NAME")
    if side and hazards:
        raise BadInputError("give --against or --hazards, not both")
    if not isinstance(side, Workload):
        return (workload,)
    ours, theirs = ([(each.workgroups, each.cluster, each.args) for each in one.dispatches] for one in (workload, side))
    if ours != theirs or not same_buffers(workload, side):
        raise BadInputError("to shrink in step, the two workloads need the same buffers, grids and arguments")
    return workload, side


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

    unchecked = tuple(
        replace(side, buffers={name: replace(buffer, expect=None) for name, buffer in side.buffers.items()})
        for side in sides
    )
    is_safe = not any(finding.kind in _CAUSED_BY_SHRINKING for finding in first.findings)
    return shrink(unchecked, accepts, numbers=is_safe, buffers=is_safe)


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

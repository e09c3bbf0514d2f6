"""Records a window of one wave on an executor that gives only outputs, with one probed run for each step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from difftest.analysis.taints import SCRATCH_PREFIX
from difftest.bisection.executor.plan import Plan
from difftest.bisection.executor.prober import Prober, Snapshot
from difftest.bisection.executor.prologue import Scope
from difftest.bisection.runs import single_dispatch
from difftest.bisection.side import Crash, Executor
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from difftest.machine.start import describe_dispatches
from difftest.trace.arrays import Array, mask_of
from difftest.trace.header import Filter, Header, Region
from difftest.trace.index import WaveKey
from difftest.trace.schema import SCHEMA
from difftest.trace.writer import TraceWriter
from difftest.wording import count
from difftest.workload.dtypes import dtype_name
from difftest.workload.model import Workload


def capture_window(
    workload: Workload, executor: Executor, key: WaveKey, window: range, settings: Settings, trace: Path
) -> None:
    dispatch, workgroup, wave = key
    if not 0 <= dispatch < len(workload.dispatches):
        raise BadInputError(f"there is no dispatch {dispatch}: {workload.name} has {len(workload.dispatches)}")
    single = single_dispatch(workload, dispatch, settings)
    plan, grid = Plan(single, settings), single.dispatches[0].workgroups
    if not (0 <= wave < plan.waves and all(0 <= index < size for index, size in zip(workgroup, grid, strict=True))):
        raise BadInputError(
            f"the dispatch has {list(grid)} workgroups of {count(plan.waves, 'wave')}, and no such wave"
        )
    prober = Prober(plan, Scope(workgroup, alone=False), executor, execute(single.copy(), settings).instructions)
    if not window or not 0 <= window.start < len(prober.paths[wave].rows):
        raise BadInputError(f"the wave has {count(len(prober.paths[wave].rows), 'step')}, and none is in that window")
    place = dict(zip(SCHEMA.names, (dispatch, *workgroup, wave), strict=False))
    rows = [place | row for row in _rows(prober, wave, window.start, len(window))]
    header = Header(
        producer="difftest capture",
        dispatches=describe_dispatches(workload),
        regions=tuple(_regions(prober, workload, dispatch)),
        filter=Filter(workgroups=(workgroup,), waves=(wave,)),
        zeroed=False,
    )
    with TraceWriter(trace, header) as writer:
        writer.write(pa.RecordBatch.from_pylist(rows, SCHEMA))


def _regions(prober: Prober, workload: Workload, dispatch: int) -> Iterator[Region]:
    """Where the emulator's probed runs have them, under the names that they have in the whole workload."""
    codes = [each.kernel.code_object for each in workload.dispatches]
    names = {"arguments 0": f"arguments {dispatch}", "code 0": f"code {[*dict.fromkeys(codes)].index(codes[dispatch])}"}
    for region in prober.header.regions:
        if buffer := prober.plan.workload.buffers.get(region.name):
            yield Region(
                region.name, region.address, buffer.data.nbytes, dtype_name(buffer.data.dtype), buffer.data.shape
            )
        elif region.name in names:
            yield replace(region, name=names[region.name])


def _rows(prober: Prober, wave: int, first: int, steps: int) -> Iterator[dict[str, Any]]:
    path = prober.paths[wave]

    def registers_before(cut: int) -> dict[str, Array] | Crash:
        site = path.site(cut)
        if not (look := site and prober.look(site)):
            return Crash("a probe cannot go there")
        if isinstance(look.theirs, Crash) or wave not in look.theirs.registers:
            return look.theirs if isinstance(look.theirs, Crash) else Crash("the wave does not get there")
        return _as_if_unmoved(look.theirs, look.ours, look.unmoved, wave, {"mode", *path.taints[cut].opaque})

    before = registers_before(first)
    if isinstance(before, Crash):
        raise UnsupportedError(f"step {first} cannot be captured: {before.reason}")
    for row in path.rows[first : first + steps]:
        mask = sum(
            int(before[name][0]) << 32 * half for half, name in enumerate(("exec_lo", "exec_hi")) if name in before
        )
        known: dict[str, Any] = {"step": row.step, "pc": row.pc, "instruction": row.instruction, "exec": mask}
        if row.step == first:
            known["state"] = [_entry(name, values, None) for name, values in before.items()]
        if row.step + 1 == len(path.rows):
            yield known | {"writes": [], "end": "finished"}
            return
        after = registers_before(row.step + 1)
        if isinstance(after, Crash):
            yield known
            return
        changed = (name for name in after if name in before and (after[name] != before[name]).any())
        writes = [_entry(name, after[name], before[name]) for name in changed]
        is_whole = all(name.startswith(SCRATCH_PREFIX) or (name in after and name in before) for name in row.writes)
        yield known | {"writes": writes if is_whole else None}
        before = after


def _as_if_unmoved(
    theirs: Snapshot, ours: Snapshot, unmoved: Snapshot, wave: int, left_out: set[str]
) -> dict[str, Array]:
    """Each run has addresses of its own. A value that is right for them is recorded as it is at the emulator's."""
    return {
        name: np.where(values == ours.registers[wave][name], unmoved.registers[wave][name], values)
        for name, values in theirs.registers[wave].items()
        if name not in left_out and not name.startswith(SCRATCH_PREFIX)
    }


def _entry(name: str, values: Array, before: Array | None) -> dict[str, Any]:
    lanes = np.arange(len(values)) if before is None else np.flatnonzero(values != before)
    return {"register": name, "lanes": mask_of(lanes) if len(values) > 1 else 0, "values": values.tolist()}

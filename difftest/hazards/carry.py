"""Traces a memory fault that is 4 GiB from a buffer back to the addition that lost its carry."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from difftest.machine.address_space import AddressSpace
from difftest.machine.execution import execute
from difftest.machine.outcome import Finding
from difftest.machine.recorder import Recording
from difftest.machine.settings import Settings
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.trace.header import Filter, Region
from difftest.trace.reader import Trace
from difftest.trace.row import Row
from difftest.trace.wave import Waves
from difftest.trace.writer import TraceWriter
from difftest.workload.model import Workload

_MOST_STEPS = 200_000  # of the wave; following more would take minutes
_LOW_HALF = 0xFFFF_FFFF


def with_lost_carry(fault: Finding, untouched: Workload, pinned: Sequence[Region], instructions: int) -> Finding:
    """`untouched` is the workload as it was before the run, which faulted after so many instructions."""
    if fault.kind != "out-of-bounds" or not fault.addresses:
        return fault
    near = (
        (region, offset)
        for region in AddressSpace(untouched, pinned).regions
        for error in (1 << 32, -1 << 32)
        if 0 <= (offset := fault.addresses[0] + error - region.address) < region.size
    )
    if not (found := next(near, None)):
        return fault
    region, offset = found
    message = f"{fault.message}, exactly 4 GiB from {region.name}+{offset:#x}"
    fault = replace(fault, message=message, cure="carry into the high half of the address")
    if fault.step > _MOST_STEPS:
        return fault
    with TemporaryDirectory(prefix="difftest-") as folder:
        path, own = Path(folder, "wave.arrow"), Filter(workgroups=(fault.workgroup,), waves=(fault.wave,))
        recording = Recording(partial(TraceWriter, path), own)
        execute(untouched, Settings(max_instructions=2 * instructions + 1), regions=pinned, recording=recording)
        rows = Waves(Trace.open(path)).select(own, fault.dispatch)
        if not (add := _wrapping_add(rows, next(iter(fault.lanes), 0), region)):
            return fault
        message += f": `{add.instruction}` at pc {add.pc:#x} wrapped the low half at step {add.step}"
        return replace(fault, message=message, other_pc=add.pc, other_instruction=add.instruction)


def _wrapping_add(rows: Iterable[Row], lane: int, region: Region) -> Row | None:
    """In the history of the last row's operands: an add that took a low half from one side of 4 GiB to the other."""
    start, end = region.address & _LOW_HALF, region.address + region.size & _LOW_HALF
    values: dict[str, int] = {}
    wraps: dict[str, Row | None] = {}
    wrap = None
    for row in rows:
        state, writes = (
            {
                name: int(write.values[0 if write.scalar else lane])
                for name, write in (each or {}).items()
                if write.lanes >> lane & 1
            }
            for each in (row.state, row.writes)
        )
        values |= state
        reads = row.reads or []
        wrap = max(filter(None, map(wraps.get, reads)), key=lambda each: each.step, default=None)
        for name, result in writes.items():
            largest = max((values.get(read, 0) for read in reads), default=0)
            crossed = result <= end < start <= largest or largest <= end < start <= result
            is_add = facts_of(row.instruction).action in (Action.ADD, Action.CARRY) and name != "scc"
            wraps[name] = row if crossed and is_add else wrap
        values |= writes
    return wrap

"""Runs a probed kernel on both sides, and reads the dumps."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from difftest.analysis import mnemonics
from difftest.analysis.elements import Outputs, outputs_of
from difftest.analysis.probe.assembly import sgpr
from difftest.analysis.probe.paths import Path
from difftest.analysis.probe.plan import START_WORDS, Plan
from difftest.analysis.probe.rewriter import BORROWED_SGPRS, MARK, Scope, Site, probed_kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine import execute
from difftest.machine.address_space import AddressSpace
from difftest.machine.recorder import Collector, Recording
from difftest.machine.start import entry_pc
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed, executed_rows
from difftest.trace.header import Filter, Region
from difftest.workload.model import Workload

_LONGEST_WORKGROUP = 2_000_000  # instructions


class Crash(NamedTuple):
    """A run that left no outputs."""

    reason: str


Executor = Callable[[Workload], Outputs | Crash]


@dataclass
class Snapshot:
    """What one side left."""

    registers: dict[int, dict[str, Array]]  # of each wave that got to the site
    lds: Array | None
    outputs: Outputs
    regions: tuple[Region, ...]  # where the kernel found its arguments and buffers


class Look(NamedTuple):
    site: Site | None
    ours: Snapshot  # with the buffers where the other side had them
    theirs: Snapshot | Crash
    unmoved: Snapshot  # with the buffers where the emulator puts them


class Prober:
    def __init__(self, plan: Plan, scope: Scope, executor: Executor, limit: int) -> None:
        """`limit` is the length of the dispatch without a probe."""
        self.plan, self.scope, self._executor = plan, scope, executor
        self._limit = 30 * limit + 1_000_000
        workload = self._probed(None, None)
        collector = Collector()
        recording = Recording(collector.open, Filter(workgroups=(scope.workgroup,)))
        outcome = execute(workload, max_instructions=self._limit, recording=recording)
        trace = collector.trace()
        if outcome.findings:
            raise UnsupportedError(f"with a probe, the kernel fails in the emulator: {outcome.findings[0].message}")
        if sum(map(len, trace.batches())) > _LONGEST_WORKGROUP:
            raise UnsupportedError(f"a workgroup of more than {_LONGEST_WORKGROUP:,} instructions cannot be probed")
        self.header, own = trace.header, defaultdict[int, list[Executed]](list)
        for row in (row for batch in trace.batches() for row in executed_rows(batch)):
            if not plan.free[(row.pc - plan.kernel.code_object.text_address) // 4]:  # else it is the probe's
                own[row.key.wave].append(row)
        self.paths = [Path(plan, own[wave]) for wave in range(plan.waves)]

    def _probed(self, site: Site | None, fence: Site | None) -> Workload:
        kernel = probed_kernel(self.plan, self.scope, site, fence)
        return replace(self.plan.workload, buffers=self.plan.buffers()).with_kernel(0, kernel)

    def look(self, site: Site | None, fence: Site | None = None) -> Look | None:
        """None if this probe does not work even in the emulator, which then costs no run of the other side."""
        if not self._can_displace(site, at_first_visit=True) or not self._can_displace(fence, at_first_visit=False):
            return None
        workload = self._probed(site, fence)
        ours = self._emulate(workload, site, ())
        expected = {wave for wave, path in enumerate(self.paths) if path.cut_at(site) < len(path.rows)}
        if not ours or ours.registers.keys() != expected:
            return None
        outputs = self._executor(workload)
        if isinstance(outputs, Crash):
            return Look(site, ours, outputs, ours)
        theirs = self._read(outputs, site, workload)
        try:
            moved = ours if theirs.regions == ours.regions else self._emulate(workload, site, theirs.regions)
        except BadInputError as error:
            return Look(site, ours, Crash(f"its dump gives impossible addresses: {error}"), ours)
        return Look(site, moved, theirs, ours) if moved else None

    def _can_displace(self, site: Site | None, at_first_visit: bool) -> bool:
        """An instruction that reads its own address must never run from elsewhere."""
        if not site or not mnemonics.reads_pc(self.plan.kernel.instruction_at(site.pc).name):
            return True
        return at_first_visit and not site.visit and self.scope.alone

    def _emulate(self, workload: Workload, site: Site | None, regions: tuple[Region, ...]) -> Snapshot | None:
        run = workload.copy()
        try:
            outcome = execute(run, threads=1, regions=regions, max_instructions=self._limit)
        except UnsupportedError:
            return None
        return None if outcome.findings else self._read(outputs_of(run), site, workload)

    def _read(self, outputs: Outputs, site: Site | None, workload: Workload) -> Snapshot:
        plan, own = self.plan, self.plan.workload.buffers[self.plan.carrier].data
        carried = outputs[plan.carrier]
        slots = carried[plan.dumps_start :].view(np.uint32).reshape(plan.waves, -1, plan.lanes)
        dumped = {wave: slot[plan.start_rows : -1] for wave, slot in enumerate(slots) if site and slot[-1, 0] == MARK}
        lds = next((rows[len(rows) - plan.lds_bytes // 4 // plan.lanes :].ravel() for rows in dumped.values()), None)
        return Snapshot(
            {wave: self._registers(rows, site) for wave, rows in dumped.items() if site},
            lds,
            {**outputs, plan.carrier: carried[: own.nbytes].view(own.dtype).reshape(own.shape)},
            self._regions(slots[0].ravel(), outputs, workload),
        )

    def _registers(self, rows: Array, site: Site) -> dict[str, Array]:
        plan = self.plan
        vectors = [f"v{number}" for number in range(plan.vgprs)] + [f"a{number}" for number in range(plan.agprs)]
        registers = dict(zip(vectors, rows[1:], strict=False))
        names = [plan.name(sgpr(number)) for number in plan.sgprs]
        registers |= zip(names, rows[1 + len(vectors) :].reshape(-1, 1), strict=False)
        registers |= zip([*names[:BORROWED_SGPRS], "exec_lo", "exec_hi", "scc", "mode"], rows[0, :, None], strict=False)
        unsaved = [
            *map(plan.name, (*plan.stash, site.scratch)),
            "exec_hi" * (plan.lanes < 64),
            "mode" * (not plan.reads_mode),
        ]
        return {name: values for name, values in registers.items() if name not in unsaved}

    def _regions(self, words: Array, outputs: Outputs, workload: Workload) -> tuple[Region, ...]:
        if words[0] != MARK:
            return ()
        kernarg, after_first, *pointers = (
            words[1 : START_WORDS + 2 * len(self.plan.pointers)].copy().view(np.uint64).tolist()
        )
        found = list(zip(self.plan.pointers.values(), pointers, strict=True))
        for name, buffer in workload.buffers.items():
            held = outputs[name].tobytes() if buffer.pointers else b""
            found += [(each, int.from_bytes(held[at : at + 8], "little")) for at, each in buffer.pointers.items()]
        addresses = {pointer.buffer: address - pointer.offset for pointer, address in found} | {"arguments 0": kernarg}
        if self.plan.reads_pc:
            kernel = workload.dispatches[0].kernel
            addresses["code 0"] = after_first - entry_pc(kernel) - kernel.instruction_at(entry_pc(kernel)).size
        regions = AddressSpace(workload.copy(), ()).regions
        return tuple(Region(each.name, addresses[each.name], each.size) for each in regions if each.name in addresses)

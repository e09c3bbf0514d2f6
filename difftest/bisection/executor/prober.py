"""Runs a probed kernel on both sides, and reads the dumps."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from difftest.analysis.elements import Outputs, outputs_of, without_pointers
from difftest.bisection.executor import scratch
from difftest.bisection.executor.assembly import sgpr
from difftest.bisection.executor.dump import BORROWED_SGPRS
from difftest.bisection.executor.paths import ProbedPath, ProbeSite
from difftest.bisection.executor.plan import MARK, START_WORDS, Plan
from difftest.bisection.executor.prologue import Scope
from difftest.bisection.executor.rewriter import Arrival, probed_kernel
from difftest.bisection.runs import record
from difftest.bisection.side import Crash, Executor
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.machine.execution import execute
from difftest.machine.start import entry_pc
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array
from difftest.trace.executed import Executed, executed_in
from difftest.trace.header import Filter, Region
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Workload

_LONGEST_WORKGROUP = 2_000_000  # instructions


@dataclass
class Snapshot:
    """What one side left."""

    registers: dict[int, dict[str, Array]]  # of each wave that got to the site
    lds: Array | None
    outputs: Outputs  # in a `Look`, zeros away from what differs: a search holds dozens of these
    regions: tuple[Region, ...]  # where the kernel found its arguments and buffers
    is_torn: bool  # all the waves copied LDS after a barrier, and yet their copies differ

    def bytes_of(self, buffer: str | None) -> Array:
        """None stands for LDS."""
        data = self.lds if buffer is None else self.outputs[buffer]
        assert data is not None
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


class Look(NamedTuple):
    site: ProbeSite | None
    ours: Snapshot  # with the buffers where the other side had them
    theirs: Snapshot | Crash
    unmoved: Snapshot  # with the buffers where the emulator puts them
    differing: Mapping[str, Array] = MappingProxyType({})  # the places of elements, by buffer


class Prober:
    def __init__(self, plan: Plan, scope: Scope, executor: Executor, length: int) -> None:
        """`length` counts the instructions of the dispatch without a probe."""
        self.plan, self.scope, self._executor = plan, scope, executor
        self._settings = plan.settings.limited_to(30 * length + 1_000_000)
        probed = self._fresh(probed_kernel(plan, scope, None))
        outcome, trace = record(probed, self._settings, Filter(workgroups=(scope.workgroup,)))
        if outcome.findings:
            raise UnsupportedError(f"with a probe, the kernel fails in the emulator: {outcome.findings[0].message}")
        if sum(map(len, trace.batches())) > _LONGEST_WORKGROUP:
            raise UnsupportedError(f"a workgroup of more than {_LONGEST_WORKGROUP:,} instructions cannot be probed")
        self.header, own = trace.header, defaultdict[int, list[Executed]](list)
        for row in executed_in(trace.batches()):
            if not plan.free[(row.pc - plan.kernel.code_object.text_address) // 4]:  # else it is the probe's
                own[row.key.wave].append(row)
        self.paths = [ProbedPath(plan, own[wave]) for wave in range(plan.waves)]
        self._own = None if scope.alone else self._own_elements()

    def _own_elements(self) -> dict[str, Array]:
        """Where other workgroups run too, only what this one stores tells how far it got."""
        buffers = self.plan.workload.buffers
        own = {name: np.zeros(buffer.data.size, bool) for name, buffer in buffers.items()}
        accesses = (access for path in self.paths for row in path.rows for access in row.memory)
        for access in (access for access in accesses if access.store and access.space == "global"):
            addresses = (access.addresses[:, None].astype(np.int64) + np.arange(access.size)).ravel()
            for region in (region for region in self.header.regions if region.name in own):
                places = (addresses - region.address) // buffers[region.name].data.itemsize
                own[region.name][places[(places >= 0) & (places < len(own[region.name]))]] = True
        return own

    def address_of(self, buffer: str | None) -> int:
        """In the paths' rows. None stands for LDS."""
        return next((region.address for region in self.header.regions if region.name == buffer), 0)

    def _fresh(self, kernel: Kernel, tail: Array | None = None) -> Workload:
        workload = self.plan.with_dumps.copy().with_kernel(0, kernel)
        if tail is not None:
            carrier = workload.buffers[self.plan.carrier]
            workload.buffers[self.plan.carrier] = replace(carrier, data=np.append(carrier.data, tail.view(np.uint8)))
        return workload

    def look(
        self, site: ProbeSite | None, fence: ProbeSite | None = None, their_site: ProbeSite | None = None
    ) -> Look | None:
        """None if this probe does not work even in the emulator, which then costs no run of the other side."""
        if not self._can_displace(site, at_first_visit=True) or not self._can_displace(fence, at_first_visit=False):
            return None
        kernel = probed_kernel(self.plan, self.scope, site, fence)
        ours = self._snapshot(kernel, site, ())
        expected = {wave for wave, path in enumerate(self.paths) if path.cut_at(site) < len(path.rows)}
        if not ours or ours.registers.keys() != expected:
            return None
        their_kernel = probed_kernel(self.plan, self.scope, their_site, fence) if their_site else kernel
        outputs, unmoved = self._executor(self._fresh(their_kernel)), replace(ours, outputs={})
        if isinstance(outputs, Crash):
            return Look(site, unmoved, outputs, unmoved)
        theirs = self._read(outputs, site, their_kernel)
        try:
            moved = ours if theirs.regions == ours.regions else self._snapshot(kernel, site, theirs.regions)
        except BadInputError as error:
            return Look(site, unmoved, Crash(f"its dump gives impossible addresses: {error}"), unmoved)
        if not moved:
            return None
        differing = dict(self._differing(moved.outputs, theirs.outputs))
        return Look(site, _only(moved, differing), _only(theirs, differing), unmoved, differing)

    def memory_at(self, site: ProbeSite | None, buffer: str | None) -> Array:
        """The emulator's bytes of a buffer, or of LDS, under a probe that has worked before."""
        snapshot = self._snapshot(probed_kernel(self.plan, self.scope, site), site, ())
        assert snapshot
        return snapshot.bytes_of(buffer)

    def experiment(
        self, site: ProbeSite, arrival: Arrival, tail: Array | None = None, alone: bool = False
    ) -> tuple[Array, Array] | None:
        """Each side's slots, and the `tail` behind them, as dwords, when the waves do something other than dump."""
        plan = self.plan
        kernel = probed_kernel(plan, self.scope._replace(alone=alone or self.scope.alone), site, arrival=arrival)
        theirs = self._executor(self._fresh(kernel, tail))
        if isinstance(theirs, Crash):
            return None
        try:
            ours = self._emulate(self._fresh(kernel, tail), self._read(theirs, None, kernel).regions)
        except BadInputError:
            return None
        if not ours:
            return None
        first, second = (side[plan.carrier][plan.dumps_start :].copy().view(np.uint32) for side in (ours, theirs))
        return first, second

    def _differing(self, ours: Outputs, theirs: Outputs) -> Iterator[tuple[str, Array]]:
        for name, buffer in self.plan.workload.buffers.items():
            flags = without_pointers(buffer, (bits_of(ours[name]) != bits_of(theirs[name])).reshape(-1))
            if len(places := np.flatnonzero(flags if self._own is None else flags & self._own[name])):
                yield name, places

    def _can_displace(self, site: ProbeSite | None, at_first_visit: bool) -> bool:
        """An instruction that reads its own address must never run from elsewhere."""
        if not site or not facts_of(self.plan.kernel.instruction_at(site.pc)).reads_pc:
            return True
        return at_first_visit and not site.visit and self.scope.alone

    def _snapshot(self, kernel: Kernel, site: ProbeSite | None, regions: tuple[Region, ...]) -> Snapshot | None:
        outputs = self._emulate(self._fresh(kernel), regions)
        return self._read(outputs, site, kernel) if outputs else None

    def _emulate(self, run: Workload, regions: tuple[Region, ...]) -> Outputs | None:
        try:
            outcome = execute(run, replace(self._settings, threads=1), regions=regions)
        except UnsupportedError:
            return None
        return None if outcome.findings else outputs_of(run)

    def _read(self, outputs: Outputs, site: ProbeSite | None, kernel: Kernel) -> Snapshot:
        plan, own = self.plan, self.plan.workload.buffers[self.plan.carrier].data
        carried = outputs[plan.carrier]
        slots = carried[plan.dumps_start :][: plan.waves * plan.slot_bytes].copy().view(np.uint32)
        slots = slots.reshape(plan.waves, -1, plan.lanes)
        dumped = {wave: slot[plan.start_rows : -1] for wave, slot in enumerate(slots) if site and slot[-1, 0] == MARK}
        copies = [rows[len(rows) - plan.lds_bytes // 4 // plan.lanes :].ravel() for rows in dumped.values()]
        return Snapshot(
            {wave: self._registers(rows, site) for wave, rows in dumped.items() if site},
            copies[0] if copies else None,
            {**outputs, plan.carrier: carried[: own.nbytes].view(own.dtype).reshape(own.shape)},
            self._regions(slots[0].ravel(), outputs, kernel),
            is_torn=len(copies) == plan.waves and not all(np.array_equal(copy, copies[0]) for copy in copies),
        )

    def _registers(self, rows: Array, site: ProbeSite) -> dict[str, Array]:
        plan = self.plan
        vectors = [f"v{number}" for number in range(plan.vgprs)] + [f"a{number}" for number in range(plan.agprs)]
        registers = dict(zip(vectors, rows[1:], strict=False))
        names = [plan.name(sgpr(number)) for number in plan.sgprs]
        registers |= zip(names, rows[1 + len(vectors) :].reshape(-1, 1), strict=False)
        spilled = rows[1 + len(vectors) + plan.scalar_rows :]
        registers |= zip(map(scratch.name_of, range(plan.scratch_dwords)), spilled, strict=False)
        registers |= zip([*names[:BORROWED_SGPRS], "exec_lo", "exec_hi", "scc", "mode"], rows[0, :, None], strict=False)
        unsaved = [
            *map(plan.name, (*plan.stash.registers, site.scratch)),
            "exec_hi" * (plan.lanes < 64),
            "mode" * (not plan.reads_mode),
        ]
        return {name: values for name, values in registers.items() if name not in unsaved}

    def _regions(self, words: Array, outputs: Outputs, kernel: Kernel) -> tuple[Region, ...]:
        if words[0] != MARK:
            return ()
        kernarg, after_first, *pointers = (
            words[1 : START_WORDS + 2 * len(self.plan.pointers)].copy().view(np.uint64).tolist()
        )
        found = list(zip(self.plan.pointers.values(), pointers, strict=True))
        for name, buffer in self.plan.workload.buffers.items():
            held = outputs[name].tobytes() if buffer.pointers else b""
            found += [(each, int.from_bytes(held[at : at + 8], "little")) for at, each in buffer.pointers.items()]
        addresses = {pointer.buffer: address - pointer.offset for pointer, address in found} | {"arguments 0": kernarg}
        if self.plan.reads_pc:
            addresses["code 0"] = after_first - entry_pc(kernel) - kernel.instruction_at(entry_pc(kernel)).size
        regions = self.header.regions
        return tuple(Region(each.name, addresses[each.name], each.size) for each in regions if each.name in addresses)


def _only(snapshot: Snapshot, differing: Mapping[str, Array]) -> Snapshot:
    """Keeps the dwords that hold these elements. Pages of zeros take no memory."""
    outputs = {}
    for name, places in differing.items():
        data = snapshot.outputs[name].reshape(-1)
        together = max(4 // data.itemsize, 1)
        kept = ((places // together * together)[:, None] + np.arange(together)).clip(max=len(data) - 1)
        outputs[name] = np.zeros(len(data), data.dtype)
        outputs[name][kept] = data[kept]
    return replace(snapshot, outputs=outputs)

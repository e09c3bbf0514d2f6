"""An emulated GPU that lasts: its memory, its loaded code, its translations, and what its checks know."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.errors import BadInputError
from difftest.machine import mappings
from difftest.machine.address_space import AddressSpace, Packet
from difftest.machine.checkpoints import BEGINNING, Checkpoint, Checkpointer, Savepoint
from difftest.machine.host import Host
from difftest.machine.launch import ResidentLaunch
from difftest.machine.native.digests import DigestHook
from difftest.machine.native.handlers import load_common
from difftest.machine.native.scheduler import scheduler
from difftest.machine.outcome import Finding, Hazards, Run
from difftest.machine.pool import in_pieces
from difftest.machine.reached import ReachedCode
from difftest.machine.repeats import Repeat, Repeats
from difftest.machine.services.serving import LaunchServices, Transcript
from difftest.machine.settings import DEFAULTS, MAX_INSTRUCTIONS, Settings, usable_cores
from difftest.machine.snapshot import snapshot
from difftest.machine.threads import LaunchRun, Observer, Services
from difftest.machine.tiers import forced_tier
from difftest.machine.translator import Translation, configuration_of, translation_of
from difftest.state.assumptions import Assumption
from difftest.trace.header import Region
from difftest.workload.allowances import OVER_READ, XNACK, is_allowed
from difftest.workload.arguments import POINTER_BYTES
from difftest.workload.model import Buffer, Dim3, Dispatch, Workload
from difftest.workload.noise import Narrowing

if TYPE_CHECKING:
    from difftest.machine.recorder import Recording


class Substitute(NamedTuple):
    """Code of the same size that runs in place of one instruction. Listings and messages still show the original."""

    dispatch: int
    pc: int
    code: bytes


class Part(NamedTuple):
    """Less than the whole workload, or not quite it."""

    resume: Savepoint = BEGINNING  # from a checkpoint of the same run
    only: Mapping[int, Collection[Dim3]] | None = None  # the workgroups to run, by dispatch
    substitute: Substitute | None = None
    # With this, an access outside memory only ends its cluster. It gets that one's place in the grid, and the address.
    on_wild_access: Callable[[int, int], None] | None = None


WHOLE = Part()
_UNOBSERVED, _UNSERVED = Observer(), Services()

Transfer = Callable[[NDArray[np.uint8], int], None]  # gets a piece of a copy, and its offset in that


class Device:
    def __init__(
        self, settings: Settings = DEFAULTS, space: AddressSpace | None = None, host: Host | None = None
    ) -> None:
        if settings.straddle and not space:
            raise BadInputError("only the buffers of a workload can be made to straddle")
        self.settings, self.space = settings, space or AddressSpace(Workload("", {}, []))
        self.arithmetic = settings.arithmetic or "exact"
        self.dispatches, self._host = 0, host
        self._threads, self.is_cancelled = settings.threads or usable_cores(), False
        self._running: ResidentLaunch | None = None
        self._repeats = Repeats(self.space)
        self._translations: dict[tuple[Any, ...], Translation] = {}
        watchers = (settings.schedule,) if settings.schedule else tuple(settings.checks)
        self._monitor = watchers[0].monitor(watchers) if watchers else None
        if self._monitor:
            self.space.announce_to(self._monitor.mapped)

    def allocate(self, name: str, buffer: Buffer) -> Region:
        """The device works in the buffer's own array. Only `write` may change that, or the checks would not know."""
        return self.space.allocate(name, buffer)

    def free(self, region: Region, remember: bool = True) -> None:
        """If it is remembered, a later use is reported under its name."""
        self.space.free(self._mapping(region).region, remember)

    def read(self, region: Region) -> NDArray[Any]:
        return self._mapping(region).array.copy()

    def write(self, region: Region, data: NDArray[np.uint8], offset: int = 0) -> None:
        mapping, part = self._mapping(region), slice(offset, offset + len(data))
        if not 0 <= offset <= region.size - len(data):
            raise BadInputError(f"bytes {offset:,} to {part.stop:,} do not fit the {region.size:,} of {region.name}")
        mapping.data[part] = data
        if self._monitor:
            self._monitor.host_wrote(mapping, part)

    def forget(self, region: Region, flags: NDArray[np.bool_]) -> None:
        """The flagged bytes count as never written."""
        if self._monitor:
            self._monitor.host_forgot(self._mapping(region), flags)

    def region_at(self, address: int) -> Region | None:
        mapping = self.space.tree.below(address)
        return mapping.region if address < mapping.address + len(mapping.data) else None

    def bytes_at(self, address: int, size: int) -> NDArray[np.uint8]:
        """Only to be read."""
        mapping, part = self._span(address, size)
        return mapping.data[part]

    def store(self, address: int, size: int, produce: Transfer) -> None:
        """`produce` sets each piece of these bytes for the host, in any order and on any thread."""
        mapping, whole = self._span(address, size, writes=True)

        def store_piece(piece: slice) -> None:
            part = _within(whole, piece)
            produce(mapping.data[part], piece.start)
            if self._monitor:
                self._monitor.host_wrote(mapping, part)

        mapping.record.unwritten &= size < len(mapping.data)  # first, so that the checks copy none of the pieces
        in_pieces(size, self._threads, store_piece)

    def fetch(self, address: int, size: int, consume: Transfer) -> None:
        data = self.bytes_at(address, size)
        in_pieces(size, self._threads, lambda piece: consume(data[piece], piece.start))

    def copy(self, destination: int, source: int, size: int) -> None:
        """Bytes that nothing wrote stay so in the copy."""
        (target, place), (origin, part) = self._span(destination, size, writes=True), self._span(source, size)

        def copy_piece(piece: slice) -> None:
            target.data[_within(place, piece)] = origin.data[_within(part, piece)]
            if self._monitor:
                self._monitor.host_copied(target, _within(place, piece), origin, _within(part, piece))

        if abs(destination - source) < size:
            copy_piece(slice(0, size))
        else:
            in_pieces(size, self._threads, copy_piece)

    def _span(self, address: int, size: int, writes: bool = False) -> tuple[mappings.Mapping, slice]:
        mapping = self.space.tree.below(address)
        if (start := address - mapping.address) + size > len(mapping.data):
            raise BadInputError(f"the {size:,} bytes at {address:#x} do not lie in one buffer")
        if writes and not mapping.record.writable:
            if not self.space.holds_constants(mapping):
                raise BadInputError(f"{address:#x} lies in {mapping.region.name}, which cannot be written")
            mapping.own_bytes()
        return mapping, slice(start, start + size)

    def unload(self, code_object: CodeObject) -> None:
        self._repeats.forget()
        self.space.unload(code_object)
        self._translations = {
            key: each for key, each in self._translations.items() if key[0].code_object is not code_object
        }

    def cancel(self) -> None:
        """From another thread: the running dispatch ends soon, with its work undone, and no other starts."""
        self.is_cancelled = True
        if launch := self._running:
            launch.cancel()

    def pointer_to(self, region: Region) -> bytes:
        """As an argument. It may have been freed, and then the kernel faults if it uses it."""
        mapping = self.space.buffers.get(region.name)
        is_live = mapping and mapping.region is region
        if not is_live and self.space.tree.below(region.address).region.name != f"freed {region.name}":
            self._mapping(region)
        return region.address.to_bytes(POINTER_BYTES, "little")

    def load(self, code_object: CodeObject) -> int:
        """Returns its load address. A dispatch loads its own code, if need be."""
        return self.space.load(code_object)

    def workload(self, dispatch: Dispatch) -> Workload:
        """The dispatch as it would run now, with a copy of the memory that it can reach."""
        return replace(snapshot(self.space, dispatch), arithmetic=self.arithmetic, allow=tuple(self.settings.allow))

    def dispatch(self, dispatch: Dispatch, recording: "Recording | None" = None) -> Run:
        if recording:
            self._repeats.forget()  # a trace lists every region
        repeat = self._repeats.of(dispatch)
        packet = repeat.refilled(dispatch, self.space.buffer_addresses) or self._repeats.new_packet(repeat, dispatch)
        if recording or packet.services:
            try:
                return self.run([packet], recording)
            finally:
                self._repeats.release_packet(repeat)  # the memory of services must start as zeros
        translation = repeat.run.launch.translation if repeat.run else self._translation(dispatch.kernel, None, False)
        started = time.perf_counter()
        run = self._begin(repeat, packet, translation, self.dispatches, False)
        budget = self.settings.max_instructions or MAX_INSTRUCTIONS
        return self._complete(run, budget, _UNOBSERVED, _UNSERVED, started, repeat)

    def run(
        self,
        packets: Sequence[Packet],
        recording: "Recording | None" = None,
        on_checkpoint: Callable[[Checkpoint], None] | None = None,
        part: Part = WHOLE,
        reached: ReachedCode | None = None,
    ) -> Run:
        """In order, until one faults. They share a budget of instructions and a trace.

        A recorded run takes one thread, so that its rows are in the order in which they took effect. `on_checkpoint`,
        for a run that is not recorded, may raise to end it. The run adds to `reached`.
        """
        settings, resume = self.settings, part.resume
        budget = settings.max_instructions or (recording.default_budget if recording else MAX_INSTRUCTIONS)
        checkpointer = Checkpointer(on_checkpoint) if on_checkpoint else None
        translations = [self._translation(each.dispatch.kernel, recording, bool(checkpointer)) for each in packets]
        instructions, assumptions, transcript = resume.instructions, resume.assumptions, Transcript()
        faults, narrowings, hazards = tuple[Finding, ...](), tuple[Narrowing, ...](), list[tuple[Kernel, Hazards]]()
        with self._sink_for(recording, packets) as sink:
            first, started = self.dispatches, time.perf_counter()
            for packet, translation in zip(packets[resume.dispatch :], translations[resume.dispatch :], strict=True):
                repeat, is_observed = self._repeats.of(packet.dispatch), bool(recording or checkpointer)
                run = self._begin(repeat, packet, translation, first + packet.number, is_observed)
                launch = run.launch
                launch.assumptions = assumptions
                if part is not WHOLE:
                    _narrow(launch, part)
                entered = None if reached is None else launch.mark_entries()
                services = LaunchServices(launch, transcript, self._monitor) if packet.services else _UNSERVED
                recorder = recording.recorder(launch, sink, instructions) if recording else None
                observer = recorder or (checkpointer.watching(launch, instructions) if checkpointer else _UNOBSERVED)
                keeper = repeat if part is WHOLE and not is_observed else None
                result = self._complete(run, budget - instructions, observer, services, started, keeper)
                packet.blocks.forget_places()
                faults, narrowings = result.findings, narrowings + result.narrowings
                if result.hazards:
                    hazards.append((packet.dispatch.kernel, result.hazards))
                instructions, assumptions = instructions + result.instructions, launch.assumptions
                if faults or self.is_cancelled:
                    break
                if reached is not None and entered is not None:
                    reached[packet.dispatch.kernel] |= launch.translation.spans(entered)
            seconds = time.perf_counter() - started
        merged, printed = self._merged(hazards), transcript.printed()
        return Run(instructions, seconds, faults, _named(assumptions), merged, narrowings, printed=printed)

    def _begin(
        self, repeat: Repeat, packet: Packet, translation: Translation, number: int, is_observed: bool
    ) -> LaunchRun:
        run, repeat.run, monitor = repeat.run, None, self._monitor
        if not run or run.launch.translation is not translation:
            launch = ResidentLaunch(packet, self.space, translation, self._threads, self.settings.perturbation)
            run = LaunchRun(launch, monitor, self._host)
        is_serial = is_observed or run.was_short or (monitor is not None and not monitor.may_be_tentative(translation))
        run.launch.begin(packet, number, is_serial, monitor is not None)
        self.dispatches, self._running = number + 1, run.launch
        return run

    def _complete(
        self, run: LaunchRun, budget: int, observer: Observer, services: Services, started: float, keeper: Repeat | None
    ) -> Run:
        """`keeper` gets the run for a later dispatch, if it is fit for that."""
        launch, settings = run.launch, self.settings
        if self.is_cancelled:
            return Run(0, 0.0, hazards=self._merged(()))
        self.space.map_blocks(launch.packet)
        try:
            fault = run.run(budget, observer, services)
        finally:
            self.space.unmap_blocks(launch.packet)
        observer.finish(fault)
        hazards = self._hazards(run) if self._monitor or run.over_reads else None
        if not fault:
            if keeper and not settings.schedule:
                keeper.run = run
            if settings.keeps_images:
                launch.translation.save_image()
        faults, relied_on = (fault,) if fault else (), _named(launch.assumptions) if launch.assumptions else ()
        narrowings = _narrowings(launch) if settings.perturbation else ()
        return Run(run.instructions, time.perf_counter() - started, faults, relied_on, hazards, narrowings)

    def _sink_for(self, recording: "Recording | None", packets: Sequence[Packet]) -> AbstractContextManager[Any]:
        if not recording:
            return nullcontext()
        return recording.open_sink(recording.header(packets, self.space, self.settings.faults, self.arithmetic))

    def _hazards(self, run: LaunchRun) -> Hazards | None:
        if self._monitor:
            found = self._monitor.finish(run.over_reads)
        elif self.settings.faults:  # they may be to blame
            return None
        else:
            found = Hazards(tuple(run.over_reads.findings((), "unknown")))
        return self._merged([(run.launch.dispatch.kernel, found)])

    def _merged(self, parts: Sequence[tuple[Kernel, Hazards]]) -> Hazards | None:
        """Each pair of instructions is reported once."""
        are_checked = bool(self.settings.checks) and not self.settings.schedule
        if not (are_checked or any(hazards.findings for _, hazards in parts)):
            return None
        findings: dict[object, Finding] = {}
        for kernel, hazards in parts:
            for each in hazards.findings:
                kinds = each.kind, *[OVER_READ] * bool(each.over_read), *[XNACK] * each.needs_xnack
                allowed = is_allowed(self.settings.allow, kinds, kernel.name)
                findings.setdefault(
                    (kernel.code_object, each.identity, allowed), structs.replace(each, allowed=allowed)
                )
        notes = dict.fromkeys(note for _, hazards in parts for note in hazards.omitted)
        flag_accesses = frozenset(access for _, hazards in parts for access in hazards.flag_accesses)
        return Hazards(tuple(findings.values()), tuple(notes), flag_accesses, are_checked)

    def _mapping(self, region: Region) -> mappings.Mapping:
        mapping = self.space.buffers.get(region.name)
        if not mapping or mapping.region is not region:
            raise BadInputError(f"{region.name} has been freed, or belongs to another device")
        return mapping

    def _translation(self, kernel: Kernel, recording: "Recording | None", has_digests: bool) -> Translation:
        """It also does what a process does once, whatever the kernel, which is no part of a run's time."""
        pcs, stores_only = (recording.filter.pcs, recording.stores_only) if recording else ((), False)
        if (key := (kernel, pcs, stores_only, has_digests)) not in self._translations:
            configuration = configuration_of(kernel, self.settings.faults, self.arithmetic)
            configuration = configuration._replace(hooks=(DigestHook(),) * has_digests)
            if self.settings.perturbation:
                from difftest.semantics.perturbed.stand_ins import perturbed  # it loads the semantics

                configuration = perturbed(configuration)
            instrument = self._monitor.instrument if self._monitor else None
            self._translations[key] = translation_of(kernel, configuration, pcs, forced_tier(), instrument, stores_only)
            scheduler(configuration.lanes)
            load_common()
        return self._translations[key]


def _named(assumptions: int) -> tuple[str, ...]:
    return tuple(each.value for each in Assumption if each.bit & assumptions)


def _narrowings(launch: ResidentLaunch) -> tuple[Narrowing, ...]:
    bits, longest = np.flatnonzero(launch.shared.rounded_to), np.flatnonzero(launch.shared.narrow_sums).max(initial=0)
    return (Narrowing(int(bits[0]), int(longest)),) if len(bits) else ()


def _within(whole: slice, piece: slice) -> slice:
    return slice(whole.start + piece.start, whole.start + piece.stop)


def _narrow(launch: ResidentLaunch, part: Part) -> None:
    (resume, only, substitute, launch.on_wild_access), number = part, launch.packet.number
    if substitute and substitute.dispatch == number:
        launch.translation = launch.translation.substituting(substitute.pc, substitute.code)
    if number == resume.dispatch:
        launch.shared.next_cluster = resume.cluster
        for saved, mapping in zip(resume.memory, launch.space.writable, strict=False):
            mapping.data[:] = saved
    if only is not None:
        launch.restrict_to(only.get(number, ()))

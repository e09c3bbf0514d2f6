"""Runs a workload's dispatches in order."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from difftest.codeobject.kernel import Kernel
from difftest.isa.opcodes import load_table, single_encodings
from difftest.machine.address_space import AddressSpace, straddling_regions
from difftest.machine.checkpoints import BEGINNING, Checkpoint, Checkpointer, Savepoint
from difftest.machine.launch import ResidentLaunch
from difftest.machine.native.digests import DigestHook
from difftest.machine.native.scheduler import scheduler
from difftest.machine.outcome import Finding, Run
from difftest.machine.settings import DEFAULTS, Settings
from difftest.machine.start import check_launch, entry_pc
from difftest.machine.threads import LaunchRun, Observer
from difftest.machine.translator import forced_tier, translation_of
from difftest.semantics.catalog import definitions
from difftest.semantics.faults import replacements_for
from difftest.state.assumptions import Assumption
from difftest.state.form import Arithmetic, Configuration
from difftest.trace.header import DispatchInfo, Filter, Header, Region
from difftest.workload.model import Dim3, Workload

if TYPE_CHECKING:
    from difftest.machine.recorder import Recording

MAX_INSTRUCTIONS = 10**11
MAX_FULLY_RECORDED_INSTRUCTIONS = 10**8  # some tens of GB
_ARITHMETIC_VERSION = "difftest 2"  # changes whenever a matrix or approximate instruction changes its bits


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


WHOLE = Part()


def configuration_of(kernel: Kernel, faults: Sequence[str] = (), arithmetic: Arithmetic = "exact") -> Configuration:
    code_object = kernel.code_object
    sram_ecc = code_object.target.sram_ecc and code_object.sramecc is not False
    return Configuration(
        code_object.target, kernel.wave_size, sram_ecc, replacements=replacements_for(faults), arithmetic=arithmetic
    )


def execute(
    workload: Workload,
    settings: Settings = DEFAULTS,
    *,
    regions: Sequence[Region] = (),
    recording: "Recording | None" = None,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
    part: Part = WHOLE,
) -> Run:
    """Updates the buffers in place. `regions` pins memory, by name, where another run had it.

    A recorded run takes one thread, so that its rows are in the order in which they took effect. `on_checkpoint`, for
    a run that is not recorded, may raise to end it.
    """
    (resume, only, substitute), faults = part, settings.faults
    arithmetic = settings.arithmetic or workload.arithmetic
    for dispatch in workload.dispatches:
        check_launch(dispatch)
    monitor = settings.checks[0](workload) if settings.checks else None
    configurations = [configuration_of(dispatch.kernel, faults, arithmetic) for dispatch in workload.dispatches]
    if on_checkpoint:
        configurations = [configuration._replace(hooks=(DigestHook(),)) for configuration in configurations]
    space = AddressSpace(workload, straddling_regions(workload) if settings.straddle and not regions else regions)
    selection = recording.filter if recording else Filter()
    stores_only = bool(recording and recording.stores_only)
    budget = settings.max_instructions or _default_budget(recording)
    threads = 1 if recording or monitor or on_checkpoint else settings.threads or usable_cores()
    instrument = monitor.instrument if monitor else None
    checkpointer = Checkpointer(on_checkpoint) if on_checkpoint else None
    instructions, assumptions, findings = resume.instructions, resume.assumptions, []
    for data, saved in zip(space.writable_data(), resume.memory, strict=False):
        data[:] = saved
    with ExitStack() as stack:
        if recording:
            from difftest.machine.recorder import Recorder  # pyarrow takes long to import

            sink = stack.enter_context(recording.open_sink(_header(workload, space, selection, faults, arithmetic)))
        _start_up(configurations)
        started = time.perf_counter()
        for number in range(resume.dispatch, len(workload.dispatches)):
            dispatch, configuration = workload.dispatches[number], configurations[number]
            translation = translation_of(
                dispatch.kernel, configuration, selection.pcs, forced_tier(), instrument, stores_only
            )
            if substitute and substitute.dispatch == number:
                translation = translation.substituting(substitute.pc, substitute.code)
            launch = ResidentLaunch(dispatch, number, space, translation, threads, monitor)
            launch.assumptions = assumptions
            launch.shared.next_cluster = resume.cluster if number == resume.dispatch else 0
            if only is not None:
                launch.restrict_to(only.get(number, ()))
            recorder = Recorder(launch, sink, recording, instructions) if recording else None
            observer = recorder or (checkpointer.watching(launch, instructions) if checkpointer else Observer())
            run = LaunchRun(launch, budget - instructions, observer)
            run.run()
            instructions, assumptions = instructions + run.instructions, launch.assumptions
            if isinstance(run.stop, Finding):
                findings.append(run.stop)
            elif run.stop:
                raise run.stop
            if recorder:
                recorder.finish(*findings)
            if findings:
                break
        seconds = time.perf_counter() - started
    relied_on = tuple(assumption.value for assumption in Assumption if assumption.bit & assumptions)
    return Run(instructions, seconds, tuple(findings), relied_on, monitor.finish() if monitor else None)


def _default_budget(recording: "Recording | None") -> int:
    records_all = recording and recording.filter == Filter() and not recording.stores_only
    return MAX_FULLY_RECORDED_INSTRUCTIONS if records_all else MAX_INSTRUCTIONS


def _start_up(configurations: Sequence[Configuration]) -> None:
    """What a process does once, whatever the kernel, and so is no part of a run's time."""
    definitions()
    for configuration in configurations:
        load_table(configuration.target.name)
        single_encodings(configuration.target)
        scheduler(configuration.lanes)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_dispatches(workload: Workload, space: AddressSpace | None = None) -> tuple[DispatchInfo, ...]:
    return tuple(
        DispatchInfo(
            dispatch.kernel.name,
            dispatch.kernel.code_object.target.name,
            dispatch.kernel.wave_size,
            dispatch.workgroups,
            dispatch.workgroup_size,
            entry_pc(dispatch.kernel),
            space.load_addresses[dispatch.kernel.code_object] if space else None,
            dispatch.kernel.code_object.digest,
        )
        for dispatch in workload.dispatches
    )


def _header(
    workload: Workload, space: AddressSpace, selection: Filter, faults: Sequence[str], arithmetic: Arithmetic
) -> Header:
    return Header(
        producer="difftest",
        dispatches=describe_dispatches(workload, space),
        regions=tuple(space.regions),
        filter=selection,
        faults=tuple(faults),
        arithmetic=f"{_ARITHMETIC_VERSION} {arithmetic}",
        zeroed=True,
        sequential=True,
    )

"""Executors for tests. Each is the emulator, with something wrong in it."""

import random
import re

import msgspec

from difftest import Crash, UnsupportedError
from difftest.analysis.elements import outputs_of
from difftest.machine.address_space import AddressSpace
from difftest.machine.execution import execute
from difftest.machine.settings import Settings
from tests.hazards.schedules import run_delayed


def emulator(change=lambda workload: workload, limit=3_000_000, on_run=lambda workload, regions: None, **options):
    """Its buffers lie at other addresses in each run."""
    generator = random.Random(0)

    def executor(workload):
        shift = generator.randrange(1, 99) << 32 | generator.randrange(99) << 12
        regions = AddressSpace(workload.copy(), ()).regions
        moved = [msgspec.structs.replace(region, address=region.address - shift) for region in regions]
        on_run(workload, moved)
        workload = change(workload)
        try:
            outcome = execute(workload, Settings(threads=1, max_instructions=limit, **options), regions=moved)
        except UnsupportedError as error:
            return Crash(str(error))
        failures = outcome.findings or outcome.over_reads  # its buffers end where their pages do
        return Crash(failures[0].message) if failures else outputs_of(workload)

    return executor


def unkind(change=lambda workload: workload, last_wave_first=True):
    """Like hardware, it delays each result until a wait asks for it. Its matrix arithmetic is the fast one."""

    def executor(workload):
        workload = change(workload)
        try:
            has_ended, _ = run_delayed(workload, last_wave_first, max_instructions=3_000_000)
        except UnsupportedError as error:
            return Crash(str(error))
        return outputs_of(workload) if has_ended else Crash("it faults")

    return executor


def mutating(original, mutant, pc):
    """Runs the mutant's instruction in place of the original, whenever that is at its address."""
    size = original.instruction_at(pc).size
    before, after = (bytes(kernel.code_object.read(pc, size)) for kernel in (original, mutant))

    def change(workload):
        for number, dispatch in enumerate(workload.dispatches):
            if dispatch.kernel.name == original.name and dispatch.kernel.code_object.read(pc, size) == before:
                workload = workload.with_kernel(number, dispatch.kernel.patched({pc: after}))
        return workload

    return change


def mutating_everywhere(original, mutant, pc):
    """Wherever that instruction's bytes are, as a probe may move it."""
    before, after = (
        bytes(kernel.code_object.read(pc, original.instruction_at(pc).size)) for kernel in (original, mutant)
    )

    def change(workload):
        kernel = workload.dispatches[0].kernel
        text, origin = bytes(kernel.code_object.text), kernel.code_object.text_address
        places = [origin + match.start() for match in re.finditer(re.escape(before), text)]
        return workload.with_kernel(0, kernel.patched(dict.fromkeys(places, after)))

    return change

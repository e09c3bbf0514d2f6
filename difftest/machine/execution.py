"""Runs a workload on a device of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from difftest.machine.address_space import AddressSpace, straddling_regions
from difftest.machine.checkpoints import Checkpoint
from difftest.machine.device import WHOLE, Device, Part
from difftest.machine.outcome import Run
from difftest.machine.reached import ReachedCode
from difftest.machine.settings import DEFAULTS, Settings
from difftest.trace.header import Region
from difftest.workload.model import Workload

if TYPE_CHECKING:
    from difftest.machine.recorder import Recording


def execute(
    workload: Workload,
    settings: Settings = DEFAULTS,
    *,
    regions: Sequence[Region] = (),
    recording: "Recording | None" = None,
    on_checkpoint: Callable[[Checkpoint], None] | None = None,
    part: Part = WHOLE,
    reached: ReachedCode | None = None,
) -> Run:
    """Updates the buffers in place. `regions` pins memory, by name, where another run had it. See `Device.run`."""
    space = AddressSpace(workload, straddling_regions(workload) if settings.straddle and not regions else regions)
    arithmetic, allow = settings.arithmetic or workload.arithmetic, (*settings.allow, *workload.allow)
    device = Device(replace(settings, arithmetic=arithmetic, allow=allow), space)
    try:
        return device.run(space.packets, recording, on_checkpoint, part, reached)
    finally:
        space.read_variables()

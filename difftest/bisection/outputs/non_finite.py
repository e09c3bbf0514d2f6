"""Finds an element that holds a NaN or an infinity which it should not, and what made that."""

import numpy as np
from msgspec.structs import replace

from difftest.analysis.elements import Element, Outputs
from difftest.analysis.observations import NonFinite
from difftest.analysis.values.non_finite import origins
from difftest.bisection.outputs.slicer import Slicer
from difftest.machine.settings import Settings
from difftest.workload.expect import stray_non_finite
from difftest.workload.model import Workload


def first_non_finite(slicer: Slicer, reference: Outputs | None = None) -> Element | None:
    """Of those that the run stored and the reference lacks. A NaN goes before an infinity, which may be a mask."""
    for test in np.isnan, np.isinf:
        flagged = {}
        for name in slicer.finished.buffers if reference is None else reference:
            flags = stray_non_finite(slicer.finished.buffers[name].data, reference[name] if reference else None, test)
            if (flags := flags & (slicer.owners.times[name] > 0)).any():
                flagged[name] = flags
        if flagged:
            return slicer.owners.earliest(flagged)
    return None


@np.errstate(invalid="ignore")  # widening a signalling NaN would warn
def origins_of(slicer: Slicer, element: Element | None) -> tuple[NonFinite, ...]:
    """None if the element is finite, or if its history is too long to hold."""
    if element is None or not (owner := slicer.owners.of(element)):
        return ()
    data = slicer.finished.buffers[element.buffer].data
    held = data.reshape(-1)[element.place : element.place + 1]
    if np.isfinite(held.astype(np.float64)).all() or not (flow := slicer.flow([owner[1]])).is_whole:
        return ()
    if len(slicer.workload.dispatches) > 1:
        flow = slicer.flow(sorted({each for _, each in slicer.follow([element], [owner[1]])[0].workgroups}))
    flow.follow([slicer.owners.addresses(element)])
    found = origins(flow, slicer.owners.header, element.name(data.shape), held)
    return tuple(replace(each, source=slicer.source_of(each.dispatch, each.pc or 0)) for each in found)


def origins_against_expect(workload: Workload, settings: Settings) -> tuple[NonFinite, ...]:
    slicer = Slicer(workload, settings)
    expected = {name: buffer.expect.values for name, buffer in workload.buffers.items() if buffer.expect}
    return origins_of(slicer, first_non_finite(slicer, expected))

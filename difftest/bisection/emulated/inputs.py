"""What two workloads give their kernels, which their traces show only in part."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from difftest.analysis.evidence import Evidence
from difftest.analysis.remarks import Note, OtherStart
from difftest.analysis.starts import start_notes
from difftest.machine.start import describe_dispatches
from difftest.workload.dtypes import bits_of
from difftest.workload.model import Buffer, Workload

_MOST_NAMED = 3


def have_same_start(first: Workload, second: Workload) -> bool:
    """Whether all memory that a kernel can read begins the same. Code objects hold constants, so they count."""
    if first.dispatches != second.dispatches or first.buffers.keys() != second.buffers.keys():
        return False
    return all(_are_equal(buffer, second.buffers[name]) for name, buffer in first.buffers.items())


def have_same_buffers(first: Workload, second: Workload) -> bool:
    return not any(_other_buffers(first, second))


def add_other_inputs(evidence: Evidence, first: Workload, second: Workload, has_faults: bool) -> None:
    if evidence.site and evidence.is_proved and not (evidence.site.changed or has_faults):
        evidence.doubts.append(OtherStart("unnamed"))
    notes = [*start_notes(describe_dispatches(first), describe_dispatches(second))]
    notes += [Note("other-input", difference=each) for each in islice(_differences(first, second), _MOST_NAMED)]
    evidence.notes += [note for note in notes if note not in evidence.notes]


def _differences(first: Workload, second: Workload) -> Iterator[OtherStart]:
    if first.arithmetic != second.arithmetic:
        yield OtherStart("value", what="the arithmetic", ours=first.arithmetic, theirs=second.arithmetic)
    for number, (ours, theirs) in enumerate(zip(first.dispatches, second.dispatches, strict=False)):
        for index, (left, right) in enumerate(zip(ours.args, theirs.args, strict=False)):
            if left != right:
                yield OtherStart("contents", what=f"argument {index} of dispatch {number}")
    yield from _other_buffers(first, second)


def _other_buffers(first: Workload, second: Workload) -> Iterator[OtherStart]:
    for name, buffer in first.buffers.items():
        other = second.buffers.get(name, buffer)
        if not (_are_equal(buffer, other) or (buffer.unwritten and other.unwritten)):  # poison depends on `expect`
            yield OtherStart("contents", what=f"the buffer {name}")


def _are_equal(ours: Buffer, theirs: Buffer) -> bool:
    return ours.pointers == theirs.pointers and np.array_equal(bits_of(ours.data), bits_of(theirs.data))

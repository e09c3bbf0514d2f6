"""Reduces a wrong buffer to a picture of bounded size."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from difftest.analysis.elements import Element, OutputJudge, Outputs, value_text
from difftest.analysis.observations import OutputMap, Step
from difftest.bisection.outputs.owners import Owners, run_for_owners
from difftest.errors import DifftestError
from difftest.machine.perturbation import noise_of
from difftest.machine.settings import Settings
from difftest.trace.arrays import Array
from difftest.workload.dtypes import bits_of, dtype_name
from difftest.workload.expect import wrong_elements
from difftest.workload.fill import poison_bits
from difftest.workload.model import Buffer, Workload
from difftest.workload.noise import Noise

MOST_INSTRUCTIONS_RETRACED = 50_000_000  # some seconds

_MOST_CELLS = 128  # along each axis
_LEAST_WIDTH = 16
_BOUNDS = (1e-3, 1e-1, 1.0)  # of relative errors
_CLOSE, _WRONG, _NOT_FINITE, _POISON = 1, 2, 6, 7  # in OutputMap.LEVELS


def map_expectation(
    name: str, start: Workload, finished: Workload, settings: Settings, instructions: int, noise: Noise
) -> OutputMap:
    """The run, of so many instructions, is repeated from `start` to learn who stored what."""
    buffer = finished.buffers[name]
    assert buffer.expect
    again = start.copy()
    owners = _retrace(again, settings)[0] if instructions <= MOST_INSTRUCTIONS_RETRACED else None
    if (bits_of(again.buffers[name].data) != bits_of(buffer.data)).any():  # stores race, and the runs differ
        owners = None
    wrong = wrong_elements(name, buffer.data, buffer.expect, noise).reshape(-1)
    return map_output(name, buffer, buffer.expect.values, wrong, ("got", "expected"), owners)


def map_difference(start: Workload, theirs: Outputs, settings: Settings) -> OutputMap | None:
    """Of the first buffer in which the other side's outputs differ from those of `start`, which is not changed."""
    owners, instructions = _retrace(finished := start.copy(), settings)
    judge = OutputJudge(start, finished, noise_of(start, finished, settings, instructions))
    for name, wrong in judge.wrong(theirs).items() if owners else ():
        return map_output(name, finished.buffers[name], theirs[name], wrong, ("A", "B"), owners)
    return None


def _retrace(workload: Workload, settings: Settings) -> tuple[Owners | None, int]:
    """With the instructions that it took. No owners if the run does not reach its end."""
    with suppress(DifftestError):  # the evidence stands without a map
        owners, run = run_for_owners(
            workload, replace(settings, checks=(), max_instructions=MOST_INSTRUCTIONS_RETRACED)
        )
        return None if run.findings else owners, run.instructions
    return None, 0


def map_output(
    name: str, buffer: Buffer, other: Array, wrong: Array, labels: tuple[str, str], owners: Owners | None
) -> OutputMap:
    """`wrong` flags elements in C order. Each cell shows the worst element of those that it covers."""
    ours, theirs = buffer.data.reshape(-1), other.reshape(-1)
    width = _width(buffer.data.shape)
    levels = _levels(buffer, ours, theirs, wrong)
    places, cell = _worst_in_each_cell(levels, width)
    shown = places.reshape(-1).tolist()
    stores: dict[Step, int] = {}
    writers = [owners.store_of(Element(name, place)) if owners and place < len(ours) else None for place in shown]
    return OutputMap(
        buffer=name,
        dtype=dtype_name(ours.dtype),
        shape=buffer.data.shape,
        labels=labels,
        columns=places.shape[1],
        cell=cell,
        width=width,
        places=tuple(shown),
        levels=tuple(int(levels[place]) if place < len(ours) else -1 for place in shown),
        values=tuple(
            (value_text(buffer, ours, place), value_text(buffer, theirs, place)) if place < len(ours) else ("", "")
            for place in shown
        ),
        writers=tuple(each and (stores.setdefault(each[0], len(stores)), each[1]) for each in writers),
        stores=tuple(stores) if owners else None,
        wrong_by_wave=tuple(owners.count_by_wave(name, wrong).items()) if owners else (),
    )


def _width(shape: tuple[int, ...]) -> int:
    """Rows are the last axis. A vector, or a matrix too narrow to see, is wrapped."""
    size, last = math.prod(shape), shape[-1] if shape else 1
    if last < size and (last >= _LEAST_WIDTH or size <= last * _MOST_CELLS):
        return last
    return min(size, max(64, 1 << math.isqrt(size).bit_length()))


def _levels(buffer: Buffer, ours: Array, theirs: Array, wrong: Array) -> Array:
    levels: Array = (bits_of(ours) != bits_of(theirs)).astype(np.int8) * np.int8(_CLOSE)
    with np.errstate(all="ignore"):
        first, second = ours[wrong].astype(np.float64), theirs[wrong].astype(np.float64)
        graded = _WRONG + np.searchsorted(_BOUNDS, np.nan_to_num(np.abs((first - second) / second), posinf=1), "right")
    graded[~(np.isfinite(first) & np.isfinite(second))] = _NOT_FINITE
    for side in (ours, theirs) if buffer.unwritten else ():
        graded[np.isin(bits_of(side[wrong]), poison_bits(ours.dtype))] = _POISON
    levels[wrong] = graded
    return levels


def _worst_in_each_cell(levels: Array, width: int) -> tuple[Array, tuple[int, int]]:
    """Cells are powers of two, so that they do not straddle tiles."""
    height = -(-len(levels) // width)
    tall, wide = (1 << (-(-extent // _MOST_CELLS) - 1).bit_length() for extent in (height, width))
    rows, columns = -(-height // tall), -(-width // wide)
    padded = np.full((rows * tall, columns * wide), -1, np.int8)
    padded[:height, :width] = np.pad(levels, (0, height * width - len(levels)), constant_values=-1).reshape(
        height, width
    )
    worst = padded.reshape(rows, tall, columns, wide).swapaxes(1, 2).reshape(rows, columns, -1).argmax(axis=2)
    row, column = np.indices((rows, columns))
    return (row * tall + worst // wide) * width + column * wide + worst % wide, (tall, wide)

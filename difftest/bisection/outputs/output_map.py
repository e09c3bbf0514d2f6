"""Reduces a wrong buffer to a picture of bounded size."""

import math

import numpy as np

from difftest.analysis.elements import Element, value_text
from difftest.analysis.verdict import OutputMap, Step
from difftest.bisection.outputs.owners import Owners
from difftest.trace.arrays import Array
from difftest.workload.dtypes import bits_of, dtype_name
from difftest.workload.fill import poison_bits
from difftest.workload.model import Buffer

_MOST_CELLS = 128  # along each axis
_LEAST_WIDTH = 16
_BOUNDS = (1e-3, 1e-1, 1.0)  # of relative errors
_CLOSE, _WRONG, _NOT_FINITE, _POISON = 1, 2, 6, 7  # in OutputMap.LEVELS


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

"""Arrow columns as numpy arrays, and lane masks as integers."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

ALL_LANES = 2**64 - 1


def numbers(column: pa.Array, missing: int = 0) -> Array:
    filled = column.fill_null(pa.scalar(missing, column.type)) if column.null_count else column
    array: Array = filled.to_numpy()
    return array


def flags(column: pa.Array) -> Array:
    """Null counts as false."""
    array: Array = (column.fill_null(False) if column.null_count else column).to_numpy(zero_copy_only=False)
    return array


def lengths(lists: pa.ListArray) -> Array:
    return numbers(lists.value_lengths())


def flattened(lists: pa.ListArray) -> tuple[pa.Array, Array]:
    """The members of all lists, and the index of the list that holds each."""
    return lists.flatten(), np.repeat(np.arange(len(lists)), lengths(lists))


def within(values: Array, ranges: tuple[tuple[int, int], ...]) -> Array:
    """Ranges include both ends. As in a filter, none at all select everything."""
    inside = np.full(len(values), not ranges)
    for low, high in ranges:
        inside |= (values >= low) & (values <= high)
    return inside


def spread_ranges(firsts: Array, counts: Array) -> Array:
    """Every member of each range, end to end."""
    members: Array = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return members


def lanes_of(mask: int) -> list[int]:
    return [lane for lane in range(mask.bit_length()) if mask >> lane & 1]


def mask_of(lanes: Array) -> int:
    return int(np.bitwise_or.reduce(np.uint64(1) << lanes.astype(np.uint64)))


def lane_flags(mask: int, count: int) -> Array:
    return (np.uint64(mask) >> np.arange(count, dtype=np.uint64) & np.uint64(1)).astype(bool)

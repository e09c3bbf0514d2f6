"""What became of each element of a recorded tensor transfer. The descriptor places it, and the trace tells its fate."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from difftest.analysis.observations import ElementFate
from difftest.semantics.tensor.descriptor import MAX_RANK, MAX_TRANSFER_BYTES
from difftest.trace.row import Access, Row
from difftest.wording import ranges

Key = tuple[int, ...]  # the pass, and then the coordinates in the tile from x0 up


class Moved(NamedTuple):
    fate: ElementFate
    address: int  # in global memory; where it would be, if it was not moved
    lds: int
    value: bytes | None


class _TileCopy(NamedTuple):
    """One element's worth of an access to LDS."""

    lds: int
    address: int | None  # of its other end
    value: bytes | None


def _shape(fields: Mapping[str, int]) -> list[int]:
    sizes = [fields.get(f"tile_dim{d}", 0) for d in range(2 if fields["gather"] else MAX_RANK)]
    while len(sizes) > 1 and not sizes[-1] and not fields["gather"]:
        sizes.pop()
    return [fields.get("iterate_count", 0) + 1, *sizes]


def _places(fields: Mapping[str, int], is_load: bool) -> Iterator[tuple[Key, int, int]]:
    size, (passes, *shape) = 1 << fields["data_size"], _shape(fields)
    strides = [1, *(fields[f"tensor_dim{d}_stride"] for d in range(len(shape) - 1))]
    interval, gap = 8 << fields["pad_interval"], 4 * (fields["pad_amount"] + 1) * fields["pad_enable"] * is_load
    for number in range(passes):
        for index, outermost_first in enumerate(product(*map(range, reversed(shape)))):
            place = outermost_first[::-1]
            in_tensor = (place[0], fields.get(f"index{place[1]}", 0)) if fields["gather"] else place
            offset = number * fields.get("global_addr_increment", 0) + sum(map(int.__mul__, in_tensor, strides))
            position = (number * fields.get("lds_addr_increment", 0) + index) * size
            address = (fields["global_addr"] + offset * size) % 2**64
            yield (number, *place), address, fields["lds_addr"] + position + position // interval * gap


def _copies(accesses: list[Access], size: int) -> Iterator[_TileCopy]:
    """A trace lists each piece of a copy as its load and then its store."""
    for index, access in enumerate(accesses):
        if access.space != "lds" or len(access.addresses) != 1:
            continue
        beside = accesses[max(index - 1, 0) : index] if access.store else accesses[index + 1 : index + 2]
        partner = next((each for each in beside if each.space == "global" and len(each.addresses)), None)
        for offset in range(0, access.size, size):
            address = int(partner.addresses[0]) + offset if partner and offset < partner.size else None
            value = None if access.data is None else access.data[0, offset : offset + size].tobytes()
            yield _TileCopy(int(access.addresses[0]) + offset, address, value)


def elements_of(row: Row, fields: Mapping[str, int], is_load: bool) -> dict[Key, Moved] | None:
    """None if the trace does not hold the accesses, or the tile is too large to be real."""
    size = 1 << fields["data_size"]
    if row.memory is None or max(math.prod(shape := _shape(fields)), *shape) * size > MAX_TRANSFER_BYTES:
        return None
    places, copies = list(_places(fields, is_load)), list(_copies(row.memory, size))
    exact = {(copy.lds, copy.address): copy for copy in copies}
    latest = {copy.lds: copy for copy in copies}
    sharers = Counter(lds for _, _, lds in places)  # passes may overlap in LDS
    ran_to_the_end = row.end != "faulted" and bool(fields["count"] or copies)
    moved_globally = {int(access.addresses[0]) for access in row.memory if access.space == "global"}
    # A store's masked elements leave no record, and neither do those that lie beyond LDS.
    is_whole = moved_globally <= {copy.address for copy in copies}
    elements = {}
    for key, address, lds in places:
        copy = exact.get((lds, address)) or exact.get((lds, None)) or (latest.get(lds) if sharers[lds] == 1 else None)
        if copy and copy.address is not None:
            elements[key] = Moved("moved", copy.address, lds, copy.value)
        elif is_load:
            elements[key] = Moved("masked" if copy else "not moved", address, lds, copy.value if copy else None)
        else:
            is_masked = copy is None and ran_to_the_end and is_whole
            elements[key] = Moved("masked" if is_masked else "not moved", address, lds, None)
    return elements


def masked_text(elements: Mapping[Key, Moved]) -> str:
    """Such as `336 of 1,536: x0 11-31 in pass 2`."""
    flags = [element.fate == "masked" for element in elements.values()]
    if not any(flags):
        return f"none of {len(flags):,}"
    passes, *shape = (last + 1 for last in max(elements))
    by_pass = np.reshape(flags, (passes, *reversed(shape)))
    parts = []
    for text, numbered in groupby(enumerate(map(_slices, by_pass)), lambda entry: entry[1]):
        numbers = [number for number, _ in numbered]
        parts += [text + f" in pass {ranges(numbers)}" * (passes > 1)] * bool(text)
    return f"{sum(flags):,} of {len(flags):,}: {'; '.join(parts)}"


def _slices(masked: np.ndarray) -> str:
    if masked.all() or not masked.any():
        return "all" * bool(masked.all())
    parts, covered = [], np.zeros_like(masked)
    for dimension, axis in enumerate(reversed(range(masked.ndim))):
        whole = masked.all(tuple(other for other in range(masked.ndim) if other != axis), keepdims=True)
        covered |= whole
        parts += [f"x{dimension} {ranges(np.flatnonzero(whole).tolist())}"] * bool(whole.any())
    return " and ".join(parts + ["scattered elements"] * bool((masked & ~covered).any()))

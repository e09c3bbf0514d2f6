"""Names a likely cause of a divergence, but only one that explains every difference."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.analysis.observations import Difference, Site
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.workload.dtypes import DTYPES, float_limits

_HEX = re.compile(r"0x[0-9a-f]{1,8}")
_PLACE = re.compile(r"(?P<region>.*?)(?P<offset>[+-]?0x[0-9a-f]+)(?: \((?:outside|unmapped)\))?")
_SIDES = "AB"


def hints_of(site: Site, load_offset: int | None) -> tuple[str, ...]:
    seen = hints_for(site) if site.operands and not site.unlisted_differences else ()
    return tuple(dict.fromkeys([*([_offset_hint(load_offset)] if load_offset else []), *seen]))


def hints_for(found: Site) -> Iterator[str]:
    differences = [each for each in found.differences if each.location != "outcome"]
    if not differences:
        return
    if found.kind == "address":
        if not found.transfer or len(set(found.transfer.masked)) == 1:  # otherwise unlike elements are paired
            yield from _address_hints(differences)
    elif all(_HEX.fullmatch(value) for each in differences for value in each.values):
        ours, theirs = np.array([[int(value, 16) for value in each.values] for each in differences], np.uint32).T.copy()
        if all(each.values[1] == each.previous for each in differences):
            yield "A stale value: B's register still holds what it held before this instruction."
            return
        yield from _permutation(differences)
        yield from _bit_hints(found, ours, theirs)
        yield from _float_hints(found, ours, theirs)


def _address_hints(differences: list[Difference]) -> Iterator[str]:
    distances = set()
    for difference in differences:
        ours, theirs = map(_PLACE.fullmatch, difference.values)
        if not (ours and theirs and ours["region"] == theirs["region"]):
            return
        distances.add(int(theirs["offset"], 16) - int(ours["offset"], 16))
    if distances == {2**32} or distances == {-(2**32)}:
        yield "The addresses are 4 GiB apart: an offset is sign-extended on one side only, or a carry is lost."
    elif len(distances) == 1:
        yield _offset_hint(distances.pop())


def _offset_hint(distance: int) -> str:
    return f"A constant offset: each of B's addresses is A's {distance:+#x}."


def _permutation(differences: list[Difference]) -> Iterator[str]:
    ours = {(each.location, each.lane): each.values[0] for each in differences if each.lane is not None}
    if len(ours) < len(differences) or len(set(ours.values())) < 2:
        return
    for distance in range(1, 64):
        if all(ours.get((each.location, (each.lane or 0) ^ distance)) == each.values[1] for each in differences):
            yield f"A lane permutation: in B, lane n has what A has in lane n xor {distance}."
            return
    if sorted(ours.values()) == sorted(each.values[1] for each in differences):
        yield "A permutation: B has the same values as A, in other lanes or registers."


def _bit_hints(found: Site, ours: NDArray[Any], theirs: NDArray[Any]) -> Iterator[str]:
    facts = facts_of(found.instruction)
    carries = facts.action is Action.CARRY or (facts.action is Action.ADD and facts.result in ("u64", "i64"))
    if np.array_equal(ours << 16 | ours >> 16, theirs):
        yield "Swapped halves: B has A's high 16 bits low, and its low 16 bits high."
    for side, (signed, unsigned) in enumerate(((ours, theirs), (theirs, ours))):
        for bits in 8, 16, 24:
            if ((unsigned >> bits - 1) == 1).all() and np.array_equal(signed, unsigned | np.uint32(2**32 - 2**bits)):
                yield f"{_SIDES[side]} sign-extends {bits} bits where {_SIDES[1 - side]} zero-extends them."
        if carries and (signed - unsigned == 1).all():
            yield f"A lost carry: {_SIDES[1 - side]}'s result is 1 less than {_SIDES[side]}'s."
    if facts.action is Action.LOAD and facts.size in (1, 2):
        dtype = np.dtype(f"u{facts.size}")
        parts = theirs.view(dtype).reshape(len(theirs), -1)
        loaded = (ours >> 16 if facts.half else ours).astype(dtype)
        if (parts == loaded[:, None]).any(axis=1).all() and (np.count_nonzero(parts, axis=1) > 1).any():
            is_extended = np.isin(parts[:, 1:], (0, np.iinfo(dtype).max)).all()
            yield from ["B has a whole dword with A's value in it, as a wider load would give."] * (not is_extended)


def _float_hints(found: Site, ours: NDArray[Any], theirs: NDArray[Any]) -> Iterator[str]:
    name = facts_of(found.instruction).result or ""
    if name not in ("f32", "f16", "bf16"):
        return
    dtype = DTYPES[name]
    left, right = (side.view(f"u{dtype.itemsize}").astype(np.int64) for side in (ours, theirs))
    left, right = left[left != right], right[left != right]
    sign, smallest_normal = 1 << 8 * dtype.itemsize - 1, 1 << float_limits(dtype).nmant
    for side, (larger, smaller) in enumerate(((left, right), (right, left))):
        if (smaller % sign == 0).all() and (larger % sign > 0).all() and (larger % sign < smallest_normal).all():
            yield f"A flushed denormal: {_SIDES[1 - side]} has zero wherever {_SIDES[side]} has a denormal."
        elif (larger - smaller == 1).all():
            yield f"{_SIDES[1 - side]} is always one unit nearer zero, as if it truncates and {_SIDES[side]} rounds."

"""Elements of buffers: their names, and where those of two sides differ."""

import copy
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from difftest.analysis.observations import Pattern
from difftest.errors import BadInputError
from difftest.trace.arrays import Array
from difftest.wording import ranges
from difftest.workload.dtypes import bits_of
from difftest.workload.expect import element_text
from difftest.workload.fill import poison_bits
from difftest.workload.model import Buffer, Workload
from difftest.workload.noise import NO_NOISE, Noise
from difftest.workload.tolerance import Tolerance

Outputs = Mapping[str, Array]

_ELEMENT = re.compile(r"\s*([^\s\[]+)\s*\[\s*(\d{1,18}(?:\s*,\s*\d{1,18})*)?\s*\]\s*")
_LONGEST_LIST = 40  # characters
_LONGEST_PERIOD = 256


class Element(NamedTuple):
    buffer: str
    place: int  # in C order

    def name(self, shape: tuple[int, ...]) -> str:
        return f"{self.buffer}[{','.join(map(str, np.unravel_index(self.place, shape)))}]"


def parse_element(text: str, workload: Workload) -> Element:
    match = _ELEMENT.fullmatch(text)
    if not match:
        raise BadInputError(f"give an element such as 'c[3,17]', a register such as v5, or lds+0x200, not {text!r}")
    if match[1] not in workload.buffers:
        raise BadInputError(f"{workload.name} has no buffer {match[1]!r}; it has {', '.join(workload.buffers)}")
    shape = workload.buffers[match[1]].data.shape
    index = tuple(map(int, match[2].split(","))) if match[2] else ()
    if len(index) != len(shape) or any(each >= size for each, size in zip(index, shape, strict=True)):
        raise BadInputError(f"{text.strip()} is not an element of {match[1]}, whose shape is {list(shape)}")
    return Element(match[1], int(np.ravel_multi_index(index, shape)) if shape else 0)


def value_text(buffer: Buffer, data: Array, place: int) -> str:
    element = data.reshape(-1)[place : place + 1]
    return "poison" if buffer.unwritten and bits_of(element)[0] in poison_bits(data.dtype) else element_text(element[0])


def outputs_of(workload: Workload) -> dict[str, Array]:
    return {name: buffer.data for name, buffer in workload.buffers.items()}


def without_pointers(buffer: Buffer, flagged: Array) -> Array:
    for offset in buffer.pointers:  # each side has its own addresses
        flagged[offset // buffer.data.itemsize : -(-(offset + 8) // buffer.data.itemsize)] = False
    return flagged


def _tolerance(buffers: Mapping[str, Buffer], inexact: Collection[str], name: str) -> Tolerance:
    if expect := buffers[name].expect:
        return expect.tolerance
    return Tolerance.default_for(buffers[name].data) if name in inexact else Tolerance(exact=True)


class OutputJudge:
    """Holds other outputs against those of a finished run. Only what the kernel changed is allowed any tolerance."""

    def __init__(self, start: Workload, finished: Workload, noise: Noise = NO_NOISE) -> None:
        self.buffers, self._noise = finished.buffers, noise
        self._places: Mapping[str, Array | slice] = {}
        self.changed = [name for name, buffer in self.buffers.items() if self._differs(buffer, start.buffers[name])]
        # A default takes long to work out for a large workspace, which is seldom compared.
        self.tolerance = cache(partial(_tolerance, self.buffers, self.changed))

    def against(self, buffers: dict[str, Buffer]) -> Self:
        """With the same tolerances."""
        judge = copy.copy(self)
        judge.buffers = buffers
        return judge

    def at(self, places: Mapping[str, Array | slice]) -> Self:
        """For just these elements of these buffers, in C order. Unless it is all of one, they hold no pointer."""
        buffers = {}
        for name, own in places.items():
            pointers = self.buffers[name].pointers if isinstance(own, slice) else {}
            buffers[name] = replace(self.buffers[name], data=self.flat(name)[own], pointers=pointers)
        judge = self.against(buffers)
        judge._places = places
        return judge

    def flat(self, name: str) -> Array:
        return self.buffers[name].data.reshape(-1)

    @staticmethod
    def _differs(buffer: Buffer, other: Buffer) -> bool:
        return bool(without_pointers(buffer, (bits_of(buffer.data) != bits_of(other.data)).reshape(-1)).any())

    def wrong(self, outputs: Outputs, exactly: bool = False) -> dict[str, Array]:
        """Flags, in C order, for each buffer that has a wrong element."""
        found = {}
        for name, data in outputs.items():
            buffer, ours, theirs = self.buffers[name], self.flat(name), data.reshape(-1)
            flagged = without_pointers(buffer, bits_of(ours) != bits_of(theirs))
            if flagged.any():
                flagged[flagged] = self.rejects(name, np.flatnonzero(flagged), theirs[flagged], ours[flagged], exactly)
            if flagged.any():
                found[name] = flagged
        return found

    def rejects(self, name: str, places: Array, theirs: Array, ours: Array, exactly: bool) -> Array:
        """For any elements of that buffer."""
        tolerance, chosen = Tolerance(exact=True) if exactly else self.tolerance(name), self._places.get(name)
        places = chosen[places] if isinstance(chosen, np.ndarray) else places
        flagged = self._noise.rejects(name, tolerance, theirs, ours, places)
        if self.buffers[name].unwritten:  # poison is a NaN, and would pass for any other
            poison = poison_bits(ours.dtype)[0]
            flagged |= (bits_of(ours) == poison) != (bits_of(theirs) == poison)
        return flagged

    def value_of(self, element: Element, outputs: Outputs) -> str:
        return value_text(self.buffers[element.buffer], outputs[element.buffer], element.place)

    def patterns(self, outputs: Outputs, exactly: bool = False) -> tuple[Pattern, ...]:
        return tuple(self._pattern(name, flags, outputs[name]) for name, flags in self.wrong(outputs, exactly).items())

    def with_tolerances(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(f"{name} ({self._noise.text(name, self.tolerance(name))})" for name in names)

    def _pattern(self, name: str, wrong: Array, theirs: Array) -> Pattern:
        buffer, first = self.buffers[name], int(wrong.argmax())
        return Pattern(
            buffer=name,
            elements=wrong.size,
            wrong=int(wrong.sum()),
            where=describe_places(wrong.reshape(buffer.data.shape)),
            first=Element(name, first).name(buffer.data.shape),
            values=(value_text(buffer, buffer.data, first), value_text(buffer, theirs, first)),
            tolerance=self._noise.text(name, self.tolerance(name)),
            noise=self._noise.measured.get(name),
        )


def describe_places(flagged: Array) -> str:
    """Such as `[all, 8-15 mod 32]`. It begins with `within` unless it is exactly the flagged elements."""
    axes = [flagged.any(tuple(other for other in range(flagged.ndim) if other != axis)) for axis in range(flagged.ndim)]
    described = [_describe_axis(np.asarray(axis)) for axis in axes]
    exact = all(is_exact for _, is_exact in described) and np.prod([axis.sum() for axis in axes]) == flagged.sum()
    return f"{'' if exact else 'within '}[{', '.join(text for text, _ in described)}]"


def _describe_axis(flagged: Array) -> tuple[str, bool]:
    if flagged.all() and len(flagged) > 1:
        return "all", True
    places, texts = np.flatnonzero(flagged), []
    if np.count_nonzero(np.diff(places) > 1) < _LONGEST_LIST:
        texts.append(_listed(places))
    periods = range(2, min(len(flagged) // 2, _LONGEST_PERIOD) + 1)
    if period := next((each for each in periods if np.array_equal(flagged[each:], flagged[:-each])), None):
        texts.append(f"{_listed(places[places < period])} mod {period}")
    short = [text for text in texts if len(text) <= _LONGEST_LIST]
    return (min(short, key=len), True) if short else (f"{places[0]}-{places[-1]}", False)


def _listed(places: Array) -> str:
    text = ranges(places.tolist())
    return f"({text})" if "," in text else text

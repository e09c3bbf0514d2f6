"""Checks buffers against what a workload expects of them."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from difftest.workload.dtypes import bits_of, is_float
from difftest.workload.fill import poison_bits
from difftest.workload.model import Expectation, Workload
from difftest.workload.noise import NO_NOISE, MeasuredNoise, Noise
from difftest.workload.pages import use_huge_pages

_LISTED_ELEMENTS = 5
_PIECE = 1 << 19  # elements


class WrongElement(msgspec.Struct, frozen=True):
    index: tuple[int, ...]
    got: str  # text, because JSON has no NaN; "poison" if nothing was stored
    expected: str


class OutputCheck(msgspec.Struct, frozen=True, kw_only=True):
    buffer: str
    elements: int
    wrong: int  # surviving poison included
    poisoned: int
    tolerance: str
    first_wrong: tuple[WrongElement, ...] = ()
    noise: MeasuredNoise | None = None  # if the default tolerance had to measure it

    @property
    def detail(self) -> str:
        """Such as `c[3,17] is 1.5, expected 2.0`; empty if all is well."""
        if not self.first_wrong:
            return ""
        first = self.first_wrong[0]
        return f"{self.buffer}[{','.join(map(str, first.index))}] is {first.got}, expected {first.expected}"


def check_outputs(workload: Workload, noise: Noise = NO_NOISE) -> list[OutputCheck]:
    """One check for each buffer that has an expectation."""
    return [check_array(name, each.data, each.expect, noise) for name, each in workload.buffers.items() if each.expect]


def check_written(workload: Workload) -> tuple[OutputCheck, ...]:
    """Of the buffers that a kernel can write, in little memory however large they are. No noise is allowed for."""
    buffers = workload.buffers.items()
    return tuple(
        _in_pieces(name, each.data, each.expect) for name, each in buffers if each.expect and each.data.flags.writeable
    )


def _in_pieces(name: str, data: NDArray[Any], expect: Expectation) -> OutputCheck:
    if data.size <= _PIECE:
        return check_array(name, data, expect, NO_NOISE)
    wrong, poisoned, listed = 0, 0, list[WrongElement]()
    use_huge_pages(data)
    use_huge_pages(expect.values)
    for start in range(0, data.size, _PIECE):
        got, expected = (each.reshape(-1)[start : start + _PIECE] for each in (data, expect.values))
        if not np.array_equal(bits_of(got), bits_of(expected)):
            check = check_array(name, got, Expectation(expected, expect.tolerance), NO_NOISE)
            wrong, poisoned = wrong + check.wrong, poisoned + check.poisoned
            for each in check.first_wrong[: _LISTED_ELEMENTS - len(listed)]:
                index = tuple(map(int, np.unravel_index(start + each.index[0], data.shape)))
                listed.append(WrongElement(index, each.got, each.expected))
    tolerance = str(expect.tolerance)
    return OutputCheck(
        buffer=name, elements=data.size, wrong=wrong, poisoned=poisoned, tolerance=tolerance, first_wrong=tuple(listed)
    )


def wrong_elements(name: str, data: NDArray[Any], expect: Expectation, noise: Noise) -> NDArray[np.bool_]:
    wrong = expect.tolerance.rejects(data, expect.values)
    if expect.tolerance.is_default and wrong.any():
        wrong[wrong] = noise.rejects(name, expect.tolerance, data[wrong], expect.values[wrong], np.flatnonzero(wrong))
    if is_float(data.dtype) and data.dtype.itemsize > 1:  # narrower types have no value to spare
        wrong |= bits_of(data) == poison_bits(data.dtype)[0]
    return wrong


def check_array(name: str, data: NDArray[Any], expect: Expectation, noise: Noise) -> OutputCheck:
    wrong = wrong_elements(name, data, expect, noise)
    tolerance, measured = noise.text(name, expect.tolerance), noise.measured.get(name)
    check = OutputCheck(buffer=name, elements=data.size, wrong=0, poisoned=0, tolerance=tolerance, noise=measured)
    if not np.count_nonzero(wrong):
        return check
    places = np.flatnonzero(wrong)
    first_poison, second_poison = poison_bits(data.dtype)
    got, expected = data.reshape(-1)[places], expect.values.reshape(-1)[places]
    poison = (bits_of(got) == first_poison) | (bits_of(got) == second_poison)
    listed = (
        WrongElement(
            tuple(map(int, np.unravel_index(place, data.shape))),
            "poison" if poison[nth] else element_text(got[nth]),
            element_text(expected[nth]),
        )
        for nth, place in enumerate(places[:_LISTED_ELEMENTS])
    )
    return msgspec.structs.replace(check, wrong=len(places), poisoned=int(poison.sum()), first_wrong=tuple(listed))


def stray_non_finite(data: NDArray[Any], reference: NDArray[Any] | None, test: np.ufunc) -> NDArray[Any]:
    """Flags, in C order, the floats that pass the test where the reference's do not."""
    if not is_float(data.dtype):
        return np.zeros(data.size, bool)
    with np.errstate(invalid="ignore"):
        flags = test(data) if reference is None else test(data) & ~test(reference)
    return np.asarray(flags).reshape(-1)


def element_text(element: Any) -> str:
    return str(np.float32(element) if is_float(element.dtype) and element.dtype.itemsize < 4 else element)

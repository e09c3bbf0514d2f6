"""The buffers of a large problem. They are made a piece at a time, and hold data only where some windows need it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.workload.fill import poisoned
from difftest.workload.model import Buffer, Expectation
from difftest.workload.pages import untouched
from difftest.workload.tensile.inputs import OUTPUT_GAP, RANDOM_MODES, gap_value, input_buffer, recorded_d
from difftest.workload.tensile.problem import GemmProblem, GemmTensor, GemmWindow, Size, output_names, tensors_of
from difftest.workload.tensile.reference import expected_outputs
from difftest.workload.tensile.solution import ProblemType, element_type
from difftest.workload.tensile.storage import as_parts, dense_operand, stored
from difftest.workload.tolerance import Tolerance

PIECE = 1 << 23  # elements; the reference holds several f64 copies of so many

_GUARDED_GAP = 64  # elements after a column
_MARKED = Size(m=2, n=3, batch=1, k=1 << 16)  # a problem whose extents tell the axes apart

_Box = tuple[range, ...]  # of a tensor: batches, columns and rows


class WindowedOperands:
    def __init__(self, kind: ProblemType, problem: GemmProblem) -> None:
        self._kind, self._problem, self._tensors = kind, problem, tensors_of(kind, problem)
        self._marked = tensors_of(kind, replace(problem, size=_MARKED, strides=()))
        self._windows = [GemmWindow.whole(problem.size)] if problem.windows is None else problem.windows

    def buffers(self) -> dict[str, Buffer]:
        """Inputs are read-only, which spares a copy to compare them with, and all that the checks would keep."""
        kind, tensors = self._kind, self._tensors
        inputs = {name: self._input(name) for name in tensors if name not in output_names(kind)}
        buffers = self._outputs({name: tensors[name].elements(data) for name, data in inputs.items()})
        if self._problem.in_place:
            c = tensors["C"].elements(inputs.pop("C"))
            for box in self._boxes("D") if self._problem.beta else ():
                tensors["D"].elements(buffers["D"].data)[_index(box)] = c[_index(box)]
                buffers["D"].unwritten = False
        for name in list(inputs):
            data = self._stored(name, inputs.pop(name))
            data.flags.writeable = False
            buffers[name] = Buffer(data, expect=Expectation(data, Tolerance(exact=True)))
        return buffers

    def cut_out(self, name: str, buffer: NDArray[Any]) -> NDArray[Any]:
        """A copy of an output that has only its windows, and the gaps beside them."""
        tensor, copy = self._tensors[name], untouched(buffer.shape, buffer.dtype)
        source, target = _with_gap(tensor).elements(buffer), _with_gap(tensor).elements(copy)
        for box in self._boxes(name):
            for index in (_index(box), _gap_after(box, tensor)):
                target[index] = source[index]
        return copy

    def window_at(self, name: str, place: Sequence[int], rest: GemmWindow) -> GemmWindow:
        """The results that an element of a tensor bears on. `rest` supplies the axes that the tensor lacks."""
        batch, *indices = (range(each, each + 1) for each in place)
        found = dict(zip(self._marked[name].extents[1:], indices, strict=True))
        return GemmWindow(batch, found.get(_MARKED.n, rest.n), found.get(_MARKED.m, rest.m))

    def _box(self, name: str, window: GemmWindow) -> _Box:
        tensor, axes = self._tensors[name], {_MARKED.m: window.m, _MARKED.n: window.n}
        marked = zip(self._marked[name].extents[1:], tensor.extents[1:], strict=True)
        batches = window.batch if tensor.batches > 1 else range(1)
        return batches, *(axes.get(mark, range(extent)) for mark, extent in marked)

    def _boxes(self, name: str) -> list[_Box]:
        def axis_to_halve(box: _Box) -> int | None:
            return next(axis for axis in range(3) if len(box[axis]) > 1) if _volume(box) > PIECE else None

        return list(_halved(dict.fromkeys(self._box(name, window) for window in self._windows), axis_to_halve))

    def _blank(self, name: str, gap: complex) -> NDArray[Any]:
        tensor = self._tensors[name]
        buffer = untouched(tensor.shape, tensor.dtype)
        for box in self._boxes(name):
            _with_gap(tensor).elements(buffer)[_gap_after(box, tensor)] = gap
        return buffer

    def _input(self, name: str) -> NDArray[Any]:
        tensor, problem = self._tensors[name], self._problem
        if dict(problem.contents).get(name, "random") not in RANDOM_MODES:
            return input_buffer(name, tensor, self._kind, problem)
        buffer = self._blank(name, gap_value(tensor))
        for box in self._boxes(name):
            batches, columns, rows = map(len, box)
            piece = GemmTensor(tensor.type_name, rows, columns, batches, rows, rows * columns)
            place = [each.start for each in box]
            tensor.elements(buffer)[_index(box)] = input_buffer(name, piece, self._kind, problem, place)
        return buffer

    def _stored(self, name: str, buffer: NDArray[Any]) -> NDArray[Any]:
        tensor = self._tensors[name]
        if not element_type(tensor.type_name).packed_bits:
            return stored(name, tensor, self._kind, buffer)
        pieces = np.split(buffer.reshape(-1), range(PIECE, buffer.size, PIECE))
        return np.concatenate([stored(name, tensor, self._kind, piece) for piece in pieces])

    def _outputs(self, inputs: dict[str, NDArray[Any]]) -> dict[str, Buffer]:
        tensors = self._tensors
        expected = {name: self._blank(name, OUTPUT_GAP) for name in tensors if name in output_names(self._kind)}
        tolerances = dict.fromkeys(expected, Tolerance())
        for block in map(GemmWindow._make, _halved(self._windows, self._axis_to_halve)):
            for name, (values, tolerance) in self._expected(block, inputs).items():
                place = tensors[name].elements(expected[name])[_index(self._box(name, block))]
                place[...] = np.maximum(place, values) if name == "amax" else values
                tolerances[name] = max(tolerances[name], tolerance, key=lambda each: each.atol)
        if (recorded := recorded_d(self._problem, tensors["D"])) is not None:
            for box in self._boxes("D"):
                tensors["D"].elements(expected["D"])[_index(box)] = recorded[_index(box)]
        return {name: self._output(name, values, tolerances[name]) for name, values in expected.items()}

    def _axis_to_halve(self, block: _Box) -> int | None:
        """A bias gradient of D is a sum over all of N."""
        batches, n, m = map(len, block)
        n_is_whole = self._kind.gradient_source == "D"
        if batches * (m * n + (m + n * (not n_is_whole)) * self._problem.size.k) <= PIECE:
            return None
        return 0 if batches > 1 else 1 if n > m and not n_is_whole else 2 if m > 1 else None

    def _expected(
        self, block: GemmWindow, inputs: dict[str, NDArray[Any]]
    ) -> dict[str, tuple[NDArray[Any], Tolerance]]:
        elements = {name: values[_index(self._box(name, block))] for name, values in inputs.items()}
        elements |= {operand: dense_operand(operand, self._kind, elements) for operand in "AB"}
        size = block.size(self._problem.size.k)
        return expected_outputs(self._kind, replace(self._problem, size=size), self._tensors, elements)

    def _output(self, name: str, expected: NDArray[Any], tolerance: Tolerance) -> Buffer:
        tensor, data = self._tensors[name], self._blank(name, OUTPUT_GAP)
        for index in map(_index, self._boxes(name)):
            parts = as_parts(tensor.elements(expected)[index])
            as_parts(tensor.elements(data)[index])[...] = poisoned(
                parts.dtype, parts.shape, Expectation(parts, tolerance)
            )
        return Buffer(as_parts(data), expect=Expectation(as_parts(expected), tolerance), unwritten=True)


def _halved(boxes: Iterable[_Box], axis_to_halve: Callable[[_Box], int | None]) -> Iterator[_Box]:
    for box in boxes:
        if (axis := axis_to_halve(box)) is None:
            yield box
        else:
            halves = box[axis][: len(box[axis]) // 2], box[axis][len(box[axis]) // 2 :]
            yield from _halved([(*box[:axis], half, *box[axis + 1 :]) for half in halves], axis_to_halve)


def _volume(box: _Box) -> int:
    return math.prod(map(len, box))


def _index(box: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(each.start, each.stop) for each in box)


def _with_gap(tensor: GemmTensor) -> GemmTensor:
    return replace(tensor, rows=min(tensor.leading, tensor.rows + _GUARDED_GAP))


def _gap_after(box: _Box, tensor: GemmTensor) -> tuple[slice, ...]:
    """It is empty unless the box has the last row."""
    return *_index(box[:2]), slice(tensor.rows, None if box[2].stop == tensor.rows else 0)

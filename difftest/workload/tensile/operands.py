"""A problem's buffers: inputs that must stay as they are, and poisoned outputs with their expected values."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.fill import poisoned
from difftest.workload.model import Buffer, Expectation
from difftest.workload.tensile.inputs import OUTPUT_GAP, input_buffer, recorded_d
from difftest.workload.tensile.problem import GemmProblem, GemmTensor, output_names, tensors_of
from difftest.workload.tensile.reference import expected_outputs
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.storage import as_parts, dense_operand, stored
from difftest.workload.tensile.windows import PIECE, WindowedOperands
from difftest.workload.tolerance import Tolerance

_MOST_SHARED_ELEMENTS = 1 << 21


def operands(kind: ProblemType, problem: GemmProblem) -> dict[str, Buffer]:
    """Fresh buffers. Solutions of one problem share the work of making them."""
    tensors = tensors_of(kind, problem)
    _check_layout(kind, problem, tensors)
    elements = sum(max(math.prod(tensor.shape), math.prod(tensor.extents)) for tensor in tensors.values())
    if elements > PIECE or problem.windows is not None:
        return WindowedOperands(kind, problem).buffers()
    small = elements <= _MOST_SHARED_ELEMENTS
    from_files = any(not isinstance(contents, str) for _, contents in problem.contents)
    originals = (_shared_operands if small and not from_files else _operands)(kind, problem)
    return {name: buffer.copy() for name, buffer in originals.items()}


def is_input(buffer: Buffer) -> bool:
    """Inputs must keep their bits, whereas the sign of a zero in an output depends on the order of summation."""
    return buffer.expect is not None and buffer.expect.tolerance.exact


def _check_layout(kind: ProblemType, problem: GemmProblem, tensors: dict[str, GemmTensor]) -> None:
    for name in sorted(output_names(kind) & tensors.keys()):
        tensor = tensors[name]
        if tensor.batches > 1 and tensor.batch_stride < (tensor.columns - 1) * tensor.leading + tensor.rows:
            raise BadInputError(f"the batches of {name} overlap: its batch stride is {tensor.batch_stride}")
    if problem.in_place and (tensors["C"].dtype, tensors["C"].shape) != (tensors["D"].dtype, tensors["D"].shape):
        raise UnsupportedError("C is D, but their types or strides differ")


def _operands(kind: ProblemType, problem: GemmProblem) -> dict[str, Buffer]:
    tensors = tensors_of(kind, problem)
    written = output_names(kind)
    inputs = {
        name: input_buffer(name, tensor, kind, problem) for name, tensor in tensors.items() if name not in written
    }
    elements = {name: tensors[name].elements(data) for name, data in inputs.items()}
    elements |= {operand: dense_operand(operand, kind, elements) for operand in "AB"}
    inputs = {name: stored(name, tensors[name], kind, data) for name, data in inputs.items()}
    buffers = {name: Buffer(data, expect=Expectation(data, Tolerance(exact=True))) for name, data in inputs.items()}
    for name, (values, tolerance) in expected_outputs(kind, problem, tensors, elements).items():
        recorded = recorded_d(problem, tensors[name]) if name == "D" else None
        buffers[name] = _output(tensors[name], values if recorded is None else recorded, tolerance)
    if problem.in_place:
        del buffers["C"]
        if problem.beta:
            tensors["D"].elements(buffers["D"].data)[...] = elements["C"]
            buffers["D"].unwritten = False
    return buffers


_shared_operands = lru_cache(maxsize=24)(_operands)


def _output(tensor: GemmTensor, values: NDArray[Any], tolerance: Tolerance) -> Buffer:
    expected = np.full(tensor.shape, OUTPUT_GAP, tensor.dtype)
    data = expected.copy()
    tensor.elements(expected)[...] = values
    parts = as_parts(values)
    as_parts(tensor.elements(data))[...] = poisoned(parts.dtype, parts.shape, Expectation(parts, tolerance))
    return Buffer(as_parts(data), expect=Expectation(as_parts(expected), tolerance), unwritten=True)

"""A problem as the arguments of rocBLAS's and hipBLASLt's own functions."""

import math
import struct
from typing import Any

from difftest.workload.tensile.call import Call
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.sources import rocblas

_ROCBLAS_TYPES = {
    "Half": 150, "Float": 151, "Double": 152, "ComplexFloat": 154, "ComplexDouble": 155, "Int8": 160, "Int32": 162,
    "BFloat16": 168,
}  # fmt: skip
_HIP_TYPES = {"Float": 0, "Double": 1, "Half": 2, "Int8": 3, "Int32": 10, "BFloat16": 14, "Float8": 28, "BFloat8": 29}
_HIPBLAS_COMPUTE_TYPES = {"Float": 2, "Double": 7, "Int32": 9}
_COMPUTE_WITH_INPUT_TYPE = {"Half": 4, "BFloat16": 5}
_FIRST_TENSILE_INDEX = 11  # rocBLAS counts downwards from its negative
_PLAIN, _TRANSPOSED, _CONJUGATED = 111, 112, 113

# The header also has a sigmoid, which the library refuses.
EPILOGUES = {"none": 0, "relu": 2, "gelu": 32, "silu": 1 << 16, "clamp": 1 << 17, "dgelu": 192}
_BIAS_EPILOGUES = {None: 4, "A": 256, "B": 512, "D": 16}
_AUX_EPILOGUE = 128
_POINTER_ATTRIBUTES = {"bias": 3, "scaleA": 5, "scaleB": 6, "scaleC": 7, "scaleD": 8, "E": 10}
_EPILOGUE, _BIAS_TYPE, _AUX_LEADING, _AUX_STRIDE, _POINTER_MODE, _AUX_TYPE, _SCALE_MODES = (
    2,
    4,
    11,
    12,
    13,
    22,
    (31, 32),
)
_ACTIVATION_ARGUMENTS = 102, 103
_ALPHA_IS_A_VECTOR, _SCALE_IS_A_VECTOR = 4, 3


def is_offered(kind: ProblemType) -> bool:
    """Whether the library's interface has these types."""
    return {kind.a_type, kind.b_type, kind.d_type} <= (_ROCBLAS_TYPES if kind.is_classic else _HIP_TYPES).keys()


def request(calls: list[Call]) -> dict[str, Any]:
    """What the driver reads. There is more than one call only for a group."""
    buffers, tables = {}, {}
    for call in calls:
        for name, tensor in call.tensors.items():
            buffers[name + call.suffix] = math.prod(tensor.shape) * tensor.dtype.itemsize
            if not call.kind.strided_batched:
                step = tensor.batch_stride * tensor.dtype.itemsize
                tables[f"batch{name}"] = [(name, batch * step) for batch in range(tensor.batches)]
    buffers |= {name: 8 * len(rows) for name, rows in tables.items()}
    members = [_member(call) for call in calls]
    return {"is_classic": calls[0].kind.is_classic, "buffers": buffers, "tables": tables, "members": members}


def _member(call: Call) -> dict[str, Any]:
    kind, types = call.kind, _ROCBLAS_TYPES if call.kind.is_classic else _HIP_TYPES
    matrices = {name: call.tensors[name] for name in "ABCD"}
    transposed = {"A": kind.transposes_a, "B": kind.transposes_b}
    operations = [
        _CONJUGATED if kind.conjugates(name) else _TRANSPOSED if transposed[name] else _PLAIN for name in "AB"
    ]
    member = {
        "suffix": call.suffix,
        "size": call.problem.size,
        "alpha": call.scalar(call.problem.alpha).hex(),
        "beta": call.scalar(call.problem.beta).hex(),
        "matrices": {
            name: (types[each.type_name], each.rows, each.columns, each.leading, each.batch_stride)
            for name, each in matrices.items()
        },
    }
    if kind.is_classic:
        return member | {
            "index": -call.solution.index - _FIRST_TENSILE_INDEX,
            "operations": operations,
            "compute": types[kind.compute_type],
            "strided": kind.strided_batched,
            "flags": rocblas.flags_of(kind),
            "math_mode": int(kind.f32_xdl_math_op != "Float"),
        }
    narrows = kind.compute_input_type in _COMPUTE_WITH_INPUT_TYPE and kind.compute_input_type != kind.a_type
    return member | {
        "index": call.solution.index,
        "compute": _COMPUTE_WITH_INPUT_TYPE[kind.compute_input_type or ""]
        if narrows
        else _HIPBLAS_COMPUTE_TYPES[kind.compute_type],
        "scale_type": types[kind.compute_type],
        "attributes": [(0, 4, operations[0]), (1, 4, operations[1]), *_epilogue_attributes(call)],
    }


def _epilogue_attributes(call: Call) -> list[tuple[int, int, int | str]]:
    """Each has its number, its size, and a value or the name of a buffer."""
    kind, problem = call.kind, call.problem
    epilogue = EPILOGUES[problem.activation] | _AUX_EPILOGUE * kind.use_e
    epilogue |= _BIAS_EPILOGUES[kind.gradient_source] if problem.bias_type else 0
    attributes: list[tuple[int, int, int | str]] = [(_EPILOGUE, 4, epilogue or 1)]
    attributes += [
        (number, 8, name + call.suffix) for name, number in _POINTER_ATTRIBUTES.items() if name in call.tensors
    ]
    if problem.bias_type:
        attributes.append((_BIAS_TYPE, 4, _HIP_TYPES[problem.bias_type]))
    if aux := call.tensors.get("E"):
        attributes += [(_AUX_LEADING, 8, aux.leading), (_AUX_STRIDE, 8, aux.batch_stride)]
        attributes.append((_AUX_TYPE, 4, _HIP_TYPES[aux.type_name]))
    if "scaleAlphaVec" in call.tensors:
        attributes.append((_POINTER_MODE, 4, _ALPHA_IS_A_VECTOR))
    if kind.use_scale_ab == "Vector":
        attributes += [(number, 4, _SCALE_IS_A_VECTOR) for number in _SCALE_MODES]
    for number, value in zip(_ACTIVATION_ARGUMENTS, problem.activation_arguments, strict=True):
        attributes.append((number, 4, int.from_bytes(struct.pack("<f", value), "little")))
    return attributes

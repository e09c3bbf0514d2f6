"""Views any library's CPU tensor as a numpy array. numpy's own `from_dlpack` refuses bf16 and the 8-bit floats."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError
from difftest.workload.dtypes import DTYPES

_HOST_DEVICES = (1, 3, 11)  # the CPU, and memory pinned by CUDA or ROCm
_NAMES_BY_CODE = {0: "i{}", 1: "u{}", 2: "f{}", 4: "bf{}", 6: "bool", 10: "fp8", 11: "fp8_fnuz", 12: "bf8"}
_NAMES_BY_CODE |= {13: "bf8_fnuz", 14: "e8m0"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def shared_array(tensor: Any) -> NDArray[Any]:
    if isinstance(tensor, np.ndarray):
        return tensor
    if tensor.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise BadInputError("the emulator works on CPU tensors; move this one with .cpu()")
    capsule = (tensor.detach() if getattr(tensor, "requires_grad", False) else tensor).__dlpack__()
    header = _open_capsule(capsule, b"dltensor").contents
    dtype = DTYPES.get(_NAMES_BY_CODE.get(header.code, "").format(header.bits))
    if dtype is None or header.lanes != 1:
        raise BadInputError(f"tensors of {tensor.dtype} are not supported; view this one as uint8")
    shape = tuple(header.shape[: header.rank])
    if not header.data:
        return np.empty(shape, dtype)
    strides = tuple(step * dtype.itemsize for step in header.strides[: header.rank]) if header.strides else None
    interface = {"version": 3, "data": (header.data + header.byte_offset, False), "typestr": f"<u{dtype.itemsize}"}
    owner = SimpleNamespace(__array_interface__=interface | {"shape": shape, "strides": strides}, capsule=capsule)
    return np.asarray(owner).view(dtype)

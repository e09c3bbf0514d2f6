#!/usr/bin/env python
"""Runs a workload through HIP's module API: difftest bisect WORKLOAD --against exec:difftest-hip"""

import argparse
import ctypes
import struct
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

from difftest.errors import BadInputError, DifftestError, UnsupportedError
from difftest.workload.arguments import check_relocatable, explicit_slots, linked_bytes, pack_arguments
from difftest.workload.arrays import save_array
from difftest.workload.manifest import load_workload
from difftest.workload.model import Dispatch
from difftest.workload.variables import bound_variables

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3  # HIP_LAUNCH_PARAM_...
_STACK_SIZE = 0  # hipLimitStackSize
_CLUSTER_DIMENSION = 4  # a hipLaunchAttributeID
_LIBRARIES = "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"  # the first comes only with HIP's headers


class HipError(DifftestError):
    exit_status = 1


class Hip:
    def __init__(self, libraries: Sequence[str]) -> None:
        reasons = []
        for library in libraries:
            try:
                self._library = ctypes.CDLL(library)
                break
            except OSError as error:
                reasons.append(str(error))
        else:
            raise BadInputError(f"cannot load HIP ({'; '.join(reasons)}); name its library with --library")
        self._library.hipGetErrorString.restype = c_char_p

    def __call__(self, function: str, *arguments: object) -> None:
        if not hasattr(self._library, function):
            raise UnsupportedError(f"this release of HIP has no {function}")
        if status := getattr(self._library, function)(*arguments):
            raise HipError(f"{function}: {self._library.hipGetErrorString(status).decode(errors='replace')}")


def checked_arguments(dispatch: Dispatch, addresses: dict[str, int]) -> bytes:
    """HIP copies each argument that the metadata lists, and drops any other bytes without a word."""
    kernel, segment = dispatch.kernel, pack_arguments(dispatch, addresses)
    unlisted = bytearray(segment)
    for slot in kernel.arguments:
        unlisted[slot.offset : slot.offset + slot.size] = bytes(slot.size)
    if any(unlisted):
        offset = len(unlisted) - len(unlisted.lstrip(b"\0"))
        raise UnsupportedError(f"HIP would drop byte {offset} of the arguments: {kernel.name}'s metadata omits it")
    return segment


def launch(hip: Hip, dispatch: Dispatch, module: c_void_p, addresses: dict[str, int]) -> None:
    if dispatch.is_partial and dispatch.cluster != (1, 1, 1):
        raise UnsupportedError("HIP cannot launch clusters of partial workgroups")
    kernel, function = dispatch.kernel, c_void_p()
    hip("hipModuleGetFunction", byref(function), module, str(kernel.metadata.get(".name", kernel.name)).encode())
    # The runtime fills in the hidden arguments.
    size = c_size_t(max((slot.offset + slot.size for slot in explicit_slots(kernel, dispatch.args)), default=0))
    arguments = ctypes.create_string_buffer(checked_arguments(dispatch, addresses))
    extra = (c_void_p * 5)(_BUFFER_POINTER, ctypes.addressof(arguments), _BUFFER_SIZE, ctypes.addressof(size), _END)
    if dispatch.scratch is not None:
        hip("hipDeviceSetLimit", _STACK_SIZE, c_size_t(dispatch.scratch))
    sizes = *dispatch.workgroups, *dispatch.workgroup_size, dispatch.lds
    if dispatch.is_partial:
        items = *map(c_uint, (*dispatch.grid, *dispatch.workgroup_size)), c_size_t(dispatch.lds)
        hip("hipExtModuleLaunchKernel", function, *items, None, None, extra, None, None, c_uint(0))
    elif dispatch.cluster != (1, 1, 1):
        attribute = ctypes.create_string_buffer(struct.pack("I4x3I52x", _CLUSTER_DIMENSION, *dispatch.cluster))
        configuration = struct.pack("7I2PI4x", *sizes, 0, ctypes.addressof(attribute), 1)  # HIP_LAUNCH_CONFIG
        hip("hipDrvLaunchKernelEx", configuration, function, None, extra)
    else:
        hip("hipModuleLaunchKernel", function, *map(c_uint, sizes), None, None, extra)
    hip("hipDeviceSynchronize")


def run(hip: Hip, manifest: Path, folder: Path) -> None:
    workload, addresses = load_workload(manifest), {}
    check_relocatable(workload, has_variables=True)
    modules = {dispatch.kernel.code_object: c_void_p() for dispatch in workload.dispatches}
    for code_object, module in modules.items():
        hip("hipModuleLoadData", byref(module), code_object.elf)
    variables = bound_variables(workload)
    for name, buffer in workload.buffers.items():
        pointer = c_void_p()
        if variable := variables.get(name):
            module, symbol = modules[variable.code_object], variable.symbol.name.encode()
            hip("hipModuleGetGlobal", byref(pointer), byref(c_size_t()), module, symbol)
        else:
            hip("hipMalloc", byref(pointer), c_size_t(max(buffer.data.nbytes, 1)))
        addresses[name] = pointer.value or 0
    for name, buffer in workload.buffers.items():
        data = linked_bytes(buffer, addresses)
        hip("hipMemcpyHtoD", c_void_p(addresses[name]), c_void_p(data.ctypes.data), c_size_t(len(data)))
    for dispatch in workload.dispatches:
        launch(hip, dispatch, modules[dispatch.kernel.code_object], addresses)
    for name, buffer in workload.buffers.items():
        hip("hipMemcpyDtoH", c_void_p(buffer.data.ctypes.data), c_void_p(addresses[name]), c_size_t(buffer.data.nbytes))
        save_array(folder / f"{name}.npy", buffer.data)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="difftest-hip", description=__doc__)
    parser.add_argument("--library", help=f"HIP's shared library (default: the first of {', '.join(_LIBRARIES)})")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("workload", type=Path)
    parser.add_argument("outdir", type=Path)
    options = parser.parse_args(arguments)
    try:
        hip = Hip([options.library] if options.library else _LIBRARIES)
        hip("hipSetDevice", c_int(options.device))
        run(hip, options.workload, options.outdir)
    except DifftestError as error:
        parser.exit(error.exit_status, f"error: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())

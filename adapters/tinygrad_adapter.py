#!/usr/bin/env python
"""Runs a workload on tinygrad's emulator of AMD GPUs: difftest bisect W --against 'exec:difftest-tinygrad CHECKOUT'"""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from difftest.errors import BadInputError, DifftestError, UnsupportedError
from difftest.isa.targets import Generation
from difftest.machine.start import Addresses, StartState, dispatch_packet, entry_pc, lds_bytes, scratch_bytes
from difftest.workload.arguments import check_relocatable, linked_bytes, pack_arguments
from difftest.workload.arrays import save_array
from difftest.workload.manifest import load_workload
from difftest.workload.model import Dispatch

_ARCHITECTURES = {Generation.GFX9: "cdna", Generation.GFX11: "rdna3", Generation.GFX12: "rdna4"}
_MARGIN = 1 << 16  # it uses host addresses unchecked, so a small overrun must land in memory of ours
_LDS_SHIFT, _LDS_GRANULE, _LARGEST_LDS = 15, 512, 511


def placed(data: bytes) -> NDArray[np.uint8]:
    memory = np.zeros(len(data) + 2 * _MARGIN, np.uint8)
    own = memory[_MARGIN - memory.ctypes.data % 256 :][: len(data)]
    own[:] = np.frombuffer(data, np.uint8)
    return own


def launch(emulator: Any, dispatch: Dispatch, addresses: dict[str, int]) -> None:
    kernel, code = dispatch.kernel, dispatch.kernel.code_object
    architecture, lds_blocks = _ARCHITECTURES.get(code.target.generation), -(-lds_bytes(dispatch) // _LDS_GRANULE)
    if not architecture or kernel.wave_size != code.target.wave_sizes[0] or lds_blocks > _LARGEST_LDS:
        raise UnsupportedError(f"tinygrad does not emulate {code.target.name} with waves of {kernel.wave_size}")
    if dispatch.is_partial:
        raise UnsupportedError("tinygrad launches only whole workgroups")
    image = placed(bytes(code.image_size))
    for segment in code.segments(image.ctypes.data):
        image[segment.address :][: len(segment.data)] = segment.data
    arguments = pack_arguments(dispatch, addresses)
    kernarg = placed(arguments)
    packet = placed(dispatch_packet(dispatch, image.ctypes.data, kernarg.ctypes.data))
    start = StartState(dispatch, Addresses(kernarg.ctypes.data, packet.ctypes.data, 0), arguments).scalars(0, (0, 0, 0))
    resources = kernel.descriptor.resources & ~(_LARGEST_LDS << _LDS_SHIFT) | lds_blocks << _LDS_SHIFT
    emulator.run_asm(
        image.ctypes.data + entry_pc(kernel),
        len(image) - entry_pc(kernel),
        *dispatch.workgroups,
        *dispatch.workgroup_size,
        kernarg.ctypes.data,
        resources,
        scratch_bytes(dispatch),
        architecture,
        [start.get(number, 0) for number in range(kernel.descriptor.user_sgpr_count)],
    )


def run(checkout: Path, manifest: Path, folder: Path) -> None:
    if not (checkout / "test/mockgpu/amd/emu.py").is_file():
        raise BadInputError(f"{checkout} is not a checkout of tinygrad: it has no test/mockgpu/amd/emu.py")
    sys.path.insert(0, str(checkout))
    emulator = importlib.import_module("test.mockgpu.amd.emu")
    workload = load_workload(manifest)
    check_relocatable(workload)
    memory = {name: placed(buffer.data.tobytes()) for name, buffer in workload.buffers.items()}
    addresses = {name: data.ctypes.data for name, data in memory.items()}
    for name, buffer in workload.buffers.items():
        memory[name][:] = linked_bytes(buffer, addresses)
    for dispatch in workload.dispatches:
        launch(emulator, dispatch, addresses)
    for name, buffer in workload.buffers.items():
        save_array(folder / f"{name}.npy", memory[name].view(buffer.data.dtype).reshape(buffer.data.shape))


def main() -> int:
    parser = argparse.ArgumentParser(prog="difftest-tinygrad", description=__doc__)
    for name in "checkout", "workload", "outdir":
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    try:
        run(options.checkout, options.workload, options.outdir)
    except DifftestError as error:
        parser.exit(error.exit_status, f"error: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())

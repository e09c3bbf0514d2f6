"""The state that each wave starts in, as the kernel descriptor asks for it."""

import itertools
import math
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import ENTRY_ALIGNMENT, Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.isa.instruction import EXEC, TTMP0
from difftest.machine.host_memory import round_up
from difftest.state import mode
from difftest.state.apertures import PRIVATE_APERTURE, SCRATCH_WINDOW, SHARED_APERTURE
from difftest.state.records import MODE_REGISTER, SINK
from difftest.trace.header import DispatchInfo, StartInfo
from difftest.workload.model import Dim3, Dispatch, Workload

DYNAMIC_STACK_BYTES = 8192  # for each lane of a kernel that recurses or calls through a pointer
MAX_WORKGROUP_SIZE = 1024
MAX_CLUSTER_SIZE = 16
MAX_SCRATCH_BYTES = 1 << 18  # for each lane
MAX_WORKGROUPS = 1 << 32
# The runtime's queue, in which code objects before v5 look for the apertures.
QUEUE = struct.pack("<64xQ184x", SHARED_APERTURE >> 32 | PRIVATE_APERTURE)

# The last dword of the runtime's descriptor, without and with unified formats: ADD_TID, and an index stride of 32.
_SWIZZLED_SCRATCH = 0x00CA4FAC, 0x21C14FAC
_ID_REGISTERS = ((TTMP0 + 9, 0), (TTMP0 + 7, 0), (TTMP0 + 7, 16))  # with the shift, since gfx12


class Addresses(NamedTuple):
    kernarg: int
    packet: int
    queue: int


def register_counts(kernel: Kernel) -> tuple[int, int]:
    """The VGPRs and AGPRs that each lane has."""
    descriptor, target = kernel.descriptor, kernel.code_object.target
    if target.unified_registers:
        # hipBLASLt's softmax and aiter's attention have VGPRs where their AGPRs would lie.
        if min(kernel.metadata.get(".vgpr_count", 0), 256) > descriptor.accum_offset and not kernel.may_name_agprs:
            return min(descriptor.vgpr_count, 256), 0
        return min(descriptor.accum_offset, descriptor.vgpr_count), min(
            256, max(descriptor.vgpr_count - descriptor.accum_offset, 0)
        )
    return descriptor.vgpr_count, descriptor.vgpr_count * target.accumulators


def lds_bytes(dispatch: Dispatch) -> int:
    requested = dispatch.kernel.descriptor.group_segment_size + dispatch.lds
    return round_up(requested, dispatch.kernel.code_object.target.lds_granule)


def scratch_bytes(dispatch: Dispatch) -> int:
    descriptor = dispatch.kernel.descriptor
    fixed = descriptor.private_segment_size
    with_stack = fixed + DYNAMIC_STACK_BYTES if dispatch.scratch is None else max(fixed, dispatch.scratch)
    return round_up(with_stack if descriptor.uses_dynamic_stack else fixed, 16)


def workgroup_shapes(dispatch: Dispatch) -> list[Dim3]:
    """If any is partial, there are eight. An index has a bit for each axis along which the workgroup is the last."""
    axes = [(size, items % size or size) for items, size in zip(dispatch.grid, dispatch.workgroup_size, strict=True)]
    return [(x, y, z) for z, y, x in itertools.product(*axes[::-1])][: 8 if dispatch.is_partial else 1]


def waves_in_workgroup(dispatch: Dispatch) -> int:
    return -(-math.prod(dispatch.workgroup_size) // dispatch.kernel.wave_size)


def check_launch(dispatch: Dispatch) -> None:
    kernel, target = dispatch.kernel, dispatch.kernel.code_object.target
    size, grid, cluster = dispatch.workgroup_size, dispatch.workgroups, dispatch.cluster
    required = kernel.required_workgroup_size or size
    largest = min(kernel.largest_workgroup or MAX_WORKGROUP_SIZE, MAX_WORKGROUP_SIZE)
    most_in_cluster = MAX_CLUSTER_SIZE if target.clusters else 1
    problem = None
    if min(*size, *grid, *cluster) < 1 or dispatch.lds < 0:
        problem = "workgroups, workgroup_size and cluster must be positive, and lds must not be negative"
    elif math.prod(size) > largest:
        problem = f"a workgroup of {math.prod(size)} is larger than the {largest} that it allows"
    elif tuple(required) != tuple(size):
        problem = f"it was compiled for workgroups of {list(required)}, not {list(size)}"
    elif math.prod(grid) > MAX_WORKGROUPS or max(count * each for count, each in zip(grid, size, strict=True)) >> 32:
        problem = f"the grid is past the limit of {MAX_WORKGROUPS} workgroups, or of as many work-items on an axis"
    elif target.architected_sgprs and max(grid[1] // cluster[1], grid[2] // cluster[2]) > 1 << 16:
        problem = f"{target.name} allows at most 65536 workgroups along y and z"
    elif math.prod(cluster) > most_in_cluster or any(count % each for count, each in zip(grid, cluster, strict=True)):
        problem = f"a cluster on {target.name} has at most {most_in_cluster} workgroups, and must divide the grid"
    elif dispatch.is_partial and math.prod(cluster) > 1:
        problem = "a cluster cannot hold a partial workgroup"
    elif kernel.required_cluster not in (None, tuple(cluster)):
        problem = f"it was compiled for clusters of {list(kernel.required_cluster or ())}, not {list(cluster)}"
    elif kernel.entry % ENTRY_ALIGNMENT:
        problem = f"a GPU cannot start at {kernel.entry:#x}; put `.p2align 8` before the kernel's label"
    elif lds_bytes(dispatch) > target.lds_bytes:
        problem = f"{lds_bytes(dispatch)} bytes of LDS are more than the {target.lds_bytes} that {target.name} has"
    elif scratch_bytes(dispatch) > MAX_SCRATCH_BYTES:
        problem = f"{scratch_bytes(dispatch)} bytes of scratch a lane are past the limit of {MAX_SCRATCH_BYTES}"
    if problem:
        raise BadInputError(f"cannot launch {kernel.title}: {problem}")
    if kernel.descriptor.dynamic_vgprs:
        raise UnsupportedError(f"{kernel.title} allocates its VGPRs as it runs, which is not modelled")
    if kernel.descriptor.shares_vgprs:
        raise UnsupportedError(f"the halves of each wave of {kernel.title} share VGPRs, which is not modelled")


def entry_pc(kernel: Kernel) -> int:
    return kernel.entry + kernel.code_object.target.preload_prologue * bool(kernel.descriptor.preload_length)


def describe_dispatch(dispatch: Dispatch, load_address: int | None = None) -> DispatchInfo:
    kernel, code = dispatch.kernel, dispatch.kernel.code_object
    shape = kernel.wave_size, dispatch.workgroups, dispatch.workgroup_size
    items = dispatch.grid if dispatch.is_partial else None
    sizes = lds_bytes(dispatch), scratch_bytes(dispatch), *register_counts(kernel)
    start = StartInfo(
        start_mode(kernel), *sizes, kernel.descriptor.named_barrier_count, has_sram_ecc(kernel), dispatch.cluster
    )
    return DispatchInfo(
        kernel.name, code.target.name, *shape, entry_pc(kernel), load_address, code.digest, items, start
    )


def describe_dispatches(workload: Workload) -> tuple[DispatchInfo, ...]:
    return tuple(map(describe_dispatch, workload.dispatches))


def start_mode(kernel: Kernel) -> int:
    descriptor = kernel.descriptor
    flags = mode.DX10_CLAMP * descriptor.dx10_clamp | mode.IEEE * descriptor.ieee_mode
    return descriptor.float_mode | flags | mode.FP16_OVERFLOW * descriptor.fp16_overflow


def has_sram_ecc(kernel: Kernel) -> bool:
    return kernel.code_object.target.sram_ecc and kernel.code_object.sramecc is not False


def may_reach_scratch(kernel: Kernel) -> bool:
    """Through a buffer descriptor, as targets without architected scratch do."""
    return kernel.descriptor.enable_private_segment_buffer and kernel.descriptor.enable_private_segment


def dispatch_packet(dispatch: Dispatch, load_address: int, kernarg: int) -> bytes:
    """HSA's AQL packet, from which some kernels read their sizes."""
    kernel = dispatch.kernel
    scratch = max(kernel.descriptor.private_segment_size, dispatch.scratch or 0)
    segments = scratch, kernel.descriptor.group_segment_size + dispatch.lds
    kernel_dispatch, dimensions = 2, 3
    fields = kernel_dispatch, dimensions, *dispatch.workgroup_size, *dispatch.grid, *segments
    return struct.pack("<5H2x5I2Q16x", *fields, load_address + kernel.descriptor_address, kernarg)


class StartState:
    def __init__(self, dispatch: Dispatch, addresses: Addresses, kernarg: bytes) -> None:
        self._dispatch = dispatch
        self._descriptor = descriptor = dispatch.kernel.descriptor
        self._target = target = dispatch.kernel.code_object.target
        self._common = dict(enumerate(self.user_sgprs(addresses, kernarg)))
        self._common[MODE_REGISTER] = start_mode(dispatch.kernel)
        free = iter(range(descriptor.user_sgpr_count, EXEC))
        enabled = descriptor.enable_workgroup_id_x, descriptor.enable_workgroup_id_y, descriptor.enable_workgroup_id_z
        # The register and shift of each workgroup id, which the scheduler fills in.
        self.id_places = [(next(free) if is_on else SINK, 0) for is_on in enabled if not target.architected_sgprs]
        self.id_places = self.id_places or list(_ID_REGISTERS)
        self._common |= {register: 0 for register, _ in self.id_places if register != SINK}
        self._info_register = next(free) if descriptor.enable_workgroup_info else None
        self.scratch_offset_register = next(free)  # of the wave, where a descriptor leads to scratch
        if descriptor.enable_private_segment and not target.architected_scratch:
            self._common[self.scratch_offset_register] = 0
        self.id_vgprs = 1 if target.packed_workitem_ids else descriptor.workitem_id_dimensions

    def user_sgprs(self, addresses: Addresses, kernarg: bytes) -> list[int]:
        descriptor = self._descriptor
        swizzle = _SWIZZLED_SCRATCH[self._target.unified_formats] | (descriptor.wave_size == 64) << 21
        scratch_descriptor = struct.pack("<QII", SCRATCH_WINDOW | 1 << 63, 0xFFFF_FFFF, swizzle)
        start, size = 4 * descriptor.preload_offset, 4 * descriptor.preload_length
        parts = [
            (descriptor.enable_private_segment_buffer, scratch_descriptor),
            (descriptor.enable_dispatch_ptr, struct.pack("<Q", addresses.packet)),
            (descriptor.enable_queue_ptr, struct.pack("<Q", addresses.queue)),
            (descriptor.enable_kernarg_segment_ptr, struct.pack("<Q", addresses.kernarg)),
            (descriptor.enable_dispatch_id, bytes(8)),
            (descriptor.enable_flat_scratch_init, struct.pack("<Q", SCRATCH_WINDOW)),
            (descriptor.enable_private_segment_size, struct.pack("<I", scratch_bytes(self._dispatch))),
            (True, kernarg[start : start + size].ljust(size, b"\0")),
        ]
        words = memoryview(b"".join(part for is_on, part in parts if is_on)).cast("I")
        return words[: descriptor.user_sgpr_count].tolist()

    def scalars(self, wave: int, place: Dim3, shape: Dim3 | None = None) -> dict[int, int]:
        """For a wave of the workgroup that is at `place` in its cluster. A partial one has its own `shape`."""
        dispatch, lanes = self._dispatch, self._dispatch.kernel.wave_size
        items = math.prod(shape or dispatch.workgroup_size)
        active = (1 << min(items - wave * lanes, lanes)) - 1
        registers = self._common | {EXEC + half: active >> 32 * half & 0xFFFF_FFFF for half in range(lanes // 32)}
        if self._info_register is not None:
            wave_id = wave << 20 if self._target.wave_id_in_workgroup_info else 0
            registers[self._info_register] = (wave == 0) << 31 | wave_id | -(-items // lanes)
        if self._target.architected_sgprs:
            registers[TTMP0 + 8] = 1 << 30 | wave << 25
        if self._target.clusters:
            nibbles = *place, *(size - 1 for size in dispatch.cluster), math.prod(dispatch.cluster) - 1
            registers[TTMP0 + 6] = sum(nibble << 4 * index for index, nibble in enumerate(nibbles))
        return registers

    def workitem_ids(self, wave: int, shape: Dim3) -> NDArray[np.uint32]:
        """v0 to v2, one after the other."""
        lanes, dimensions = self._dispatch.kernel.wave_size, self._descriptor.workitem_id_dimensions
        return _workitem_ids(wave, lanes, *shape, dimensions, self._target.packed_workitem_ids)


@lru_cache(maxsize=1024)
def _workitem_ids(
    wave: int, lanes: int, width: int, height: int, depth: int, dimensions: int, are_packed: bool
) -> NDArray[np.uint32]:
    flat = np.arange(wave * lanes, (wave + 1) * lanes, dtype=np.uint32)
    ids = np.array([flat % width, flat // width % height, flat // (width * height)])
    ids[dimensions:], ids[:, max(width * height * depth - wave * lanes, 0) :] = 0, 0
    if are_packed:
        ids[0], ids[1:] = ids[0] | ids[1] << 10 | ids[2] << 20, 0
    return ids.ravel()

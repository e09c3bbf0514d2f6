"""The GEMM kernel's dispatch. Arguments are filled in by the names that its metadata gives them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from difftest.codeobject.kernel import Kernel
from difftest.codeobject.metadata import Argument
from difftest.errors import UnsupportedError
from difftest.workload.arguments import NULL
from difftest.workload.model import Dim3, Dispatch
from difftest.workload.tensile.call import (
    MULTIPLE_BUFFERS,
    SINGLE_BUFFER,
    SINGLE_KERNEL,
    Call,
    Field,
    Labelled,
    named_arguments,
    word,
)
from difftest.workload.tensile.solution import SCALES, Solution, element_type
from difftest.workload.tensile.streamk import stream_k_arguments

HEADER_PLACES = {"Gemm info": 0, "kernel info0": 1, "kernel info": 1, "internalArgs": 1, "kernel info1": 2, "numWG": 3}

_ASSUMED_WORKGROUP_MAPPING = 8  # where the host derives it from the device; results do not depend on it
_LEAST_AMBIGUOUS_MAPPING = 1 << 9  # the narrowest field for it has 10 bits, with the sign

# Mask and match, on gfx12.
_S_MOV_FROM_TTMP9 = (0xFF80_FFFF, 0xBE80_0075)
_V_RCP_IFLAG_F32 = (0xFE01_FE00, 0x7E00_5600)
_PROLOGUE_BYTES = 1 << 14


def gemm_dispatch(call: Call) -> Dispatch:
    kernel = call.library.kernel(call.solution)
    cluster = call.solution.size_mapping.cluster
    workgroups = _grid(call, kernel, cluster)
    words = header_words(call, 1, workgroups[0])
    header = {name: words[place] for name, place in HEADER_PLACES.items() if place < len(words)}
    slots = kernel.explicit_arguments
    if call.solution.internal_args_support.use_universal_args:
        # The header comes first, although the metadata of version 0 kernels lists it after the sizes.
        slots.sort(key=lambda slot: slot.name not in header)
    args = gemm_arguments(call, slots, header | {"ProbeGrid": word(math.prod(workgroups))})
    return Dispatch(kernel, workgroups, workgroup_size(call.solution), args, cluster=cluster)


def workgroup_size(solution: Solution) -> Dim3:
    return math.prod(solution.size_mapping.work_group), 1, 1


def header_words(call: Call, gemm_info: int, workgroups: int) -> list[bytes]:
    mapping, support = call.solution.size_mapping, call.solution.internal_args_support
    if not 0 <= support.version <= 3:
        raise UnsupportedError(f"KernArgsVersion {support.version} is not supported")
    workgroup_mapping = mapping.work_group_mapping or _ASSUMED_WORKGROUP_MAPPING
    first = 0 if mapping.stream_k and mapping.global_split_u == 0 else mapping.splits
    if support.version == 0 and support.wgm:
        first |= (min(workgroup_mapping, 0xFF) & 0xFF) << 8
    if support.version >= 2:
        first |= mapping.global_split_u_work_group_mapping_round_robin << 14 | mapping.global_split_u_coalesced << 15
    if support.stagger_u:
        first |= (mapping.stagger_u & 0xFF) << 16 | (mapping.stagger_stride_shift & 0x1F) << 24
        first |= (mapping.stagger_u_mapping & 7) << 29
    words: list[bytes] = [Labelled.of("gemm_count", word(gemm_info)), Labelled.of("internalargs", word(first))]
    if support.version == 0:
        return words
    second = _mapping_word(call, workgroup_mapping) if support.wgm else 0
    return [*words, Labelled.of("internalargs1", word(second)), word(workgroups)]


def _mapping_word(call: Call, workgroup_mapping: int) -> int:
    mapping, support = call.solution.size_mapping, call.solution.internal_args_support
    if support.version == 1 or support.use_sfc:
        return workgroup_mapping
    if mapping.work_group_mapping_xcc < 0:
        # Releases disagree on the upper fields, but in each a zero there turns the remapping across dies off.
        if not 0 < workgroup_mapping < _LEAST_AMBIGUOUS_MAPPING:
            raise UnsupportedError(f"workGroupMappingXCC -1 with workGroupMapping {workgroup_mapping} is not supported")
        return workgroup_mapping
    group = mapping.work_group_mapping_xcc_group
    if group == -1:
        group = call.assumed_compute_units
    return workgroup_mapping & 0xFFFF | (mapping.work_group_mapping_xcc & 0x3F) << 16 | (group & 0x3FF) << 22


def gemm_arguments(call: Call, slots: list[Argument], header: dict[str, bytes]) -> list[Field]:
    return named_arguments(slots, argument_values(call) | header)


def argument_values(call: Call) -> dict[str, Field | Callable[[], Field]]:
    problem, kind = call.problem, call.kind
    to_workspace = call.accumulation in (SINGLE_BUFFER, MULTIPLE_BUFFERS, SINGLE_KERNEL)
    reads_c = not to_workspace or call.accumulation == SINGLE_KERNEL
    values: dict[str, Field | Callable[[], Field]] = {
        **dict(zip(("SizesFree0", "SizesFree1", "SizesFree2", "SizesSum0"), call.sizes(), strict=True)),
        "D": call.workspace if to_workspace else partial(call.matrix, "D"),
        "C": partial(call.matrix, "C") if reads_c else call.workspace,
        **{name: partial(call.matrix, name) for name in "AB"},
        **{name: call.pointer(name) for name in ("E", "MXSA", "MXSB")},
        "MetaData": call.pointer("Metadata"),
        **dict(zip(("alpha", "beta"), call.factors(), strict=True)),
        **{name.replace("scale", "AddressScale"): call.pointer(name) for name in SCALES},
        "bias": call.workspace if kind.gradient_source == "D" else call.pointer("bias"),
        "biasType": lambda: _bias_code(call),
        "StrideBias": call.bias_stride(),
        "factorDim": Labelled.of("factordim", word(problem.along_n)),
        **dict(zip(("activationAlpha", "activationBeta"), call.activation_arguments(), strict=False)),
        "activationType": call.activation_code,
        "AddrAmaxOut": call.pointer("amax"),
        **dict.fromkeys(("AmaxWS", "AddressWS"), call.workspace),
        **dict.fromkeys(("AmaxSync", "AddressFlags"), call.synchronizer),
        # With adaptiveGemmGSUA, null tells the kernel that PostGSU will add up the splits.
        "Synchronizer": call.synchronizer if call.solution.size_mapping.global_accumulation == SINGLE_KERNEL else NULL,
        "dstD": call.pointer("D"),
        "RNDSeed": call.rounding_seed(),
        "betapad": call.scalar(0),
        **dict.fromkeys(("GSUSync", "ESMRuntimeSupported", "ProbePad", "ProbeEpoch"), word(0)),
        "ProbeAddr": NULL,  # turns the occupancy probe off
        **{f"batchOffset{name}": bytes(8) for name in "ABCD"},
    }
    for name in call.tensors.keys() & {*"ABCDE", "MXSA", "MXSB", "Metadata"}:
        strides = call.strides("workspace" if name in ("C", "D") and not reads_c else name)
        values |= {f"{'Stride' if name == 'E' else 'stride'}{name}{axis}": strides[axis] for axis in (0, 1)}
    if call.solution.size_mapping.stream_k:
        values |= {name: word(value) for name, value in stream_k_arguments(call).items()}
    return values


def _bias_code(call: Call) -> bytes:
    code = element_type(call.bias_type).code
    if code is None:
        raise UnsupportedError(f"a bias of type {call.bias_type} is not supported")
    return Labelled.of("bias_type", word(code))


def _grid(call: Call, kernel: Kernel, cluster: Dim3) -> Dim3:
    if call.solution.size_mapping.stream_k:
        return call.persistent_workgroups // cluster[1], cluster[1], 1
    x, y, z = call.tiles
    y *= call.solution.size_mapping.splits
    if cluster != (1, 1, 1):
        return x + -x % cluster[0], y + -y % cluster[1], z
    if call.solution.internal_args_support.version == 0 or _rereads_workgroup_ids(kernel):
        return x, y, z
    return x * y * z, 1, 1


def _rereads_workgroup_ids(kernel: Kernel) -> bool:
    """Up to hipBLASLt 7.1, gfx12 kernels divide a flat id into three and then overwrite those with the hardware's.

    They need a 3-D grid and their successors a flat one. Only the code tells them apart.
    """
    if not kernel.code_object.target.architected_sgprs:
        return False
    size = min(kernel.end - kernel.entry, _PROLOGUE_BYTES)
    words = np.frombuffer(kernel.code_object.read(kernel.entry, size), "<u4", size // 4)
    id_reads, divisions = (
        np.flatnonzero(words & mask == match) for mask, match in (_S_MOV_FROM_TTMP9, _V_RCP_IFLAG_F32)
    )
    return bool(id_reads.size and divisions.size and id_reads[0] > divisions[0])

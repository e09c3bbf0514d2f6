"""Which solutions are refused because their launch would be a guess, and which rest on the source alone."""

import re

from difftest.errors import UnsupportedError
from difftest.isa.targets import Target
from difftest.workload.tensile.solution import (
    DYNAMIC,
    HYBRID,
    K_SWIZZLED_SCALES,
    PLAIN_SCALES,
    TWO_TILE_WHOLE_TILES_FIRST,
    ProblemType,
    Solution,
    element_type,
)

_GEMM = re.compile(r"Contraction_l_A(ilk|lik)C?_B(ljk|jlk)C?_Cijk_Dijk")
_COMPUTE_TYPES = ("Half", "Float", "Double", "Int32", "ComplexFloat", "ComplexDouble")


def check_fields(unknown: list[str]) -> None:
    if unknown:
        raise UnsupportedError(f"the field {unknown[0]} is not known, and may change the launch")


def check_supported(solution: Solution, target: Target) -> None:
    refusals = _launch_refusals(solution)
    refusals |= _classic_refusals(solution) if solution.problem_type.is_classic else _tensilelite_refusals(solution)
    for operand in "AB":
        refusals |= _storage_refusals(operand, solution.problem_type, target)
    for feature, present in refusals.items():
        if present:
            raise UnsupportedError(f"{feature} is not supported")


def unconfirmed_features(solution: Solution) -> list[str]:
    kind, mapping = solution.problem_type, solution.size_mapping
    features = {
        "a library newer than hipBLASLt 7.2": kind.is_recent or solution.internal_args_support.version == 3,
        "dynamic or data-parallel Stream-K": mapping.stream_k >= DYNAMIC or mapping.whole_tiles_only,
        "a hand-written customKernel": solution.is_hand_written and not kind.is_classic,
        "a swizzled tensor": any(map(kind.swizzles, "AB")),
        "an array of pointers": not kind.strided_batched and not kind.is_classic,
        "computing in f16": kind.compute_type == "Half" and not kind.is_classic,
        "workGroupMappingXCC -1, passed as no remapping": mapping.work_group_mapping_xcc < 0,
    }
    return [feature for feature, present in features.items() if present]


def _launch_refusals(solution: Solution) -> dict[str, object]:
    kind, mapping = solution.problem_type, solution.size_mapping
    types = (kind.a_type, kind.b_type, kind.c_type, kind.d_type)
    return {
        f"the operation {kind.operation_identifier}": not _GEMM.fullmatch(kind.operation_identifier),
        f"the compute type {kind.compute_type}": kind.compute_type not in _COMPUTE_TYPES,
        "a mix of real and complex types": any(element_type(name).is_complex != kind.is_complex for name in types),
        "a mix of Int8x4 and another type": (kind.a_type == "Int8x4") != (kind.b_type == "Int8x4"),
        "a C or D of fewer than 8 bits": any(element_type(name).packed_bits for name in (kind.c_type, kind.d_type)),
        "debugKernel": solution.debug_kernel,
        "a gate residual": kind.use_gate_residual,
        "a GEMM that is fused with an all-to-all": kind.fused_all_to_all,
        "packBatchDims": mapping.pack_batch_dims,
        "packSummationDims": mapping.pack_summation_dims,
        "persistentKernelAlongBatch": mapping.persistent_kernel_along_batch,
    }


def _classic_refusals(solution: Solution) -> dict[str, object]:
    kind, mapping = solution.problem_type, solution.size_mapping
    return {
        "a hand-written kernel with this layout of arguments": solution.is_hand_written
        and (mapping.preload_kernargs != 0 or mapping.persistent_kernel or kind.stochastic_rounding),
        "Stream-K in classic Tensile": mapping.stream_k,
        "an epilogue or a group without a computeType": _has_epilogue(kind) or kind.grouped_gemm,
        f"globalAccumulation {mapping.global_accumulation} in classic Tensile": mapping.global_accumulation > 2,
    }


def _tensilelite_refusals(solution: Solution) -> dict[str, object]:
    kind, mapping = solution.problem_type, solution.size_mapping
    activates, shares_k = kind.activation_type != "None", mapping.splits > 1 or mapping.stream_k
    return {
        "computing in f16 with an epilogue or a split of K": kind.compute_type == "Half"
        and (_has_epilogue(kind) or shares_k),
        "a complex type with an epilogue or a split of K": kind.is_complex
        and (_has_epilogue(kind) or mapping.splits > 1),
        "a customKernel with a split of K, clusters, a group or special storage": solution.is_hand_written
        and (
            mapping.splits > 1
            or mapping.cluster != (1, 1, 1)
            or kind.grouped_gemm
            or kind.sparse
            or not kind.stores_elements_in_order
        ),
        "a customKernel with a workspace of its own": solution.custom_kernel
        and solution.is_hand_written
        and solution.custom_kernel.workspace_type != "None"
        and not mapping.stream_k,
        f"an activation computed in {kind.activation_compute_data_type}": activates
        and kind.activation_compute_data_type not in (None, kind.compute_type),
        "an activation in a kernel of its own": activates and not mapping.activation_fused,
        "stochastic rounding with a split of K": kind.stochastic_rounding and mapping.splits > 1,
        "an array of pointers with a bias, E, a group or a split of K": not kind.strided_batched
        and (kind.use_bias or kind.use_e or kind.grouped_gemm or shares_k),
        "a stride on the first index": kind.use_initial_strides_ab or kind.use_initial_strides_cd,
        "persistentKernel": mapping.persistent_kernel,
        "sourceKernel": mapping.source_kernel,
        f"adaptiveGemmGSUA {mapping.adaptive_accumulation}": mapping.adaptive_accumulation not in (0, 1),
        "grouped GEMM with Stream-K or gradients": kind.grouped_gemm and (mapping.stream_k or kind.use_gradient),
        **_stream_k_refusals(solution),
    }


def _stream_k_refusals(solution: Solution) -> dict[str, object]:
    mapping, version = solution.size_mapping, solution.internal_args_support.persistent_loop_args_version
    strategy, (x, y, _) = mapping.tile_processing_strategy, mapping.cluster
    return {
        f"{strategy} with {mapping.work_assignment}": strategy != "None" and not mapping.stream_k,
        f"Stream-K mode {mapping.stream_k}": not 0 <= mapping.stream_k <= HYBRID,
        "atomic Stream-K": mapping.stream_k and mapping.stream_k_atomic,
        f"persistentLoopArgsVersion {version}": version not in (0, 1),
        f"streamKForceDPOnly with Stream-K mode {mapping.stream_k}": mapping.whole_tiles_only
        and mapping.stream_k not in (0, TWO_TILE_WHOLE_TILES_FIRST),
        # Releases differ in its grid.
        "streamKForceDPOnly in clusters": mapping.stream_k
        and mapping.whole_tiles_only
        and strategy == "None"
        and x * y > 1,
        "Stream-K in clusters of several rows": mapping.stream_k and not mapping.whole_tiles_only and y > 1,
    }


def _has_epilogue(kind: ProblemType) -> bool:
    return bool(kind.activation_type != "None" or kind.use_bias or kind.use_e or kind.scales or kind.output_amax_d)


def _storage_refusals(operand: str, kind: ProblemType, target: Target) -> dict[str, object]:
    type_name, block = kind.stored_type(operand), kind.mx_block(operand)
    is_packed, is_sparse = bool(element_type(type_name).packed_bits), kind.sparse_operand == operand
    layouts = is_sparse + bool(block or is_packed) + kind.swizzles(operand)
    return {
        f"this mix of sparsity, swizzling and MX types in {operand}": layouts > 1,
        f"a sparse, swizzled or MX {operand} in a group, a gradient or an array of pointers": layouts
        and (kind.grouped_gemm or kind.use_gradient or not kind.strided_batched),
        f"a sparse {operand} with metadataLayout {kind.metadata_layout}": is_sparse and kind.metadata_layout,
        f"a swizzled {operand} on {target.name}": kind.swizzles(operand) and not target.fast_mfma,
        f"a swizzled {operand} whose first index is not K": kind.swizzles(operand) and not kind.is_k_major(operand),
        f"MX scaling of {operand} on {target.name}": block and not target.block_scales,
        f"MX scaling of {operand} in blocks of {block}": block not in (0, 16, 32),
        f"MX scaling of {operand} with mxScaleFormat {kind.mx_scale_format}": block
        and kind.mx_scale_format not in (PLAIN_SCALES, K_SWIZZLED_SCALES),
    }

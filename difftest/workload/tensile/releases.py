"""Brings the solutions of every release to one form, and finds the fields that no release of ours has."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct, structs

from difftest.workload.tensile.solution import (
    DYNAMIC,
    HYBRID,
    TWO_TILE_WHOLE_TILES_FIRST,
    CustomKernel,
    InternalArguments,
    ProblemType,
    SizeMapping,
    Solution,
)

# The host reads these only to choose a solution, a cache policy or the size of a buffer, or they repeat another field.
_WITHOUT_EFFECT: dict[type[Struct], set[str]] = {
    Solution: {"libraryLogicIndex", "ideals", "linearModel", "info"},
    ProblemType: {"transA", "transB", "gateResidualDataTypeWhiteList"},
    SizeMapping: {
        "waveNum", "threadTile", "matrixInstruction", "grvwA", "grvwB", "gwvwC", "gwvwD", "magicDivAlg",
        "workspaceSizePerElemC", "workspaceSizePerElemBias", "synchronizerSizePerWG", "CustomKernelName", "CUOccupancy",
        "PrefetchGlobalRead", "MathClocksUnrolledLoop", "nonTemporalA", "nonTemporalB", "NonTemporalD", "temporalHintA",
        "temporalHintB", "hasTemporalHint", "adaptiveGemmNTAB", "customMainLoopScheduling", "useSubtileImpl",
        "SourceSwap", "WaveSeparateGlobalReadA", "WaveSeparateGlobalReadB", "UnrollLoopSwapGlobalReadOrder",
        "DirectToVgprA", "DirectToVgprB", "DirectToLdsA", "DirectToLdsB", "NumLoadsCoalescedA", "NumLoadsCoalescedB",
        "WaveGroup", "VectorWidthA", "VectorWidthB", "LocalSplitU", "ExpertSchedulingMode", "prefetchAcrossPersistent",
    },
    # Each offers the host something that it may leave off, as we do.
    InternalArguments: {"gsu", "perTileExtraIters", "occupancyProbe"},
    CustomKernel: {"workspaceSizePerElemC", "workspaceSizePerElemBias"},
}  # fmt: skip
_TABLES: dict[str, type[Struct]] = {
    "problemType": ProblemType,
    "sizeMapping": SizeMapping,
    "internalArgsSupport": InternalArguments,
    "customKernel": CustomKernel,
}
_STREAM_K_MODES = {
    ("StreamK", "StaticGrid"): TWO_TILE_WHOLE_TILES_FIRST,
    ("StreamK", "DynamicWorkQueue"): DYNAMIC,
    ("StreamK", "Hybrid"): HYBRID,
    ("DataParallel", "StaticGrid"): TWO_TILE_WHOLE_TILES_FIRST,
}


def unknown_fields(entry: dict[Any, Any]) -> Iterator[str]:
    """Any of them may change the launch."""
    yield from (str(key) for key in entry if key not in _known_fields(Solution))
    for name, record in _TABLES.items():
        yield from (f"{name}.{key}" for key in entry.get(name) or () if key not in _known_fields(record))


@cache
def _known_fields(record: type[Struct]) -> set[str]:
    return {*record.__struct_encode_fields__, *_WITHOUT_EFFECT[record]}


def in_common_form(solution: Solution) -> Solution:
    return _with_stream_k_mode(_with_compute_type(solution))


def _with_stream_k_mode(solution: Solution) -> Solution:
    """A pair that has no mode is left as it is, to be refused."""
    mapping = solution.size_mapping
    mode = _STREAM_K_MODES.get((mapping.tile_processing_strategy, mapping.work_assignment))
    if mode is None:
        return solution
    whole_tiles = mapping.tile_processing_strategy == "DataParallel"
    return structs.replace(solution, size_mapping=structs.replace(mapping, stream_k=mode, whole_tiles_only=whole_tiles))


def _with_compute_type(solution: Solution) -> Solution:
    """Only classic Tensile lacks one."""
    if solution.problem_type.compute_type:
        return solution
    conditions = {predicate.type for predicate in solution.predicates}
    kind = structs.replace(
        solution.problem_type,
        compute_type=_classic_compute_type(solution.problem_type),
        is_classic=True,
        fp16_alt_impl="Fp16AltImpl" in conditions,
        fp16_alt_impl_round="Fp16AltImplRound" in conditions,
    )
    return structs.replace(solution, problem_type=kind)


def _classic_compute_type(kind: ProblemType) -> str:
    return "Float" if kind.high_precision_accumulate and kind.d_type != "Int32" else kind.d_type

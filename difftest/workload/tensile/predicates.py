"""Which problems a solution accepts."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import msgspec

from difftest.errors import UnsupportedError
from difftest.workload.tensile.problem import K_FOR_METADATA_BYTE, GemmProblem, GemmTensor, Size
from difftest.workload.tensile.solution import Predicate, Solution, element_type

_M, _N, _BATCH, _K = range(4)
_AXIS_NAMES = ("M", "N", "the batch count", "K")

_MULTIPLES = {"Free0SizeMultiple": _M, "Free1SizeMultiple": _N, "BatchSizeMultiple": _BATCH, "BoundSizeMultiple": _K}
_MINIMUMS = {"LeadingFree0SizesGreaterOrEqual": _M, "LeadingFree1SizesGreaterOrEqual": _N}

# These hold by construction: a problem is derived from the solution's own type, and gets the workspace that it needs.
_SATISFIED = {
    "TruePred", "OperationIdentifierEqual", "TypesEqual", "HighPrecisionAccumulate", "KernelLanguageCompatible",
    "DeterministicMode", "Activation", "ActivationComputeType", "ActivationNoGuard", "AmaxDCheck", "BiasSrcWhiteList",
    "UseGradient", "UseBias", "UseE", "DataTypeE", "UseScaleAB", "UseScaleCD", "UseScaleAlphaVec", "StridedBatched",
    "GroupedGemm", "SupportDeviceUserArguments", "Sparse", "F32XdlMathOp", "SwizzleTensorA", "SwizzleTensorB",
    "MXBlockA", "MXBlockB", "DataTypeMXSA", "DataTypeMXSB", "WorkspaceCheck",
    "WorkgroupMappingXCCCheck", "EqualityMatching", "FreeSizeMatching", "AIGreaterThanEqual", "AILessThanEqual",
    "LaunchLimits", "GateResidualDataTypeWhiteList", "ArithmeticUnitCompatible", "StochasticRounding", "Fp16AltImpl",
    "Fp16AltImplRound", "PersistentKernelCheck",
}  # fmt: skip
# Each with the value that turns it off.
_UNSUPPORTED_FEATURES = {
    "UseGateResidual": 0, "FusedGemmA2A": 0, "ScaleBlockSizeA": 0, "ScaleZeroPointA": 0, "MXBlockFreeA": 1,
    "MXBlockFreeB": 1,
}  # fmt: skip
_ON_ONE_AXIS = ("SizeMultiple", "SizeEqual", "SizeGreaterThan", "SizeLessThan")
_EXPLAINED = {*_MULTIPLES, *_MINIMUMS, "GlobalSplitUCheckMinK", "ActivationEnumWhiteList", "BiasDataTypeWhiteList"}
_SCALAR_VALUES = {"1": 1, "-1": -1}  # of AlphaValue and BetaValue, which may also say Any

_MAX_WORKGROUPS = 1 << 24  # kernels divide workgroup ids in f32
_MAX_BUFFER_OFFSET = 1 << 32
_MAX_SYNCHRONIZER_WORDS = 409_600
_MAX_EXTENT = 1 << 62


class _LoadLimits(msgspec.Struct):
    a_columns: int = msgspec.field(name="DUorMT0")
    b_columns: int = msgspec.field(name="DUorMT1")
    a_shift: int = msgspec.field(name="ShiftPtrElemA")
    b_shift: int = msgspec.field(name="ShiftPtrElemB")


class _SizeLimits(NamedTuple):
    """Each has a value for every axis."""

    multiples: list[int]
    minimums: list[int]
    maximums: list[int]


def fit(solution: Solution, size: Size) -> Size:
    """The nearest size that the solution takes. It is smaller only where the solution has an upper limit."""
    m, n, batch, k = (
        min(-(-max(extent, minimum) // multiple), maximum // multiple) * multiple
        for extent, multiple, minimum, maximum in zip(size, *_bounds(solution), strict=True)
    )
    return Size(m, n, 1 if _takes_one_batch(solution) else batch, k)


def suited(solution: Solution, problem: GemmProblem) -> GemmProblem:
    """For a problem of our own making: with the factors and the C that the solution needs, or that test it best."""
    factors = {"AlphaValue": problem.alpha, "BetaValue": problem.beta}
    if solution.problem_type.is_complex and (problem.alpha, problem.beta) != (1, 0):
        factors = {"AlphaValue": problem.alpha * (1 - 0.5j), "BetaValue": problem.beta * (1 + 2j)}
    needs = {each.type: str(each.value) for each in solution.predicates if each.type in (*factors, "CEqualsD")}
    alpha, beta = (_SCALAR_VALUES.get(needs.get(name, ""), value) for name, value in factors.items())
    return replace(problem, alpha=alpha, beta=beta, in_place=problem.in_place or "CEqualsD" in needs)


def activations(solution: Solution) -> list[str]:
    """Those that the kernel can apply, in lower case."""
    kind = solution.problem_type
    if not kind.chooses_activation:
        return [kind.activation_type.lower()]
    for predicate in solution.predicates:
        if predicate.type == "ActivationEnumWhiteList":
            return [name.lower() for name in msgspec.convert(predicate.value, list[str])] or ["none"]
    return ["none", "relu"]


def rejection(solution: Solution, problem: GemmProblem, tensors: dict[str, GemmTensor]) -> str | None:
    """Why the solution does not take the problem, if it does not."""
    if 0 in problem.size[:_K]:
        return "the problem is empty"
    for name, extent, multiple, minimum, maximum in zip(_AXIS_NAMES, problem.size, *_bounds(solution), strict=True):
        if extent % multiple:
            return f"{name} must be a multiple of {multiple}"
        if extent < minimum:
            return f"{name} must be at least {minimum}"
        if extent > maximum:
            return f"{name} must be at most {maximum}"
    if problem.size.batch > 1 and _takes_one_batch(solution):
        return "the batch count must be 1"
    if problem.activation not in activations(solution):
        return f"the activation must be one of {', '.join(activations(solution))}"
    kind = solution.problem_type
    if problem.bias_type and not (kind.use_bias and problem.bias_type in (kind.bias_types or [problem.bias_type])):
        return f"it takes no bias of type {problem.bias_type}"
    if problem.scales - kind.scales:
        return f"it takes no {', '.join(sorted(problem.scales - kind.scales))}"
    if problem.beta and not kind.use_beta:
        return "beta must be 0"
    if (problem.alpha.imag or problem.beta.imag) and not kind.is_complex:
        return "alpha and beta must be real"
    for predicate in solution.predicates:
        if predicate.type not in _EXPLAINED and not _holds(predicate, solution, problem, tensors):
            return f"its predicate {predicate.type} does not hold"
    return None


def _takes_one_batch(solution: Solution) -> bool:
    """Bias gradients and amax are reduced over one batch only, and the client swizzles only one."""
    kind = solution.problem_type
    required = any(each.type == "BatchSizeEqual" and each.value == 1 for each in solution.predicates)
    return required or kind.gradient_source is not None or kind.output_amax_d or any(map(kind.swizzles, "AB"))


@lru_cache(maxsize=2)
def _bounds(solution: Solution) -> _SizeLimits:
    kind, maximums = solution.problem_type, [_MAX_EXTENT] * 4
    multiples, minimums = [1, 1, 1, K_FOR_METADATA_BYTE if kind.sparse else 1], [0, 0, 0, 0]
    for operand, free in (("A", _M), ("B", _N)):
        axis, bits = _K if kind.is_k_major(operand) else free, element_type(kind.stored_type(operand)).packed_bits
        multiples[axis] = math.lcm(multiples[axis], 8 // math.gcd(8, bits))  # a column is whole bytes
    for predicate in solution.predicates:
        if predicate.type in _MULTIPLES:
            axis = _MULTIPLES[predicate.type]
            multiples[axis] = math.lcm(multiples[axis], _integer(predicate) or 1)
        elif predicate.type in _MINIMUMS:
            axis = _MINIMUMS[predicate.type]
            minimums[axis] = max(minimums[axis], _integer(predicate))
        elif predicate.type == "GlobalSplitUCheckMinK" and solution.size_mapping.splits > 1:
            if kind.is_classic:
                least = _integer(predicate)
            else:
                least = msgspec.convert(predicate.value, tuple[int, int])[0] * solution.size_mapping.splits
            minimums[_K] = max(minimums[_K], least)
        elif predicate.type in _ON_ONE_AXIS and 0 <= (axis := predicate.index) <= _K:
            value = _integer(predicate)
            if predicate.type == "SizeMultiple":
                multiples[axis] = math.lcm(multiples[axis], value or 1)
            if predicate.type in ("SizeEqual", "SizeGreaterThan"):
                minimums[axis] = max(minimums[axis], value + (predicate.type != "SizeEqual"))
            if predicate.type in ("SizeEqual", "SizeLessThan"):
                maximums[axis] = min(maximums[axis], value - (predicate.type != "SizeEqual"))
    return _SizeLimits(multiples, minimums, maximums)


def _holds(predicate: Predicate, solution: Solution, problem: GemmProblem, tensors: dict[str, GemmTensor]) -> bool:
    is_off = predicate.type in _UNSUPPORTED_FEATURES and predicate.value == _UNSUPPORTED_FEATURES[predicate.type]
    if is_off or predicate.type in _SATISFIED:
        return True

    def within_offset_range(name: str, columns: int, shift: int = 0) -> bool:
        return (tensors[name].leading * columns + shift) * tensors[name].dtype.itemsize < _MAX_BUFFER_OFFSET

    size, mapping, c, d = problem.size, solution.size_mapping, tensors["C"], tensors["D"]
    match predicate.type:
        case "WorkgroupNumberCheck":
            return math.prod(tile_counts(solution, size)) * mapping.splits <= _MAX_WORKGROUPS
        case "SynchronizerSizeCheck":
            # Each tile takes a word for each store of each wave. Older libraries count otherwise, and are let pass.
            if mapping.splits == 1 or len(counts := msgspec.convert(predicate.value, list[int])) != 6:
                return True
            return math.prod([*tile_counts(solution, size), *counts[2:5]]) <= _MAX_SYNCHRONIZER_WORDS
        case "BufferLoadOffsetLimitCheck":
            limits = msgspec.convert(predicate.value, _LoadLimits)
            a_fits = within_offset_range("A", limits.a_columns, limits.a_shift)
            return a_fits and within_offset_range("B", limits.b_columns, limits.b_shift)
        case "BufferLoadOffsetLimitCheck_Beta":
            return not problem.beta or within_offset_range("C", _integer(predicate))
        case "BufferStoreOffsetLimitCheck":
            return within_offset_range("D", _integer(predicate))
        case "BatchSizeEqual":
            return size.batch == _integer(predicate)
        case name if name in _ON_ONE_AXIS:
            if not 0 <= predicate.index <= _K:
                return False
            extent, value = size[predicate.index], _integer(predicate)
            results = extent % (value or 1) == 0, extent == value, extent > value, extent < value
            return results[_ON_ONE_AXIS.index(name)]
        case "Or":
            options = msgspec.convert(predicate.value, list[Predicate])
            return any(all(_holds(part, solution, problem, tensors) for part in each.conjuncts()) for each in options)
        case "AlphaValue" | "BetaValue":
            factor = problem.alpha if predicate.type == "AlphaValue" else problem.beta
            return _SCALAR_VALUES.get(str(predicate.value), factor) == factor
        case "MaxProblemSizeGreaterThan":
            return max(size.m, size.n, size.k) > _integer(predicate)
        case "LDCEqualsLDD":
            return c.leading == d.leading
        case "CDStridesEqual":
            return (c.leading, c.batch_stride) == (d.leading, d.batch_stride)
        case "CEqualsD":
            return problem.in_place
        case "BetaZero":
            return problem.beta == 0
        case "BetaOne":
            return problem.beta == 1
        case "ClusterDimCheck":
            x, y, _ = tile_counts(solution, size)
            return x % mapping.cluster_dim[0] == y % mapping.cluster_dim[1] == 0
        case "StrideAEqual" | "StrideBEqual" | "StrideCEqual" | "StrideDEqual":
            tensor = tensors[predicate.type[len("Stride")]]
            return {0: 1, 1: tensor.leading, 2: tensor.batch_stride}.get(predicate.index) == _integer(predicate)
    raise UnsupportedError(f"the predicate {predicate.type} is not supported")


def tile_counts(solution: Solution, size: Size) -> tuple[int, int, int]:
    tile_m, tile_n, _ = solution.size_mapping.macro_tile
    return -(-size.m // tile_m), -(-size.n // tile_n), size.batch


def _integer(predicate: Predicate) -> int:
    return msgspec.convert(predicate.value, int)

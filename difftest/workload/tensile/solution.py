"""A solution as a library file describes it: a kernel, the problems that it solves, and how it is tuned."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import ml_dtypes
import msgspec
import numpy as np
from msgspec import Meta, field

from difftest.errors import BadInputError, UnsupportedError
from difftest.workload.dtypes import DTYPES, DType

_Extent = Annotated[int, Meta(ge=1, le=1 << 16)]
_Direction = Annotated[int, Meta(ge=0, le=3)]
_MAX_PREDICATES = 1000

PLAIN_SCALES, K_SWIZZLED_SCALES = 0, 2  # values of mxScaleFormat
BASIC, TWO_TILE, TWO_TILE_WHOLE_TILES_FIRST, DYNAMIC, HYBRID = range(1, 6)  # values of streamK
SCALES = ("scaleA", "scaleB", "scaleC", "scaleD", "scaleAlphaVec")  # in the order in which kernels take them


class ElementType(NamedTuple):
    dtype: DType
    abbreviation: str  # in kernel names
    code: int | None = None  # as biasType
    packed_bits: int = 0  # where elements are narrower than a byte

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"


_ELEMENT_TYPES = {
    "Float": ElementType(DTYPES["f32"], "S", 0),
    "Double": ElementType(DTYPES["f64"], "D", 1),
    "ComplexFloat": ElementType(np.dtype(np.complex64), "C"),
    "ComplexDouble": ElementType(np.dtype(np.complex128), "Z"),
    "Half": ElementType(DTYPES["f16"], "H", 4),
    "Int32": ElementType(DTYPES["i32"], "I", 6),
    "BFloat16": ElementType(DTYPES["bf16"], "B", 7),
    "Int8": ElementType(DTYPES["i8"], "I8", 8),
    "Int8x4": ElementType(DTYPES["i32"], "4xi8"),  # four terms of the sum, which count as one in K
    "Float8": ElementType(DTYPES["fp8"], "F8"),
    "BFloat8": ElementType(DTYPES["bf8"], "B8"),
    "Float8_fnuz": ElementType(DTYPES["fp8_fnuz"], "F8N"),
    "BFloat8_fnuz": ElementType(DTYPES["bf8_fnuz"], "B8N"),
    "Float6": ElementType(np.dtype(ml_dtypes.float6_e2m3fn), "F6", packed_bits=6),
    "BFloat6": ElementType(np.dtype(ml_dtypes.float6_e3m2fn), "B6", packed_bits=6),
    "Float4": ElementType(np.dtype(ml_dtypes.float4_e2m1fn), "F4", packed_bits=4),
    "E8": ElementType(DTYPES["e8m0"], "E8"),
    "E5M3": ElementType(DTYPES["f16"], "E5M3"),  # numpy lacks it, but it is a part of f16's bits
}


def element_type(name: str) -> ElementType:
    if name not in _ELEMENT_TYPES:
        raise UnsupportedError(f"the TensileLite type {name} is not supported")
    return _ELEMENT_TYPES[name]


def bias_type_with_code(code: int) -> str:
    for name, element in _ELEMENT_TYPES.items():
        if element.code == code:
            return name
    raise UnsupportedError(f"bias type {code} is not supported")


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class ProblemType(_Record, frozen=True, kw_only=True):
    operation_identifier: str
    a_type: str
    b_type: str
    c_type: str
    d_type: str
    compute_type: str = ""  # classic Tensile implies it
    high_precision_accumulate: bool = False
    e_type: str | None = None
    compute_input_type: str | None = None
    compute_input_type_a: str | None = None  # newer libraries have one for each operand
    compute_input_type_b: str | None = None
    f32_xdl_math_op: str = "Float"
    use_beta: bool = True
    use_bias: _Direction | bool = 0  # 1 along M, 2 along N, 3 chosen at launch; so is use_scale_alpha_vec
    bias_types: tuple[str, ...] = field(default=(), name="biasDataTypeWhiteList")
    bias_sources: tuple[int, ...] = field(default=(), name="biasSrcWhiteList")
    use_e: bool = False
    use_gradient: bool = False
    use_scale_ab: str | bool = field(default="", name="useScaleAB")  # Scalar or Vector
    use_scale_cd: bool = field(default=False, name="useScaleCD")
    use_scale_alpha_vec: _Direction | bool = 0
    output_amax_d: bool = False
    activation_type: str = "None"
    activation_arg_length: Annotated[int, Meta(ge=0, le=2)] = 0
    activation_compute_data_type: str | None = None
    activation_no_guard: bool = False
    strided_batched: bool = True
    grouped_gemm: bool = False
    support_device_user_arguments: bool = False
    use_initial_strides_ab: bool = field(default=False, name="useInitialStridesAB")
    use_initial_strides_cd: bool = field(default=False, name="useInitialStridesCD")
    sparse: Annotated[int, Meta(ge=0, le=2)] | bool = 0  # 1 for A, 2 for B
    metadata_layout: int = 0
    swizzle_tensor_a: bool = False
    swizzle_tensor_b: bool = False
    mx_block_a: int = 0
    mx_block_b: int = 0
    mx_type_a: str = "E8"
    mx_type_b: str = "E8"
    mx_scale_format: int | None = None
    stochastic_rounding: bool = False
    use_gate_residual: bool = False
    fused_all_to_all: bool = field(default=False, name="fusedGemmA2A")
    # releases.py derives these.
    is_classic: bool = False
    fp16_alt_impl: bool = False  # f16 is multiplied as bf16
    fp16_alt_impl_round: bool = False

    @property
    def is_recent(self) -> bool:
        """A library does not state its release. Those up to hipBLASLt 7.2 have one compute input type."""
        return self.compute_input_type_a is not None

    @property
    def transposes_a(self) -> bool:
        return "_Alik" in self.operation_identifier

    @property
    def transposes_b(self) -> bool:
        return "_Bjlk" in self.operation_identifier

    def conjugates(self, operand: str) -> bool:
        return any(part[:1] == operand and part[-1] == "C" for part in self.operation_identifier.split("_"))

    @property
    def is_complex(self) -> bool:
        return self.compute_type.startswith("Complex")

    @property
    def sparse_operand(self) -> str | None:
        return (None, "A", "B")[self.sparse]

    def stored_type(self, operand: str) -> str:
        return self.a_type if operand == "A" else self.b_type

    def is_k_major(self, operand: str) -> bool:
        """Whether K is the index of A or B that has stride 1."""
        return self.transposes_a if operand == "A" else not self.transposes_b

    def mx_block(self, operand: str) -> int:
        """Elements along K that share a scale; 0 where there are no block scales."""
        return self.mx_block_a if operand == "A" else self.mx_block_b

    def mx_type(self, operand: str) -> str:
        return self.mx_type_a if operand == "A" else self.mx_type_b

    def swizzles(self, tensor: str) -> bool:
        return {"A": self.swizzle_tensor_a, "B": self.swizzle_tensor_b}.get(tensor, False)

    @property
    def stores_elements_in_order(self) -> bool:
        """Whether A and B are plain matrices of whole bytes, with no block scales."""
        is_packed = any(element_type(self.stored_type(operand)).packed_bits for operand in "AB")
        return not is_packed and not any(self.swizzles(operand) or self.mx_block(operand) for operand in "AB")

    @property
    def chooses_activation(self) -> bool:
        """Whether an argument says which activation to apply."""
        return self.activation_type.lower() in ("all", "hipblaslt_all")

    @property
    def gradient_source(self) -> str | None:
        """The tensor whose sum the kernel writes as a bias gradient."""
        if not (self.use_gradient and self.use_bias):
            return None
        if self.bias_sources not in ((0,), (1,), (3,)):
            raise UnsupportedError(f"a bias gradient from tensors {list(self.bias_sources)} is not supported")
        return "ABCD"[self.bias_sources[0]]

    @property
    def scales(self) -> frozenset[str]:
        names = ["scaleA", "scaleB"] if self.use_scale_ab else []
        names += ["scaleC", "scaleD"] if self.use_scale_cd else []
        names += ["scaleAlphaVec"] if self.use_scale_alpha_vec else []
        return frozenset(names)


class SizeMapping(_Record, frozen=True, kw_only=True):
    work_group: tuple[_Extent, _Extent, _Extent]
    macro_tile: tuple[_Extent, _Extent, int]
    depth_u: _Extent
    global_split_u: Annotated[int, Meta(ge=-1, lt=1 << 12)] = 1
    global_split_u_coalesced: bool = False
    global_split_u_work_group_mapping_round_robin: bool = False
    global_split_u_pgr: int = field(default=16, name="globalSplitUPGR")
    global_accumulation: int = 0
    work_group_mapping: int = 1
    work_group_mapping_xcc: int = field(default=1, name="workGroupMappingXCC")
    work_group_mapping_xcc_group: int = field(default=0, name="workGroupMappingXCCGroup")
    stagger_u: int = 0
    stagger_u_mapping: int = 0
    stagger_stride_shift: Annotated[int, Meta(ge=0)] = 0
    adaptive_accumulation: int = field(default=0, name="adaptiveGemmGSUA")
    stream_k: int = 0
    stream_k_atomic: int = 0
    whole_tiles_only: int = field(default=0, name="streamKForceDPOnly")
    tile_processing_strategy: str = "None"  # these two replace stream_k and whole_tiles_only
    work_assignment: str = "StaticGrid"
    pack_batch_dims: int = 0
    pack_summation_dims: int = 0
    persistent_kernel: int = 0  # workgroups for each compute unit; -1 lets the host choose
    persistent_kernel_along_batch: bool = False
    source_kernel: bool = False
    preload_kernargs: int | None = None  # releases that lack it lay the arguments out in another way
    activation_fused: bool = True
    cluster_dim: Annotated[tuple[_Extent, ...], Meta(min_length=2, max_length=3)] = (1, 1)

    @property
    def cluster(self) -> tuple[int, int, int]:
        return self.cluster_dim[0], self.cluster_dim[1], 1

    @property
    def splits(self) -> int:
        """Workgroups that share the sum of one tile. Where the host would choose, we take 1."""
        return 1 if self.stream_k else max(self.global_split_u, 1)


class InternalArguments(_Record, frozen=True, kw_only=True):
    version: int = 0
    wgm: bool = True
    stagger_u: bool = True
    use_universal_args: bool = True
    use_sfc: bool = field(default=False, name="useSFC")
    persistent_loop_args_version: int = 0


class CustomKernel(_Record, frozen=True, kw_only=True):
    name: str = ""
    generated: bool = False
    workspace_type: str = "None"
    # For a generated kernel these only repeat the size mapping, so they are read when they are needed.
    args: Any = None
    macrotile: Any = None
    threads: Any = None
    grid: Any = None


class Predicate(_Record, frozen=True, kw_only=True):
    type: str = "TruePred"
    index: int = 0
    value: Any = None

    def conjuncts(self) -> Iterator["Predicate"]:
        """The conditions that must all hold."""
        pending = [self]
        for _ in range(_MAX_PREDICATES):
            if not pending:
                return
            predicate = pending.pop()
            if predicate.type == "And":
                pending += reversed(msgspec.convert(predicate.value, list[Predicate]))
            elif predicate.type == "AMDGPU":
                pending.append(msgspec.convert(predicate.value, Predicate))
            else:
                yield predicate
        raise BadInputError(f"a solution has more than {_MAX_PREDICATES} predicates")


class SolutionList(_Record, frozen=True, kw_only=True, eq=False, dict=True):
    """The part of a solution that is enough to select it. Caches know one by its identity."""

    index: int
    name: str = ""
    kernel_name: str = ""
    hardware_predicate: Predicate = Predicate()

    @property
    def symbol(self) -> str:
        return self.kernel_name or self.name

    def hardware(self, key: str) -> Any:
        """The `Processor` or `CUCount` that it is meant for, if it says."""
        return self._hardware.get(key)

    @cached_property
    def _hardware(self) -> dict[str, Any]:
        return {each.type: each.value for each in reversed([*self.hardware_predicate.conjuncts()])}


class Solution(SolutionList, frozen=True, kw_only=True):
    problem_type: ProblemType
    size_mapping: SizeMapping
    internal_args_support: InternalArguments = InternalArguments()
    custom_kernel: CustomKernel | None = None
    debug_kernel: bool = False
    problem_predicate: Predicate = Predicate()
    task_predicate: Predicate = Predicate()

    @property
    def is_hand_written(self) -> bool:
        if self.problem_type.is_classic:
            return not self.symbol.startswith("Cijk_")
        return self.custom_kernel is not None and bool(self.custom_kernel.name) and not self.custom_kernel.generated

    @cached_property
    def predicates(self) -> list[Predicate]:
        return [*self.problem_predicate.conjuncts(), *self.task_predicate.conjuncts()]

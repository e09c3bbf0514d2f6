"""The compiled kernels that run around a GEMM: beta-only before it, PostGSU and the bias reduction after it."""

import math

from difftest.codeobject.kernel import Kernel
from difftest.errors import UnsupportedError
from difftest.workload.arguments import argument_size
from difftest.workload.model import ArgumentValue, Dispatch, Structure
from difftest.workload.tensile.call import MULTIPLE_BUFFERS, Call, Field, word
from difftest.workload.tensile.solution import SCALES, element_type

WORKGROUP_SIZE = 256
_MOST_OUTPUTS_FOR_SCALAR_LOADS = 2048


def check_layout(kernel: Kernel, args: list[ArgumentValue]) -> None:
    """Compiled kernels do not name their arguments, so the sizes are all that there is to check."""
    if [slot.size for slot in kernel.explicit_arguments] != list(map(argument_size, args)):
        raise UnsupportedError(f"the arguments of {kernel.name} are laid out in a way that is not supported")


def helper_dispatch(kernel: Kernel, workgroups: int, args: list[ArgumentValue], size: int = WORKGROUP_SIZE) -> Dispatch:
    check_layout(kernel, args)
    return Dispatch(kernel, (workgroups, 1, 1), (size, 1, 1), args)


def beta_only(call: Call, to_workspace: bool) -> Dispatch:
    """Writes beta * C, for the GEMM to add to atomically."""
    args: list[ArgumentValue] = [call.workspace() if to_workspace else call.pointer("D"), call.pointer("C")]
    args += [*beta_only_sizes(call, "workspace" if to_workspace else "D"), call.scalar(call.problem.beta)]
    name = f"Cijk_{_letter(call.kind.d_type)}{'_GA' if to_workspace else ''}"
    return helper_dispatch(call.library.helper(call.solution, name), -(-_outputs(call) // WORKGROUP_SIZE), args)


def beta_only_sizes(call: Call, output: str) -> list[bytes]:
    """The strides of its output and of C, and then their extents."""
    m, n, batch, _ = call.problem.size
    strides = [
        word(0) if extent == 1 else stride
        for name in (output, "C")
        for stride, extent in zip(call.strides(name), (n, batch), strict=True)
    ]
    return [*strides, word(m), word(n), word(batch)]


def post_gsu(call: Call) -> Dispatch:
    """Adds up the splits and applies the epilogue."""
    width = post_gsu_width([call])
    kernel, workgroups, fields = post_gsu_kernel(call, width), post_gsu_workgroups(call, width), post_gsu_fields(call)
    size = sum(map(argument_size, fields))
    taken = max((slot.offset + slot.size for slot in kernel.explicit_arguments), default=0)
    if taken not in _later_post_gsu_sizes(size):
        return helper_dispatch(kernel, workgroups, [Structure(fields)])
    args = [Structure([*fields, bytes(taken - size)], whole_segment=True)]
    return Dispatch(kernel, (workgroups, 1, 1), (WORKGROUP_SIZE, 1, 1), args)


def _later_post_gsu_sizes(size: int) -> tuple[int, int]:
    """Releases after 7.2 add a batch mode and a padding, and then two aligned offsets. Strided batches have zeros."""
    return size + 8, size + 8 + -size % 8 + 16


def post_gsu_width(calls: list[Call]) -> int:
    """Elements for each work-item."""
    if sum(map(_outputs, calls)) <= _MOST_OUTPUTS_FOR_SCALAR_LOADS:
        return 1
    return math.gcd(2 if calls[0].kind.a_type == "Double" else 4, *(call.problem.size.m for call in calls))


def post_gsu_workgroups(call: Call, width: int) -> int:
    return -(-_outputs(call) // (WORKGROUP_SIZE * width))


def post_gsu_kernel(call: Call, width: int) -> Kernel:
    kind, source = call.kind, call.kind.gradient_source
    partial_sums = {"Int8": "I", "Int32": "I", "Double": "D"}.get(kind.a_type, "S")
    parts = ["Cijk", partial_sums + _letter(kind.d_type)] + ["GG"] * kind.grouped_gemm
    if source:
        parts += [f"DBias{_letter(kind.compute_type if source == 'D' else call.bias_type)}", f"BiasSrc{source}"]
    elif kind.use_bias:
        parts.append(f"Bias{_letter(call.bias_type)}")
    direction = max(0 if source else kind.use_bias, kind.use_scale_alpha_vec)
    parts += {2: ["FDN"], 3: ["FDMN"]}.get(direction, [])
    if kind.use_e:
        parts.append(("Grad" if kind.use_gradient else "Aux") + _letter(call.tensors["E"].type_name))
    if kind.activation_type != "None":
        if not kind.chooses_activation:
            raise UnsupportedError("splitting K is not supported for a kernel with one fixed activation")
        family = "A" if kind.activation_type == "All" else "HA"
        parts.append(family + _letter(kind.compute_type) + "ng" * kind.activation_no_guard)
    if kind.use_scale_ab:
        parts.append("ScaleABVec" if kind.use_scale_ab == "Vector" else "ScaleAB")
    parts += ["ScaleCD"] * kind.use_scale_cd + ["ScaleAlphaVec"] * bool(kind.use_scale_alpha_vec)
    unrolled = min(1 << (_buffers(call) - 1).bit_length(), call.solution.size_mapping.global_split_u_pgr)
    name = "_".join([*parts, f"PostGSU{unrolled}", f"VW{width}"])
    return call.library.helper(call.solution, name)


def post_gsu_fields(call: Call) -> list[Field]:
    kind, problem = call.kind, call.problem
    has_bias = bool(kind.use_bias) and kind.gradient_source != "D"
    fields = [call.pointer("E")] * kind.use_e + [call.pointer("D"), call.workspace(), call.pointer("C")]
    fields += [call.pointer("bias")] * has_bias
    fields += [call.pointer(name) for name in SCALES if name in kind.scales]
    # With one shared buffer, the earlier kernels have applied alpha and beta.
    fields += map(call.scalar, (problem.alpha, problem.beta) if call.accumulation == MULTIPLE_BUFFERS else (1, 0))
    fields += call.activation_arguments() + ([call.activation_code()] if kind.chooses_activation else [])
    for name in ["E"] * kind.use_e + ["D", "workspace", "C"]:
        fields += call.strides(name)
    fields += [call.bias_stride()] * has_bias
    fields += map(word, (*problem.size[:3], _buffers(call)))
    if (has_bias and kind.use_bias == 3) or kind.use_scale_alpha_vec == 3:
        fields.append(word(problem.along_n))
    return fields


def bias_reduction(call: Call) -> Dispatch:
    """Sums the copy of D that the GEMM left in the workspace."""
    m, n, _, _ = call.problem.size
    threads, width = (1024, 4) if n >= 8192 else (WORKGROUP_SIZE, 1)
    columns = min(1 << n.bit_length() - 1, 32)
    rows = threads // columns
    name = f"Dijk_{_letter(call.bias_type)}{_letter(call.kind.compute_type)}_MT{rows}x{columns}_VW{width}_Reduction"
    args: list[ArgumentValue] = [call.workspace(), call.pointer("bias"), word(m), word(n), word(m)]
    return helper_dispatch(call.library.helper(call.solution, name), -(-m // (rows * width)), args, threads)


def _buffers(call: Call) -> int:
    return call.solution.size_mapping.splits if call.accumulation == MULTIPLE_BUFFERS else 1


def _outputs(call: Call) -> int:
    return math.prod(call.problem.size[:3])


def _letter(type_name: str) -> str:
    return element_type(type_name).abbreviation

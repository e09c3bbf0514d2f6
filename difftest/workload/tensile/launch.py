"""Turns a solution and a problem into a workload: the launches that TensileLite's host code would make."""

import re
from dataclasses import replace

from difftest.errors import UnsupportedError
from difftest.workload.model import Buffer, Dispatch, Workload
from difftest.workload.tensile import grouped, helpers
from difftest.workload.tensile.call import IN_D, MULTIPLE_BUFFERS, SINGLE_BUFFER, SINGLE_KERNEL, Call
from difftest.workload.tensile.gemm import gemm_dispatch
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.predicates import fit
from difftest.workload.tensile.problem import Problem, Size
from difftest.workload.tensile.solution import Solution

_GEMM = re.compile(r"Contraction_l_A(ilk|lik)_B(ljk|jlk)_Cijk_Dijk")


def check_supported(solution: Solution) -> None:
    kind, mapping = solution.problem_type, solution.size_mapping
    refusals = {
        f"the operation {kind.operation_identifier}": not _GEMM.fullmatch(kind.operation_identifier),
        f"the compute type {kind.compute_type}": kind.compute_type not in ("Float", "Double", "Int32"),
        f"an activation computed in {kind.activation_compute_data_type}": kind.activation_type != "None"
        and kind.activation_compute_data_type not in (None, kind.compute_type),
        "an activation in a kernel of its own": kind.activation_type != "None" and not mapping.activation_fused,
        "structured sparsity": kind.sparse,
        "MX block scaling": kind.mx_block_a or kind.mx_block_b,
        "a swizzled tensor": kind.swizzle_tensor_a or kind.swizzle_tensor_b,
        "stochastic rounding": kind.stochastic_rounding,
        "a batch given as an array of pointers": not kind.strided_batched,
        "a stride on the first index": kind.use_initial_strides_ab or kind.use_initial_strides_cd,
        "packBatchDims": mapping.pack_batch_dims,
        "splitting K with adaptiveGemmGSUA": mapping.adaptive_accumulation and mapping.splits > 1,
        "atomic Stream-K": mapping.stream_k and mapping.stream_k_atomic,
        "grouped GEMM with Stream-K or gradients": kind.grouped_gemm and (mapping.stream_k or kind.use_gradient),
    }
    for feature, present in refusals.items():
        if present:
            raise UnsupportedError(f"{feature} is not supported")


def solve(library: Library, solution: Solution, problem: Problem, name: str) -> Workload:
    if solution.problem_type.grouped_gemm:
        return _solve_group(library, solution, problem, name)
    call = Call(library, solution, problem)
    dispatches = _dispatches(call)
    return Workload(name, call.buffers(), dispatches)


def _dispatches(call: Call) -> list[Dispatch]:
    gemm = gemm_dispatch(call)
    if call.accumulation in (None, SINGLE_KERNEL):
        dispatches = [gemm]
    elif call.accumulation == MULTIPLE_BUFFERS:
        dispatches = [gemm, helpers.post_gsu(call)]
    elif call.accumulation == SINGLE_BUFFER:
        dispatches = [helpers.beta_only(call, to_workspace=True), gemm, helpers.post_gsu(call)]
    elif call.accumulation == IN_D and not (
        call.kind.use_bias or call.kind.scales or call.kind.activation_type != "None"
    ):
        dispatches = [helpers.beta_only(call, to_workspace=False), gemm]
    else:
        raise UnsupportedError(f"globalAccumulation {call.accumulation} is not supported with this epilogue")
    if call.kind.gradient_source == "D":
        dispatches.append(helpers.bias_reduction(call))
    return dispatches


def _solve_group(library: Library, solution: Solution, problem: Problem, name: str) -> Workload:
    """The problem is grouped with a smaller one, once for each way of passing a group's arguments."""
    m, n, batch, k = problem.size
    companion = replace(
        problem, size=fit(solution, Size(m // 2 + 1, n // 3 + 1, batch, k // 2)), strides=(), contents=()
    )
    members = [problem, companion, companion, problem]
    calls = [
        Call(library, solution, replace(member, seed=problem.seed + place % 2), str(place))
        for place, member in enumerate(members)
    ]
    buffers: dict[str, Buffer] = {}
    dispatches = grouped.group_dispatches(calls[:2], buffers)
    if grouped.takes_user_arguments(calls[0]):
        dispatches.append(grouped.user_argument_dispatch(calls[2:], buffers))
    else:
        del calls[2:]
    for call in calls:
        buffers |= call.buffers()
    return Workload(name, buffers, dispatches)

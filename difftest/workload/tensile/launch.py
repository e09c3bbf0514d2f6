"""Turns a solution and a problem into a workload: the launches that TensileLite's host code would make."""

from dataclasses import replace

from difftest.errors import UnsupportedError
from difftest.workload.model import Buffer, Dispatch, Workload
from difftest.workload.tensile import grouped, helpers
from difftest.workload.tensile.call import IN_D, MULTIPLE_BUFFERS, SINGLE_BUFFER, SINGLE_KERNEL, Call
from difftest.workload.tensile.classic import classic_dispatches
from difftest.workload.tensile.custom import custom_dispatch
from difftest.workload.tensile.gemm import gemm_dispatch
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.predicates import fit
from difftest.workload.tensile.problem import GemmProblem, Size
from difftest.workload.tensile.solution import Solution


def solve(library: Library, solution: Solution, problems: list[GemmProblem], name: str) -> Workload:
    if solution.problem_type.grouped_gemm:
        return _solve_group(library, solution, problems, name)
    call = Call(library, solution, problems[0])
    dispatches = dispatches_of(call)
    return Workload(name, call.buffers(), dispatches)


def dispatches_of(call: Call) -> list[Dispatch]:
    if call.kind.is_classic:
        return classic_dispatches(call)
    custom = call.solution.custom_kernel
    gemm = custom_dispatch(call, custom) if custom and call.solution.is_hand_written else gemm_dispatch(call)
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


def _solve_group(library: Library, solution: Solution, problems: list[GemmProblem], name: str) -> Workload:
    """Once for each way of passing a group's arguments, the second time in reverse."""
    members = problems if len(problems) > 1 else [*problems, _companion(solution, problems[0])]
    calls = [Call(library, solution, member, str(place)) for place, member in enumerate(members)]
    buffers: dict[str, Buffer] = {}
    dispatches = grouped.group_dispatches(calls, buffers)
    if grouped.takes_user_arguments(calls[0]):
        again = [Call(library, solution, member, str(place)) for place, member in enumerate(members[::-1], len(calls))]
        dispatches.append(grouped.user_argument_dispatch(again, buffers))
        calls += again
    for call in calls:
        buffers |= call.buffers()
    return Workload(name, buffers, dispatches)


def _companion(solution: Solution, problem: GemmProblem) -> GemmProblem:
    """A smaller problem, to make a group with one that came alone."""
    m, n, batch, k = problem.size
    size = fit(solution, Size(m // 2 + 1, n // 3 + 1, batch, k // 2))
    return replace(problem, size=size, strides=(), contents=(), seed=problem.seed + 1)

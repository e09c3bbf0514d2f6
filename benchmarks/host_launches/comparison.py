"""Our launches for a solution, beside those that the library logged."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from benchmarks.host_launches.requests import EPILOGUES
from difftest.workload.arguments import linked_bytes, pack_arguments
from difftest.workload.model import Buffer, Dispatch
from difftest.workload.tensile.call import Call
from difftest.workload.tensile.case import GemmCase
from difftest.workload.tensile.defaults import Recipe
from difftest.workload.tensile.grouped import group_dispatches
from difftest.workload.tensile.launch import dispatches_of
from difftest.workload.tensile.predicates import activations, fit, rejection
from difftest.workload.tensile.problem import Size, Strides
from difftest.workload.tensile.solution import ProblemType
from difftest.workload.tensile.sources.launch_log import Arguments, LoggedLaunch

# Only the library knows where these lie. Two made-up addresses show which bytes hold one.
_STAND_INS = 0x0101_0101_0000_0000, 0x0202_0202_FFFF_FFFF


def calls_for(case: GemmCase, compute_units: int) -> list[Call]:
    """A problem that the library's interface can state. Its size and epilogue vary with the solution's index."""
    solution, index = case.solution, case.index
    kind, mapping = solution.problem_type, solution.size_mapping
    offered = [name for name in activations(solution) if name in EPILOGUES]
    offered = [name for name in offered if not kind.use_e or name in ("relu", "gelu", "clamp", "dgelu")]
    activation = offered[index % len(offered)] if offered else "none"
    calls = []
    for place in range(2 if kind.grouped_gemm else 1):
        m, n = (tile + 1 + (index + place) % 7 * tile // 5 for tile in mapping.macro_tile[:2])
        size = fit(solution, Size(m, n, 1 + index % 2, mapping.depth_u * (mapping.splits + index % 5) + index % 3))
        (problem,) = Recipe(size, "linear" if activation == "none" else activation, 4).problems_for(solution, 0)
        # The interface takes a vector in place of alpha, and one bias for all batches, in D's type or the sum's.
        has_vector = "scaleAlphaVec" in problem.scales and index % 4 < 2
        problem = replace(
            problem,
            alpha=1 if has_vector else problem.alpha,
            scales=problem.scales if has_vector else problem.scales - {"scaleAlphaVec"},
            bias_type=problem.bias_type if problem.bias_type in (None, kind.d_type) else _other_bias_type(kind),
            strides=(Strides("bias", None, 0),),
        )
        suffix = str(place) * kind.grouped_gemm
        calls.append(Call(case.files.open(), solution, problem, suffix, compute_units=compute_units))
    return [] if any(rejection(solution, call.problem, call.tensors) for call in calls) else calls


def _other_bias_type(kind: ProblemType) -> str:
    return kind.compute_type if kind.compute_type in kind.bias_types else kind.d_type


@dataclass(frozen=True)
class _Block:
    """Argument bytes, with None where an address is not known."""

    title: str
    data: list[int | None]

    def differences(self, logged: Arguments) -> Iterator[str]:
        ends = itertools.accumulate(len(value) for _, value in logged)
        for (name, value), end in zip(logged, ends, strict=True):
            ours = self.data[end - len(value) : end]
            if None in ours and not any(value):
                yield f"{self.title}: {name} is null, and ours is not"
            # A library may pass zeros that the kernel does not declare.
            elif any(own not in (byte, None) for own, byte in itertools.zip_longest(ours, value, fillvalue=0)):
                shown = bytes(byte or 0 for byte in ours).hex()
                yield f"{self.title}: {name} is {value.hex()}, and ours is {shown or 'missing'}"
        if any(byte != 0 for byte in self.data[sum(len(value) for _, value in logged) :]):
            yield f"{self.title}: ours has more arguments"


def differences(calls: list[Call], logged: list[LoggedLaunch], addresses: Mapping[str, int]) -> Iterator[str]:
    tables: dict[str, Buffer] = {}
    dispatches = group_dispatches(calls, tables) if calls[0].kind.grouped_gemm else dispatches_of(calls[0])
    names, logged_names = [each.kernel.name for each in dispatches], [each.kernel for each in logged]
    if names != logged_names:
        yield f"the kernels are {[name[:50] for name in logged_names]}, and ours are {[name[:50] for name in names]}"
        return
    own = [f"{name}{call.suffix}" for call in calls for name in ("workspace", "synchronizer")] + [*tables]
    if calls[0].problem.in_place:
        addresses = {**addresses, "C": addresses["D"]}
    layouts = [dict.fromkeys(own, stand_in) | dict(addresses) for stand_in in _STAND_INS]
    for dispatch, launch in zip(dispatches, logged, strict=True):
        title = dispatch.kernel.name[:40]
        if (dispatch.workgroups, dispatch.workgroup_size) != (launch.workgroups, launch.workgroup_size):
            yield f"{title}: the grid is {launch.workgroups} of {launch.workgroup_size}, and ours {dispatch.workgroups}"
        yield from _block(title, [_explicit(dispatch, each) for each in layouts]).differences(launch.arguments)
    if tables:
        rows = [b"".join(_linked(table, each) for table in tables.values()) for each in layouts]
        yield from _block("the group's table", rows).differences(max((each.table for each in logged), key=len))


def _block(title: str, versions: list[bytes]) -> _Block:
    return _Block(title, [first if first == second else None for first, second in zip(*versions, strict=True)])


def _explicit(dispatch: Dispatch, addresses: Mapping[str, int]) -> bytes:
    hidden = [slot.offset for slot in dispatch.kernel.arguments if slot.is_hidden]
    return pack_arguments(dispatch, addresses)[: min(hidden, default=None)]


def _linked(table: Buffer, addresses: Mapping[str, int]) -> bytes:
    return linked_bytes(table.copy(), addresses).tobytes()

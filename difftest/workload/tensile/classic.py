"""The launches of classic Tensile, the generator that TensileLite came from. rocBLAS ships its kernels."""

import math

from difftest.workload.model import ArgumentValue, Dim3, Dispatch, Structure
from difftest.workload.tensile import helpers
from difftest.workload.tensile.call import MULTIPLE_BUFFERS, SINGLE_BUFFER, Call, Field, Labelled, named_arguments, word
from difftest.workload.tensile.gemm import workgroup_size
from difftest.workload.tensile.solution import Solution, element_type
from difftest.workload.tensile.streamk import magic_pair

_NO_OFFSET = Labelled.of("offseta", bytes(8))  # from each address in an array of pointers
_UNROLLED_SPLITS = 16
_LEAST_SPLITS_FOR_A_WORK_ITEM = 32
# Without a device to ask, so few that each takes several tiles of a small problem.
_PERSISTENT_WORKGROUPS = 3


def classic_dispatches(call: Call) -> list[Dispatch]:
    mapping = call.solution.size_mapping
    adds_atomically = mapping.splits > 1 and mapping.global_accumulation != MULTIPLE_BUFFERS
    before = [_beta_only(call)] if adds_atomically else []
    return [*before, _gemm(call), *([_post_gsu(call)] if mapping.global_accumulation else [])]


def unfilled_bytes(solution: Solution) -> int:
    """How much more a GEMM kernel declares than the host passes.

    A compiled kernel always declares the stagger. A hand-written one declares C's size, which it no longer takes.
    """
    if not solution.problem_type.is_classic:
        return 0
    return (
        8
        if solution.is_hand_written
        else 4 * (solution.size_mapping.source_kernel and not solution.size_mapping.stagger_u)
    )


def _gemm(call: Call) -> Dispatch:
    kernel, grid = call.library.kernel(call.solution), _grid(call)
    values = _values(call)
    if call.solution.size_mapping.source_kernel:  # compiled from HIP, so its arguments have no names
        args: list[ArgumentValue] = [field for fields in values.values() for field in fields]
        args += [bytes(unfilled)] if (unfilled := unfilled_bytes(call.solution)) else []
        helpers.check_layout(kernel, args)
    elif call.solution.is_hand_written:  # its metadata has not kept up with its code
        args = [Structure(_in_order(call, values, _assembly_values(call, grid)), whole_segment=True)]
    else:
        values |= _assembly_values(call, grid)
        known = {name: fields[0] if len(fields) == 1 else Structure(fields) for name, fields in values.items()}
        args = named_arguments(kernel.explicit_arguments, known)
    return Dispatch(kernel, grid, workgroup_size(call.solution), args)


def _grid(call: Call) -> Dim3:
    mapping, (x, y, z) = call.solution.size_mapping, call.tiles
    y *= mapping.splits
    if not mapping.persistent_kernel:
        return x, y, z
    if call.compute_units is None:
        return min(x * y, _PERSISTENT_WORKGROUPS), 1, z
    each = mapping.persistent_kernel if mapping.persistent_kernel > 0 else 5 * (x * y // call.compute_units) // 8
    return min(x * y, call.compute_units * max(each, 1)), 1, z


def _values(call: Call) -> dict[str, list[Field]]:
    """In the order in which a compiled kernel takes them."""
    kind, mapping = call.kind, call.solution.size_mapping
    buffers = {name: "workspace" if mapping.global_accumulation and name in "DC" else name for name in "DCAB"}
    values = {f"Address{name}": [_address(call, buffer)] for name, buffer in buffers.items()}
    values |= {f"Offset{name}": [_NO_OFFSET] for name in buffers if not kind.strided_batched}
    alpha, beta = call.factors(fills_dword=not mapping.source_kernel)
    values |= {"Alpha": [alpha], "Beta": [beta]} if kind.use_beta else {"Alpha": [alpha]}
    for name, buffer in buffers.items():
        has_first = kind.use_initial_strides_ab if name in "AB" else kind.use_initial_strides_cd
        values[f"Strides{name}"] = [*[word(1)] * has_first, *call.strides(buffer)]
    values |= {"SizesFree": [*call.sizes()[:3]], "SizesSum": [call.sizes()[3]]}
    values |= {"OrigStaggerUIter": [word(_stagger_mask(call))]} if mapping.stagger_u else {}
    values |= {f"NumWorkGroups{axis}": [word(call.tiles[axis])] for axis in (0, 1)}
    return values | ({"RNDSeed": [call.rounding_seed()]} if kind.stochastic_rounding else {})


def _assembly_values(call: Call, grid: Dim3) -> dict[str, list[Field]]:
    block, (x, y, _) = call.solution.size_mapping.work_group_mapping or 1, call.tiles
    blocks, rest = divmod(y if block > 0 else x, abs(block))
    rest = (rest or block) % 2**32  # the host keeps the sign of a negative mapping here
    multiplier, shift = magic_pair(x)
    words = {
        "MagicNumberProblemNumGroupTiles0": multiplier,
        "MagicShiftProblemNumGroupTiles0": shift,
        "GridNumWorkGroups0": grid[0],
        "NumFullBlocks": blocks,
        "WgmRemainder1": rest,
        "MagicNumberWgmRemainder1": 2**31 // rest + 1,
    }
    values: dict[str, list[Field]] = {name: [word(value)] for name, value in words.items()}
    for name in "AB":
        tensor = call.tensors[name]
        span = tensor.rows + tensor.leading * (tensor.columns - 1)
        values[f"Tensor2dSize{name}"] = [(span % 2**64).to_bytes(8, "little")]
    return values


def _in_order(call: Call, values: dict[str, list[Field]], for_assembly: dict[str, list[Field]]) -> list[Field]:
    has_blocks = abs(call.solution.size_mapping.work_group_mapping) > 1
    names = ["Tensor2dSizeA", "Tensor2dSizeB", *values]
    names += ["NumFullBlocks", "WgmRemainder1", "MagicNumberWgmRemainder1"] * has_blocks
    return [field for name in names for field in (values | for_assembly)[name]] + [word(0)]


def _stagger_mask(call: Call) -> int:
    """The stagger is halved until the main loop is long enough for it."""
    mapping = call.solution.size_mapping
    iterations, stagger = call.problem.size.k // mapping.depth_u // mapping.splits, mapping.stagger_u
    while stagger > 1 and iterations >> mapping.stagger_stride_shift < stagger:
        stagger //= 2
    return stagger - 1


def _beta_only(call: Call) -> Dispatch:
    output = "workspace" if call.solution.size_mapping.global_accumulation else "D"
    args: list[ArgumentValue] = [_address(call, output), call.matrix("C"), *_offsets(call)]
    args += [*helpers.beta_only_sizes(call, output), call.scalar(call.problem.beta, fills_dword=False)]
    kernel = call.library.helper(call.solution, _helper_name(call) + "_GA" * (output == "workspace"))
    return helpers.helper_dispatch(kernel, -(-math.prod(call.problem.size[:3]) // helpers.WORKGROUP_SIZE), args)


def _post_gsu(call: Call) -> Dispatch:
    mapping, problem = call.solution.size_mapping, call.problem
    is_summed = mapping.global_accumulation == SINGLE_BUFFER
    buffers, factors = (1, (1, 0)) if is_summed else (mapping.splits, (problem.alpha, problem.beta))
    args: list[ArgumentValue] = [call.matrix("D"), call.workspace(), call.matrix("C"), *_offsets(call)]
    args += [call.scalar(value, fills_dword=False) for value in factors]
    args += [stride for name in ("D", "workspace", "C") for stride in call.strides(name)]
    args += [*map(word, (*problem.size[:3], buffers)), *[call.rounding_seed()] * call.kind.stochastic_rounding]

    name, outputs, width, sharers = _helper_name(call) + "_PostGSU", math.prod(problem.size[:3]), 1, 1
    if call.kind.compute_type in ("Float", "Double"):
        work_items = call.assumed_compute_units * helpers.WORKGROUP_SIZE
        width = 2 if outputs > 2 * work_items and problem.size.m % 2 == 0 else 1
        sharers = _sharers(call, buffers, outputs, work_items * width)
        unrolled = _UNROLLED_SPLITS * sharers
        name += "" if is_summed else f"{(buffers - 1) % unrolled + 1}" + f"_mod{unrolled}" * (buffers > unrolled)
    name += f"_VW{width}" * (width > 1) + f"_R{sharers}" * (sharers > 1)
    workgroups = -(-outputs * sharers // (helpers.WORKGROUP_SIZE * width))
    return helpers.helper_dispatch(call.library.helper(call.solution, name), workgroups, args)


def _sharers(call: Call, buffers: int, outputs: int, capacity: int) -> int:
    """Work-items that add up one output together, which pays where there are many splits and few outputs."""
    for sharers in (4, 2) if call.kind.compute_type == "Double" else (4,):
        has_enough = buffers.bit_count() == 1 and buffers >= sharers * _LEAST_SPLITS_FOR_A_WORK_ITEM
        if has_enough and outputs * sharers <= capacity:
            return sharers
    return 1


def _address(call: Call, buffer: str) -> Field:
    return call.workspace() if buffer == "workspace" else call.matrix(buffer)


def _offsets(call: Call) -> list[bytes]:
    return [] if call.kind.strided_batched else [_NO_OFFSET] * 2


def _helper_name(call: Call) -> str:
    return f"Cijk_{element_type(call.kind.d_type).abbreviation}{'' if call.kind.strided_batched else '_GB'}"

"""Grouped GEMM: one dispatch solves several problems, whose arguments lie in device memory."""

import itertools
import math
from collections.abc import Iterable

from difftest.errors import UnsupportedError
from difftest.workload.arguments import NULL
from difftest.workload.model import ArgumentValue, Buffer, BufferPointer, Dispatch, Structure
from difftest.workload.tensile import helpers
from difftest.workload.tensile.call import MULTIPLE_BUFFERS, Call, Field, table, word
from difftest.workload.tensile.gemm import HEADER_PLACES, gemm_arguments, header_words, workgroup_size
from difftest.workload.tensile.solution import SCALES, element_type

IN_DEVICE_MEMORY, _IN_USER_ARGUMENTS = 1 << 30, 2 << 30
_USER_SCALAR_BYTES = 16


def group_dispatches(calls: list[Call], tables: dict[str, Buffer]) -> list[Dispatch]:
    """The launch for which the host writes the arguments. It adds the buffers that hold them to `tables`."""
    kernel = calls[0].library.kernel(calls[0].solution)
    slots = [slot for slot in kernel.explicit_arguments if slot.name not in HEADER_PLACES]
    tables["arguments"] = table(
        _starts(map(member_workgroups, calls)) + [field for call in calls for field in gemm_arguments(call, slots, {})]
    )
    dispatches = [_gemm(calls, IN_DEVICE_MEMORY, BufferPointer("arguments"))]
    if calls[0].accumulation == MULTIPLE_BUFFERS:
        width = helpers.post_gsu_width(calls)
        workgroups = [helpers.post_gsu_workgroups(call, width) for call in calls]
        starts = _starts(count * helpers.WORKGROUP_SIZE for count in workgroups)
        tables["post_arguments"] = table(starts + [field for call in calls for field in helpers.post_gsu_fields(call)])
        args: list[ArgumentValue] = [
            BufferPointer("post_arguments"),
            NULL,
            BufferPointer("post_arguments", 4 * len(calls)),
        ]
        kernel = helpers.post_gsu_kernel(calls[0], width)
        dispatches.append(helpers.helper_dispatch(kernel, sum(workgroups), [*args, word(len(calls))]))
    elif calls[0].accumulation is not None:
        raise UnsupportedError(f"grouped GEMM with globalAccumulation {calls[0].accumulation} is not supported")
    return dispatches


def takes_user_arguments(call: Call) -> bool:
    """The host offers them only for f32 epilogues, and only where one kernel does all the work."""
    return call.kind.support_device_user_arguments and call.accumulation is None and call.kind.compute_type == "Float"


def user_argument_dispatch(calls: list[Call], tables: dict[str, Buffer]) -> Dispatch:
    """The launch for which the application writes hipBLASLt's public UserArguments structure."""
    tables["user_arguments"] = table([field for call in calls for field in _user_arguments(call)])
    return _gemm(calls, _IN_USER_ARGUMENTS, BufferPointer("user_arguments"))


def _gemm(calls: list[Call], place: int, arguments: BufferPointer) -> Dispatch:
    solution = calls[0].solution
    if not solution.internal_args_support.use_universal_args:
        raise UnsupportedError("grouped GEMM without universal arguments is not supported")
    workgroups = sum(map(member_workgroups, calls))
    fields: list[Field] = [*header_words(calls[0], place | len(calls), workgroups), arguments]
    fields += calls[0].synchronizer(), calls[0].workspace()
    kernel = calls[0].library.kernel(solution)
    return Dispatch(kernel, (workgroups, 1, 1), workgroup_size(solution), [Structure(fields, whole_segment=True)])


def _user_arguments(call: Call) -> list[Field]:
    problem = call.problem
    fields: list[Field] = [*map(word, problem.size), *map(call.pointer, "DCAB")]
    fields += [stride for name in "DCAB" for stride in call.strides(name)]
    fields += [call.scalar(value).ljust(_USER_SCALAR_BYTES, b"\0") for value in (problem.alpha, problem.beta)]
    fields += map(call.pointer, (*SCALES, "bias"))
    fields += [word(element_type(call.bias_type).code or 0), call.bias_stride(), call.pointer("E")]
    fields += call.strides("E") if "E" in call.tensors else [word(0), word(0)]
    return [*fields, *map(call.scalar, problem.activation_arguments), call.activation_code()]


def member_workgroups(call: Call) -> int:
    return math.prod(call.tiles) * call.solution.size_mapping.splits


def _starts(counts: Iterable[int]) -> list[Field]:
    *starts, _ = itertools.accumulate(counts, initial=0)
    return [word(start) for start in starts]

"""The GEMMs among the dispatches that `difftest app --record` saved.

A recording holds bare argument bytes. Our own launch of the same kernel shows what each means, and with those names
the dispatch is as good as a logged one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from difftest.errors import UnsupportedError
from difftest.workload.arguments import argument_size, explicit_slots, pack_arguments
from difftest.workload.export import recorded_manifests
from difftest.workload.manifest import load_workload
from difftest.workload.model import BufferPointer, Dispatch, Structure
from difftest.workload.tensile.call import Call, Field, Labelled
from difftest.workload.tensile.case import with_tuning
from difftest.workload.tensile.launch import dispatches_of
from difftest.workload.tensile.library import Library
from difftest.workload.tensile.predicates import activations, fit
from difftest.workload.tensile.problem import Excerpt, GemmProblem, Size, tensors_of
from difftest.workload.tensile.solution import Solution
from difftest.workload.tensile.sources.launch_log import Arguments, LoggedLaunch
from difftest.workload.tensile.sources.launches import GEMM_OR_HELPER, LoggedCall, calls_among, log_name
from difftest.workload.tensile.support import check_supported

_TUNING = {"internalargs": 4, "internalargs1": 2}  # with the bytes of each that do not depend on the device


@dataclass(frozen=True)
class SavedBuffer:
    address: int
    size: int
    file: Path

    def excerpt(self, address: int) -> Excerpt | None:
        """The file ends with the buffer's bytes."""
        offset = address - self.address
        return Excerpt(self.file, self.file.stat().st_size - self.size + offset) if 0 <= offset < self.size else None


@dataclass(frozen=True)
class RecordedCall(LoggedCall):
    """Its `line` is the number of the GEMM's dispatch."""

    target: str = ""
    memory: tuple[tuple[SavedBuffer, ...], ...] = field(default=(), repr=False)  # as each launch found it
    refusal: str = ""

    def label(self, solution: Solution) -> str:
        return f"dispatch {self.line} of {self.path.name}"

    def for_solution(self, library: Library, solution: Solution) -> tuple["RecordedCall", bool]:
        """With its arguments named. Also whether the solution's own tuning is the one that they hold."""
        try:
            ours = _probe(library, solution, len(self.launches))
        except UnsupportedError as error:
            return replace(self, refusal=str(error)), False
        launches = tuple(
            replace(launch, arguments=_named(dispatch, launch.arguments[0][1]))
            for dispatch, launch in zip(ours, self.launches, strict=True)
        )
        place = self.launches.index(self.gemm)
        own = {each.label: each for _, each in _fields(ours[place]) if isinstance(each, Labelled)}
        theirs = dict(launches[place].arguments)
        is_own = all(own.get(name, b"")[:size] == theirs.get(name, b"")[:size] for name, size in _TUNING.items())
        return replace(self, gemm=launches[place], launches=launches), is_own

    def problems_for(self, solution: Solution, seed: int) -> list[GemmProblem]:
        if self.refusal:
            raise UnsupportedError(self.refusal)
        (problem,), kind = super().problems_for(solution, seed), solution.problem_type
        if not (kind.stores_elements_in_order and kind.strided_batched):
            return [problem]  # our values stand in for them
        contents = {name: found for name in tensors_of(kind, problem) if (found := self._contents(log_name(name)))}
        return [replace(problem, contents=tuple(contents.items()))]

    def _contents(self, name: str) -> Excerpt | None:
        for launch, memory in zip(self.launches, self.memory, strict=True):
            if pointer := dict(launch.arguments).get(name):
                return next(filter(None, (each.excerpt(int.from_bytes(pointer, "little")) for each in memory)), None)
        return None


def is_recording(folder: Path) -> bool:
    return bool(recorded_manifests(folder))


def read_recording(folder: Path) -> tuple[list[RecordedCall], list[int]]:
    """Also the numbers of the dispatches that are part of no GEMM."""
    manifests = recorded_manifests(folder)
    launches, targets, memory = {}, {}, {}
    for number, manifest in manifests.items():
        if GEMM_OR_HELPER.match(manifest.parent.name.partition("-")[2]):
            workload = load_workload(manifest)
            dispatch, addresses = workload.dispatches[0], {n: b.address or 0 for n, b in workload.buffers.items()}
            segment = (("", pack_arguments(dispatch, addresses)),)
            launch = LoggedLaunch(dispatch.kernel.name, dispatch.workgroup_size, dispatch.workgroups, segment)
            launches[number], targets[number] = launch, dispatch.kernel.code_object.target.name
            memory[id(launch)] = tuple(
                SavedBuffer(addresses[name], buffer.data.nbytes, manifest.with_name(f"{name}.npy"))
                for name, buffer in workload.buffers.items()
            )
    calls, unread = calls_among(folder, list(launches.items()))
    recorded = [
        RecordedCall(
            folder, call.line, call.gemm, call.launches, targets[call.line], tuple(memory[id(x)] for x in call.launches)
        )
        for call in calls
    ]
    return recorded, [*unread, *manifests.keys() - launches.keys()]


def _probe(library: Library, solution: Solution, count: int) -> list[Dispatch]:
    """That many launches, for a problem in which no pointer is null."""
    kind = solution.problem_type
    check_supported(solution, library.kernel(solution).code_object.target)
    is_custom = solution.is_hand_written and not kind.is_classic
    if kind.grouped_gemm or is_custom or solution.size_mapping.adaptive_accumulation:
        raise UnsupportedError("a recorded GEMM with a group, a customKernel or adaptiveGemmGSUA is not supported")
    # In TensileLite, the caller may have chosen another split of K.
    for splits in (0,) if kind.is_classic else (0, 1, 2):
        tuned = with_tuning(solution, splits)
        problem = GemmProblem(
            size=fit(tuned, Size(1, 1, 1, 1)),
            alpha=1,
            beta=1,
            bias_type=(kind.bias_types or (kind.d_type,))[0] if kind.use_bias else None,
            scales=kind.scales,
            activation=activations(solution)[0],
        )
        if len(dispatches := dispatches_of(Call(library, tuned, problem))) == count:
            return dispatches
    raise UnsupportedError("the recording does not hold the helper kernels that this solution runs with")


def _fields(dispatch: Dispatch) -> Iterator[tuple[int, Field]]:
    """Each with its offset."""
    for slot, value in zip(explicit_slots(dispatch.kernel, dispatch.args), dispatch.args, strict=True):
        offset = slot.offset
        for each in value.fields if isinstance(value, Structure) else [value]:
            yield offset, each
            offset += argument_size(each)


def _named(ours: Dispatch, segment: bytes) -> Arguments:
    arguments, end = [], 0
    for offset, each in _fields(ours):
        name = log_name(each.buffer) if isinstance(each, BufferPointer) else getattr(each, "label", "")
        arguments += [("", segment[end:offset]), (name, segment[offset : (end := offset + argument_size(each))])]
    return tuple((name, value) for name, value in arguments if value)

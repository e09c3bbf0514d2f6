"""Describes any file that difftest reads."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from difftest.codeobject.bundle import is_bundle
from difftest.codeobject.code_file import CodeFile, Container
from difftest.codeobject.host_file import ELF_MAGIC, is_host_file
from difftest.codeobject.kernel import Kernel
from difftest.errors import BadInputError, UnsupportedError
from difftest.files import read_input
from difftest.kernel_names import demangled
from difftest.report.listing import header_lines
from difftest.trace.importers.formats import open_trace
from difftest.trace.importers.json_lines import SUFFIXES
from difftest.trace.reader import is_trace
from difftest.trace.wave import Waves
from difftest.wording import count, printable
from difftest.workload.build import is_source, load_code
from difftest.workload.dtypes import dtype_name
from difftest.workload.manifest import load_workload
from difftest.workload.model import Workload
from difftest.workload.reach import Reach
from difftest.workload.tensile.library import Library, LibraryFiles
from difftest.workload.tensile.sources.plan import is_library

_MAGIC_BYTES = 64
_SETTINGS = {None: "any", False: "off", True: "on"}
_USER_SGPRS = (
    "private_segment_buffer", "dispatch_ptr", "queue_ptr", "kernarg_segment_ptr", "dispatch_id", "flat_scratch_init",
    "private_segment_size",
)  # fmt: skip


def info(file: Path | str, *, kernel: str | None = None, target: str | None = None) -> str:
    """Describes a code object, bundle, HIP program or library, source file, manifest, TensileLite library or trace."""
    return "\n".join(map(printable, _describe(Path(file), kernel, target)))


def _describe(file: Path, kernel: str | None, target: str | None) -> Iterable[str]:
    if is_trace(file) or file.suffix.lower() in SUFFIXES or file.is_fifo():
        return header_lines(Waves(open_trace(file)))
    start = memoryview(read_input(file, _MAGIC_BYTES))
    if is_source(file):
        return _code(load_code(file, target, reach=Reach.around(file.parent)), kernel)
    if is_bundle(start) or is_host_file(start) or start[: len(ELF_MAGIC)] == ELF_MAGIC:
        container = Container(file)
        return _code(container.open(target), kernel) if kernel or target else _container(container)
    data = read_input(file)
    if is_library(data):
        library = LibraryFiles(file).open()
        return _solution(library, kernel) if kernel else _library(library)
    if b"dispatch" in data:
        return _workload(load_workload(file))
    raise BadInputError(f"{file} is not a code object, bundle, manifest, TensileLite library or trace")


def _container(container: Container) -> Iterator[str]:
    targets = ", ".join(container.target_ids) or "no AMD GPU"
    if not container.bundles or (container.is_host_file and len(container.target_ids) == 1):
        yield from _code(container.open(None), None)
    elif container.is_host_file:
        yield f"{container.name}: {count(len(container.bundles), 'translation unit')} of HIP for {targets}"
        yield "Choose one of those with --target to list its kernels."
    else:
        yield f"{container.name}: an offload bundle for {targets}"
        for target in container.target_ids:
            yield ""
            try:
                yield from _code(CodeFile(target, container.open(target).code_objects), None)
            except UnsupportedError as error:
                yield str(error)


def _code(file: CodeFile, name: str | None) -> Iterator[str]:
    if name:
        yield from _kernel(file[name])
        return
    first, *others = objects = file.code_objects.values()
    features = f"sramecc {_SETTINGS[first.sramecc]}, xnack {_SETTINGS[first.xnack]}"
    amount = f"{len(objects):,} code objects" if others else "a code object"
    yield f"{file.name}: {amount} of version {first.version} for {first.target.name} ({features})"
    kernels = dict(file)
    yield f"{count(len(kernels), 'kernel')} in {count(sum(len(each.text) for each in objects), 'byte')} of code"
    rows = [
        (
            f"{kernel.entry:#x}",
            kernel.end - kernel.entry,
            kernel.wave_size,
            kernel.descriptor.vgpr_count,
            kernel.descriptor.group_segment_size,
            kernel.descriptor.private_segment_size,
            len(kernel.explicit_arguments),
            kernel.title + key.removeprefix(kernel.name),
        )
        for key, kernel in kernels.items()
    ]
    yield from _table(("entry", "bytes", "wave", "VGPRs", "LDS", "scratch", "args", "kernel"), rows)
    variables = ((each.size, demangled(each.name)) for code in objects for each in code.variables)
    yield from _table(("bytes", "variable"), dict.fromkeys(variables))


def _kernel(kernel: Kernel) -> Iterator[str]:
    descriptor = kernel.descriptor
    user_sgprs = [name for name in _USER_SGPRS if getattr(descriptor, f"enable_{name}")]
    if descriptor.preload_length:
        user_sgprs.append(f"{descriptor.preload_length} dwords of arguments from dword {descriptor.preload_offset}")
    bound = f"at most {kernel.largest_workgroup}" if kernel.largest_workgroup else "any"
    facts = {
        **({"symbol": kernel.name} if kernel.title != kernel.name else {}),
        "target": f"{kernel.code_object.target.name}, wave{kernel.wave_size}",
        "code": f"{kernel.entry:#x} to {kernel.end:#x}",
        "VGPRs": f"{descriptor.vgpr_count}"
        + (f", with a0 at v{descriptor.accum_offset}" * bool(descriptor.accum_offset)),
        "LDS": count(descriptor.group_segment_size, "byte"),
        "scratch": f"{count(descriptor.private_segment_size, 'byte')} a lane"
        + ", and a dynamic stack" * descriptor.uses_dynamic_stack,
        "workgroup": str(list(kernel.required_workgroup_size or ()) or bound),
        "user SGPRs": f"{descriptor.user_sgpr_count}: {', '.join(user_sgprs) or 'none in use'}",
        "float mode": f"{descriptor.float_mode:#04x}"
        + "".join(f", {mode}" for mode in ("ieee_mode", "dx10_clamp", "fp16_overflow") if getattr(descriptor, mode)),
        "arguments": count(kernel.kernarg_size, "byte"),
    }
    yield kernel.title
    yield from (f"  {name:<11} {value}" for name, value in facts.items())
    rows = [(slot.offset, slot.size, slot.value_kind, slot.name) for slot in kernel.arguments]
    yield from _table(("offset", "bytes", "kind", "name"), rows)


def _library(library: Library) -> Iterator[str]:
    if not library.listings:
        files = library.placeholders()
        yield f"{library.files.path}: a TensileLite master file that stands for {len(files):,} libraries"
        yield from (f"  {path.name}" for path in files)
        return
    solutions = [library.solution(position) for position in range(len(library.listings))]
    kernels = count(len({solution.symbol for solution in solutions}), "kernel")
    yield f"{library.files.path}: a TensileLite library of {count(len(solutions), 'solution')} that use {kernels}"
    for kind, number in Counter(solution.problem_type for solution in solutions).items():
        types = f"{kind.a_type} x {kind.b_type} -> {kind.d_type}, computed in {kind.compute_type}"
        yield f"  {number:,} for {kind.operation_identifier}: {types}"
    with library.blaming():
        rows = [
            (
                solution.index,
                solution.hardware("Processor") or "any",
                "x".join(map(str, (*solution.size_mapping.macro_tile[:2], solution.size_mapping.depth_u))),
                "Stream-K" if solution.size_mapping.stream_k else solution.size_mapping.global_split_u,
                math.prod(solution.size_mapping.work_group),
            )
            for solution in solutions
        ]
    yield from _table(("solution", "target", "tile", "GSU", "threads"), rows)


def _solution(library: Library, wanted: str) -> Iterator[str]:
    for listing in library.listings:
        if wanted in (str(listing.index), listing.symbol, listing.name):
            with library.blaming():
                return _kernel(library.kernel(listing))
    raise BadInputError(f"{library.files.path} has no solution or kernel {wanted!r}")


def _workload(workload: Workload) -> Iterator[str]:
    yield f"{workload.name}: a workload"
    buffers = [
        (
            name,
            dtype_name(buffer.data.dtype),
            list(buffer.data.shape),
            buffer.expect.tolerance if buffer.expect else "no",
        )
        for name, buffer in workload.buffers.items()
    ]
    yield from _table(("buffer", "dtype", "shape", "checked"), buffers)
    dispatches = [
        (
            index,
            each.kernel.code_object.target.name,
            list(each.workgroups),
            list(each.workgroup_size),
            each.kernel.title,
        )
        for index, each in enumerate(workload.dispatches)
    ]
    yield from _table(("dispatch", "target", "workgroups", "size", "kernel"), dispatches)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> Iterator[str]:
    """One line for each row, however long, so that grep can be used on it."""
    lines = [headings, *(tuple(map(str, row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if len(lines) > 1:
        yield ""
        yield from ("  " + "  ".join(map(str.ljust, line, [*widths[:-1], 0])).rstrip() for line in lines)

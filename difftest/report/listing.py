"""A trace's rows as text."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from difftest.analysis.meanings import beside, buffer_type, meanings, numbers_in, result_type
from difftest.kernel_names import demangled
from difftest.trace.arrays import lanes_of
from difftest.trace.header import Filter, Header
from difftest.trace.index import TraceIndex
from difftest.trace.regions import name_address
from difftest.trace.row import Access, Row, Write
from difftest.wording import count, ranges, shorten

_INDENT = " " * 19
_FEW = 4  # values shown unless all are asked for
_VALUES_A_LINE = 8


def header_lines(trace: TraceIndex) -> Iterator[str]:
    header = trace.header
    size = f"{count(trace.rows, 'row')} of {count(len(trace.keys), 'wave')}"
    yield f"{trace.trace.name}: {size}, format {header.format}, from {header.producer}"
    for number, dispatch in enumerate(header.dispatches):
        grid, group = ("x".join(map(str, extents)) for extents in (dispatch.workgroups, dispatch.workgroup_size))
        shape = f"{dispatch.target}, wave{dispatch.wave_size}, {grid} workgroups of {group}"
        yield f"dispatch {number}: {shorten(demangled(dispatch.kernel))} ({shape})"
    if header.filter != Filter():
        yield "recorded under a filter"
    if header.faults:
        yield f"fault models: {', '.join(header.faults)}"


def row_lines(row: Row, header: Header, all_lanes: bool) -> Iterator[str]:
    pc = "?" if row.pc is None else f"{row.pc:#x}"
    yield f"{row.step:7}  {pc:>8}  {row.instruction or '?'}{f'  [{row.end}]' if row.end else ''}"
    writes, accesses = row.writes or {}, row.memory or []
    types = {name: result_type(row.instruction, name, accesses, header) for name in writes}

    @cache
    def meant(lane: int) -> dict[str, str]:
        return meanings(
            {name: int(each.values[0 if each.scalar else lane]) for name, each in writes.items()}, types, header
        )

    scalars = [
        beside(f"{name} = {each.values[0]:#010x}", meant(0).get(name)) for name, each in writes.items() if each.scalar
    ]
    yield from (f"{_INDENT}  {', '.join(scalars[first : first + 3])}" for first in range(0, len(scalars), 3))
    for name, write in writes.items():
        if not write.scalar:
            yield from (f"{_INDENT}  {line}" for line in _vector_lines(name, write, meant, all_lanes))
    for access in accesses if all_lanes else accesses[:_FEW]:
        yield from (f"{_INDENT}  {line}" for line in _access_lines(access, header, all_lanes))
    if len(accesses) > _FEW and not all_lanes:
        yield f"{_INDENT}  and {len(accesses) - _FEW:,} more accesses"


def _vector_lines(name: str, write: Write, meant: Callable[[int], dict[str, str]], all_lanes: bool) -> Iterator[str]:
    def meaning(lanes: Iterable[int]) -> str:
        texts = [meant(lane).get(name, "") for lane in lanes]
        return "; ".join(text or "-" for text in texts) if any(texts) else ""

    lanes = lanes_of(write.lanes)
    values = write.values[lanes].astype(np.int64)
    label = name if len(lanes) == len(write.values) else f"{name} (lanes {ranges(lanes) or 'none'})"
    strides = set(np.diff(values).tolist())
    if all_lanes:
        words = [f"{value:08x}" if lane in lanes else "-" * 8 for lane, value in enumerate(write.values.tolist())]
        for first in range(0, len(words), _VALUES_A_LINE):
            bits = " ".join(words[first : first + _VALUES_A_LINE])
            own = (lane for lane in lanes if first <= lane < first + _VALUES_A_LINE)
            yield f"{name}[{first:2}] = {beside(bits, meaning(own))}"
    elif not lanes:
        yield label
    elif strides <= {0}:
        yield f"{label} = {beside(f'{values[0]:#010x}', meaning(lanes[:1]))}{' in each lane' if len(lanes) > 1 else ''}"
    elif len(strides) == 1 and len(lanes) > 2:
        yield f"{label} = {beside(f'{values[0]:#010x}', meaning(lanes[:1]))}, then {strides.pop():+#x} a lane"
    else:
        bits = " ".join(f"{value:08x}" for value in values[:_FEW])
        yield f"{label} = {beside(bits, meaning(lanes[:_FEW]))}{' ...' if len(lanes) > _FEW else ''}"


def _access_lines(access: Access, header: Header, all_lanes: bool) -> Iterator[str]:
    deed = f"{'stores' if access.store else 'loads'} {count(access.size, 'byte')}"
    names = [name_address(header, access.space, address) for address in access.addresses.tolist()]
    strides = set(np.diff(access.addresses.view(np.int64)).tolist())
    if all_lanes:
        for nth, (lane, name) in enumerate(zip(access.lanes.tolist(), names, strict=True)):
            own = b"" if access.data is None else access.data[nth].tobytes()
            data = own and f": {beside(own.hex(' ', -4), numbers_in(own, buffer_type([access], header)))}"
            yield f"{'' if lane < 0 else f'lane {lane} '}{deed} at {name}{data or ''}"
    elif len(strides) == 1 and len(names) > 2:
        yield f"{deed} in {len(names)} lanes at {names[0]}, then {strides.pop():+#x} a lane"
    elif names:
        lanes = "" if access.lanes[0] < 0 else f" in {count(len(names), 'lane')}"
        yield f"{deed}{lanes} at {', '.join(names[:2])}{', ...' if len(names) > 2 else ''}"

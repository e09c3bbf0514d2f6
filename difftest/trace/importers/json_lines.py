"""A trace as JSON Lines: an optional header, then one object for each instruction that a wave executed."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from difftest.errors import BadInputError
from difftest.files import numbered_lines, read_input
from difftest.trace.header import DispatchInfo, Header, header_from, register_stem
from difftest.trace.reader import Trace
from difftest.trace.schema import MAX_ACCESS_BYTES, MEMORY_ACCESS, SCHEMA
from difftest.wording import printable

SUFFIXES = (".jsonl", ".ndjson")

_BATCH_ROWS = 4096
_SPECIAL_REGISTERS = ("scc", "mode", "flat_scratch", "xnack_mask")  # which few tools show
_REGISTER = re.compile(r"([vas]|ttmp)(0|[1-9]\d{0,3})|(exec|vcc|flat_scratch|xnack_mask)_(lo|hi)|m0|scc|mode")

_Index = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_Number = int | str  # text is hexadecimal, as JSON has no such numbers and some writers lack 64-bit ones
_Registers = dict[str, _Number | list[_Number | None]]


class _JsonAccess(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(gt=0)]
    addresses: _Number | list[_Number | None]
    space: str = "global"
    store: bool = False
    data: str | list[str | None] | None = None


class _JsonLine(msgspec.Struct, forbid_unknown_fields=True):
    header: dict[str, Any] | None = None
    dispatch: _Index = 0
    workgroup: _Index | Annotated[list[_Index], msgspec.Meta(min_length=1, max_length=3)] = 0
    wave: _Index = 0
    step: Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None = None
    pc: _Number | None = None
    offset: _Number | None = None
    instruction: str | None = None
    exec: _Number | None = None
    epoch: _Index | None = None
    state: _Registers | None = None
    reads: list[str] | None = None
    writes: _Registers | None = None
    memory: list[_JsonAccess] | None = None
    end: str | None = None


def is_json_lines(path: Path) -> bool:
    """A pipe has no name to go by, and no other format of trace can be read from one."""
    return path.suffix.lower() in SUFFIXES or path.is_fifo() or (path.is_file() and read_input(path, 2) == b'{"')


def read_json_lines(path: Path, dispatches: Sequence[DispatchInfo] = ()) -> Trace:
    """`dispatches` stand in for those that the file does not describe."""
    decode, header, number = msgspec.json.Decoder(_JsonLine).decode, None, 0
    mentioned: set[str] = set()

    def rows() -> Iterator[dict[str, Any]]:
        nonlocal header, number
        for number, text in numbered_lines(path):  # noqa: B007 (an error names it)
            line = decode(text)
            if header is None:
                header = _header(line.header or {}, path, dispatches)
            elif line.header is not None:
                raise ValueError("only the first line may be a header")
            if line.header is None:
                mentioned.update(line.state or (), line.writes or ())
                yield _row(line, header)

    try:
        stream = rows()
        batches = [pa.RecordBatch.from_pylist([first, *islice(stream, _BATCH_ROWS - 1)], SCHEMA) for first in stream]
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        remedy = "; only JSON Lines can come through a pipe" * (header is None and path.is_fifo())
        raise BadInputError(f"{path}, line {number}: {error}{remedy}") from error
    if not batches or not header:
        raise BadInputError(f"{path} has no rows")
    stems = {register_stem(name.strip().lower()) for name in mentioned}
    unrecorded = dict.fromkeys([*header.unrecorded, *(name for name in _SPECIAL_REGISTERS if name not in stems)])
    header = msgspec.structs.replace(header, unrecorded=tuple(unrecorded))
    return Trace.from_batches(header, batches, str(path))


def _header(fields: dict[str, Any], path: Path, dispatches: Sequence[DispatchInfo]) -> Header:
    # Nothing says that the capture is of the very same code, or of code at the same address.
    known = [msgspec.structs.replace(each, load_address=None, code_digest=None) for each in dispatches]
    header = header_from(
        {"producer": printable(path.name), "dispatches": msgspec.to_builtins(known)} | fields, str(path)
    )
    if not header.dispatches:
        raise ValueError("without a header that lists `dispatches`, only `difftest bisect` can read this file")
    return header


def _integer(value: _Number, bits: int) -> int:
    number = int(value, 16) if isinstance(value, str) else value
    if not -(2 ** (bits - 1)) <= number < 2**bits:
        raise ValueError(f"{value} does not fit in {bits} bits")
    return number % (1 << bits)


def _by_lane(values: _Number | list[_Number | None], bits: int, lanes: int, what: str) -> tuple[int, list[int]]:
    """The mask of the lanes that are given, and a number for each lane."""
    if not isinstance(values, list):
        return 0, [_integer(values, bits)]
    if len(values) != lanes:
        raise ValueError(f"{what} has {len(values)} values, but a wave has {lanes} lanes")
    mask = sum(1 << lane for lane, value in enumerate(values) if value is not None)
    return mask, [_integer(value or 0, bits) for value in values]


def _registers(given: _Registers | None, lanes: int) -> list[dict[str, Any]] | None:
    entries = []
    for spelling, values in (given or {}).items():
        name = spelling.strip().lower()
        if name in ("exec", "vcc") and not isinstance(values, list):
            pair = _integer(values, 64)
            halves = zip(("lo", "hi")[: lanes // 32], (pair % 2**32, pair >> 32), strict=False)
            entries += [(f"{name}_{half}", 0, [value]) for half, value in halves]
        elif not _REGISTER.fullmatch(name):
            raise ValueError(f"{spelling!r} is not a register; they are named as in v7, a0, s12, vcc_lo, m0 and scc")
        elif isinstance(values, list) != (name[0] in "va" and name[1:].isdigit()):
            raise ValueError(
                f"{spelling} takes {'one number' if isinstance(values, list) else 'a value for each lane'}"
            )
        else:
            entries.append((name, *_by_lane(values, 32, lanes, spelling)))
    return None if given is None else [{"register": name, "lanes": mask, "values": own} for name, mask, own in entries]


def _access(access: _JsonAccess, lanes: int) -> dict[str, Any]:
    if access.space.lower() not in ("global", "lds", "scratch"):
        raise ValueError(f"a space is global, lds or scratch, not {access.space!r}")
    mask, addresses = _by_lane(access.addresses, 64, lanes, "`addresses`")
    if access.size * len(addresses) > MAX_ACCESS_BYTES:
        raise ValueError(f"an access has {access.size * len(addresses):,} bytes; the limit is {MAX_ACCESS_BYTES:,}")
    data = None
    if access.data is not None:
        texts = access.data if isinstance(access.data, list) else [access.data]
        data = b"".join(bytes(access.size) if text is None else bytes.fromhex(text) for text in texts)
        if len(data) != access.size * len(addresses):
            raise ValueError(f"`data` has {len(data)} bytes, not {access.size} for each of {len(addresses)} addresses")
    fields = access.space.lower(), access.store, access.size, mask, addresses, data
    return dict(zip(MEMORY_ACCESS.names, fields, strict=True))


def _row(line: _JsonLine, header: Header) -> dict[str, Any]:
    if line.dispatch >= len(header.dispatches):
        raise ValueError(f"there is no dispatch {line.dispatch}")
    end = line.end and line.end.strip().lower()
    if end not in (None, "finished", "faulted"):
        raise ValueError(f"`end` is finished or faulted, not {line.end!r}")
    dispatch = header.dispatches[line.dispatch]
    x, y, z, *_ = [*(line.workgroup if isinstance(line.workgroup, list) else [line.workgroup]), 0, 0]
    pc = None if line.pc is None else _integer(line.pc, 63)
    return {
        "dispatch": line.dispatch,
        "workgroup_x": x,
        "workgroup_y": y,
        "workgroup_z": z,
        "wave": line.wave,
        "step": line.step,
        "pc": pc if line.offset is None else (dispatch.entry + _integer(line.offset, 63)) % 2**63,
        "instruction": line.instruction,
        "exec": None if line.exec is None else _integer(line.exec, 64),
        "epoch": line.epoch,
        "state": _registers(line.state, dispatch.wave_size),
        "reads": line.reads and [name.strip().lower() for name in line.reads],
        "writes": _registers(line.writes, dispatch.wave_size),
        "memory": line.memory and [_access(access, dispatch.wave_size) for access in line.memory],
        "end": end,
    }

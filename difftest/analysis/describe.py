"""Turns a blame into the plain values of a report."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from difftest.analysis import transfers
from difftest.analysis.blame import Blame
from difftest.analysis.effects import Bytes, MemoryDifference, RegisterDifference, union
from difftest.analysis.evidence import Evidence
from difftest.analysis.history import Traced
from difftest.analysis.inputs import registers_read
from difftest.analysis.meanings import meanings, result_type, source_type
from difftest.analysis.observations import Difference, DivergenceKind, Operand, Origin, Site, Step, Transfer
from difftest.analysis.relocation import Relocation
from difftest.analysis.remarks import Remark
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lanes_of, mask_of
from difftest.trace.header import Header
from difftest.trace.regions import name_address, region_at
from difftest.trace.row import Row, Write
from difftest.trace.wave import Wave

_MOST_DIFFERENCES = 512
_MOST_ADDRESSES = 64
STEPS_BEFORE, STEPS_AFTER = 12, 4


def step_of(row: Row) -> Step:
    dispatch, workgroup, wave = row.key
    return Step(
        dispatch=dispatch, workgroup=workgroup, wave=wave, step=row.step, pc=row.pc, instruction=row.instruction
    )


def site_at(
    step: Step, kind: DivergenceKind, differences: Sequence[Difference], addresses: Iterable[str] = (), **details: Any
) -> Site:
    """`details` are other fields of `Site`. By default, the lanes and the type follow from the rest."""
    derived: dict[str, Any] = {
        "kind": kind,
        "lanes": tuple(sorted({each.lane for each in differences if each.lane is not None})),
        "addresses": tuple(islice(addresses, _MOST_ADDRESSES)),
        "dtype": facts_of(step.instruction).shown_type,
        "differences": tuple(differences[:_MOST_DIFFERENCES]),
        "unlisted_differences": len(differences[_MOST_DIFFERENCES:]),
    }
    return Site(**asdict(step) | derived | details)


def _steps_around(wave: Wave, position: int) -> tuple[Step, ...]:
    return tuple(map(step_of, wave.rows(position - STEPS_BEFORE, position + STEPS_AFTER + 1)))


def describe(blame: Blame) -> Site:
    twins, pair, effects = blame.twins, blame.pair, blame.effects
    side, row = pair.present[0]
    memory = [each for each in effects.memory if len(each.misplaced) or blame.kind != "address"]
    differences = [*blame.differences]
    if effects.one_faulted:
        first, second = ("faults" if faulted else "completes" for faulted in effects.faulted)
        differences.append(Difference("outcome", None, (first, second)))
    # A load's registers only repeat the difference in its address or data.
    registers = [] if blame.kind == "address" else effects.registers
    listed = [
        _register_differences(each, twins.histories[0].before(pair.left.position, each.register)) for each in registers
    ]
    listed += [memory_differences(twins.headers, each) for each in memory if each.store or not registers]
    differences += (difference for group in listed for difference in group)
    masks = [each.lanes for each in registers]
    for each in memory:
        lanes = each.misplaced if blame.kind == "address" else each.common[0].lanes[each.unequal]
        masks.append(mask_of(lanes[lanes >= 0]))
    addresses = (address for each in memory for address in differing_addresses(twins.headers, each))
    return site_at(
        replace(step_of(row), pc=pair.right.pc if row.pc is None else row.pc, instruction=pair.text),
        blame.kind,
        differences,
        addresses,
        lanes=tuple(lanes_of(union(*masks))),
        kernel=twins.waves[side].dispatch.kernel,
        wave_size=row.wave_size,
        exec=row.exec,
        dtype=_dtype(blame),
        other=step_of(pair.right) if pair.absent is None else None,
        changed=twins.changed(pair),
        only_on=None if pair.absent is None else side,
        operands=tuple(_operands(blame)),
        symptom=step_of(blame.symptom) if blame.symptom else None,
        context=tuple(_steps_around(wave, at.position) for wave, at in zip(twins.waves, pair.rows, strict=True)),
        transfer=_transfer(blame),
    )


def _transfer(blame: Blame) -> Transfer | None:
    sides = transfers.transfer_of(blame)
    return transfers.explain(blame.twins, sides, (step_of(sides[0].row), step_of(sides[1].row))) if sides else None


def suspect_at(
    wave: Wave, position: int, kind: DivergenceKind, differences: Sequence[Difference], doubt: Remark
) -> Evidence:
    """For evidence that has no row to set beside this one."""
    row = wave.row(position)
    details = {"kernel": wave.dispatch.kernel, "wave_size": row.wave_size, "exec": row.exec}
    site = site_at(step_of(row), kind, differences, (), context=(_steps_around(wave, position), ()), **details)
    return Evidence(site=site, doubts=[doubt])


def _register_differences(difference: RegisterDifference, before: Traced) -> Iterator[Difference]:
    def shown(write: Write | None, lane: int) -> str:
        return (
            f"{write.values[0 if write.scalar else lane]:#010x}" if write and write.lanes >> lane & 1 else "not written"
        )

    left, right = difference.writes
    for lane in ([0] if difference.scalar else lanes_of(difference.lanes)) if left or right else ():
        values = shown(left, lane), shown(right, lane)
        previous = f"{before.values[lane]:#010x}" if before.defined >> lane & 1 else None
        yield Difference(difference.register, None if difference.scalar else lane, values, previous)


def memory_differences(
    headers: list[Header], difference: MemoryDifference, absent: str = "nothing"
) -> Iterator[Difference]:
    deed = "stores to" if difference.store else "loads from"
    for lane in difference.misplaced.tolist():
        first, second = (
            absent if address is None else name_address(header, difference.space, address)
            for header, address in zip(headers, _first_apart(headers, difference, lane), strict=True)
        )
        yield Difference(deed, None if lane < 0 else lane, (first, second))
    if len(difference.misplaced):
        return
    for word in _words(difference):
        first, second = (_hex(side, word) for side in difference.common)
        lane, address = int(difference.common[0].lanes[word[0]]), int(difference.common[0].addresses[word[0]])
        yield Difference(
            name_address(headers[0], difference.space, address), None if lane < 0 else lane, (first, second)
        )


def _first_apart(headers: list[Header], difference: MemoryDifference, lane: int) -> list[int | None]:
    """On each side, the lane's first address that the other side's does not match."""
    ours, theirs = (side.addresses[side.lanes == lane] for side in difference.sides)
    count = min(len(ours), len(theirs))
    translated = Relocation(*headers).translate(theirs) if difference.space == "global" else theirs
    nth = int(np.flatnonzero(ours[:count] != translated[:count]).min(initial=count))
    return [int(side[nth]) if nth < len(side) else None for side in (ours, theirs)]


def _words(difference: MemoryDifference) -> Iterator[Array]:
    """The places of the bytes of each aligned dword, or part of one, in which the data differs."""
    lanes, addresses, _ = difference.common[0]
    begins = np.ones(len(lanes), bool)
    begins[1:] = (np.diff(lanes) != 0) | (np.diff(addresses) != 1) | (addresses[1:] % 4 == 0)
    words = np.cumsum(begins)
    for word in np.unique(words[difference.unequal]):
        yield np.arange(*np.searchsorted(words, [word, word + 1]))


def _hex(accessed: Bytes, word: Array) -> str:
    return "unknown" if accessed.values is None else f"0x{accessed.values[word][::-1].tobytes().hex()}"


def differing_addresses(headers: list[Header], difference: MemoryDifference) -> Iterator[str]:
    for lane in difference.misplaced.tolist():
        known = zip(headers, _first_apart(headers, difference, lane), strict=True)
        yield next(name_address(header, difference.space, address) for header, address in known if address is not None)
    for word in () if len(difference.misplaced) else _words(difference):
        yield name_address(headers[0], difference.space, int(difference.common[0].addresses[word[0]]))


def _dtype(blame: Blame) -> str | None:
    for difference in blame.effects.memory:
        addresses = difference.sides[0].addresses
        if difference.space == "global" and len(addresses):
            region = region_at(blame.twins.headers[0], int(addresses[0]))
            return region.dtype if region else None
    return facts_of(blame.pair.text).shown_type


def _operands(blame: Blame) -> Iterator[Operand]:
    twins, pair = blame.twins, blame.pair
    read = registers_read(pair)
    traced = [
        {name: history.before(row.position, name) for name, sides in read.items() if side in sides}
        for side, (history, row) in enumerate(zip(twins.histories, pair.rows, strict=True))
    ]
    meant = [_meanings(*each) for each in zip(twins.waves, pair.rows, traced, strict=True)]
    for register, sides in read.items():
        ours, theirs = (traced[side][register] for side in (sides[0], sides[-1]))
        values, other = (tuple(each.values[: _width(each)].tolist()) for each in (ours, theirs))
        meaning, other_meaning = (meant[side].get(register, ()) for side in (sides[0], sides[-1]))
        producer = None if ours.producer is None else step_of(twins.waves[sides[0]].row(ours.producer))
        if other == values:
            other, other_meaning = (), ()
        yield Operand(register, values, _origin(ours), producer, other, sides, meaning, other_meaning)


def _width(value: Traced) -> int:
    return 0 if not value.known else 1 if value.scalar else len(value.values)


def _meanings(wave: Wave, row: Row, operands: dict[str, Traced]) -> dict[str, tuple[str, ...]]:
    """What wrote a register knows its type best. A move or a load from LDS does not, so then the reader says."""
    header, types = wave.waves.header, {}
    for register, value in operands.items():
        writer = None if value.producer is None else wave.row(value.producer)
        written = writer and result_type(writer.instruction, register, writer.memory or (), header)
        types[register] = written or source_type(row.instruction, register)
    words = (
        {name: int(value.values[lane]) for name, value in operands.items() if value.known >> lane & 1}
        for lane in range(row.wave_size)
    )
    lanes = [meanings(each, types, header) for each in words]
    found = {name: tuple(lane.get(name, "") for lane in lanes[: _width(value)]) for name, value in operands.items()}
    return {name: texts for name, texts in found.items() if any(texts)}


def _origin(value: Traced) -> Origin:
    if value.written:
        return "instruction"
    if value.launched:
        return "launch"
    return "unwritten" if value.untouched else "unrecorded"

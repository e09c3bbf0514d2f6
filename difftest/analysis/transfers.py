"""Explains a blamed tensor transfer, or the first one whose descriptor a blamed instruction changes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from difftest.analysis.blame import Blame, Twins
from difftest.analysis.observations import DescriptorField, ElementSide, Step, TileElement, Transfer
from difftest.analysis.tiles import Key, Moved, elements_of, masked_text
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Pipe
from difftest.semantics.tensor.descriptor import describe_registers, registers_of
from difftest.state.assumptions import Assumption
from difftest.trace.arrays import flags
from difftest.trace.header import Header
from difftest.trace.regions import name_address
from difftest.trace.row import Row, canonical
from difftest.trace.wave import CHUNK_ROWS, Wave

_FARTHEST = 8 * CHUNK_ROWS  # steps from a blamed instruction to a transfer that it feeds


class Described(NamedTuple):
    row: Row
    fields: dict[str, int]
    registers: set[str]


def _described(twins: Twins, side: int, row: Row) -> Described | None:
    """None if the row is no transfer, or the trace does not know its descriptor."""
    groups = registers_of(canonical(row.instruction))
    values = {name: twins.histories[side].before(row.position, name) for group in groups for name in group}
    if not values or not all(value.known for value in values.values()):
        return None
    words = {name: int(value.values[0]) for name, value in values.items()}
    return Described(row, describe_registers(groups, words), set(words))


def _transfers_from(wave: Wave, position: int) -> Iterator[Row]:
    for start in range(position - position % CHUNK_ROWS, min(position + _FARTHEST, wave.length), CHUNK_ROWS):
        texts = wave.chunk(start).batch["instruction"].fill_null("")
        transfers = [text for text in texts.unique().to_pylist() if facts_of(text).pipe is Pipe.TENSOR]
        places = start + np.flatnonzero(flags(pc.is_in(texts, pa.array(transfers, pa.string()))))
        yield from map(wave.row, places[places >= position].tolist())


def _feeds(blame: Blame, side: int, transfer: Described) -> bool:
    """Follows the differing registers forward. A register counts if any of its lanes does."""
    tainted = {difference.register for difference in blame.effects.registers}
    start = blame.pair.rows[side].position + (side != blame.pair.absent)
    for row in blame.twins.waves[side].rows(start, transfer.row.position):
        if row.reads is None or row.writes is None or not tainted:
            return False
        if tainted.isdisjoint(row.reads):
            tainted -= {register for register, write in row.writes.items() if write.scalar}
        else:
            tainted |= row.writes.keys()
    return not tainted.isdisjoint(transfer.registers)


def transfer_of(blame: Blame) -> tuple[Described, Described] | None:
    """The transfer on each side."""
    twins, pair = blame.twins, blame.pair
    is_blamed = facts_of(pair.text).pipe is Pipe.TENSOR
    if (is_blamed and pair.absent is not None) or not (is_blamed or blame.effects.registers):
        return None
    later = (_transfers_from(wave, row.position) for wave, row in zip(twins.waves, pair.rows, strict=True))
    for rows in [pair.rows] if is_blamed else zip(*later, strict=False):
        ours, theirs = (_described(twins, side, row) for side, row in enumerate(rows))
        if ours is None or theirs is None:
            return None
        if is_blamed:
            return ours, theirs
        if any(field.differs for field in _fields(twins, ours, theirs)):
            return (ours, theirs) if _feeds(blame, 0, ours) or _feeds(blame, 1, theirs) else None
    return None


def explain(twins: Twins, sides: tuple[Described, Described], steps: tuple[Step, Step]) -> Transfer:
    ours, theirs = (elements_of(row, fields, facts_of(row.instruction).is_load) for row, fields, _ in sides)
    first, second = ("unknown" if each is None else masked_text(each) for each in (ours, theirs))
    differing = list(_differing(twins, ours, theirs)) if ours is not None and theirs is not None else []
    element = None
    if differing and ours is not None and theirs is not None:
        key = differing[0]
        left, right = (_side(header, each.get(key)) for header, each in zip(twins.headers, (ours, theirs), strict=True))
        element = TileElement(key[0], key[1:], (left, right))
    return Transfer(steps, tuple(_fields(twins, *sides)), (first, second), len(differing), element)


def open_choices(transfer: Transfer | None) -> tuple[str, ...]:
    """With one descriptor, sides that mask a later pass differently may only have read conflicting sources."""
    if not transfer or not transfer.element or any(field.differs for field in transfer.fields):
        return ()
    fates = {side.fate for side in transfer.element.sides if side}
    return (Assumption.ITERATE_BOUNDS.value,) * (transfer.element.iteration > 0 and fates == {"moved", "masked"})


def _fields(twins: Twins, ours: Described, theirs: Described) -> Iterator[DescriptorField]:
    for name in ours.fields | theirs.fields:
        values = ours.fields.get(name), theirs.fields.get(name)
        first, second = (_text(header, name, value) for header, value in zip(twins.headers, values, strict=True))
        yield DescriptorField(name, values, (first, second), first != second)


def _text(header: Header, name: str, value: int | None) -> str:
    if value is None:
        return "not in use"
    if name in ("global_addr", "lds_addr"):
        return name_address(header, name.removesuffix("_addr"), value)
    return f"{value:#x}" if value >= 1 << 12 else str(value)


def _differing(twins: Twins, ours: Mapping[Key, Moved], theirs: Mapping[Key, Moved]) -> Iterator[Key]:
    addresses = np.array([element.address for element in theirs.values()], np.uint64)
    translated = dict(zip(theirs, twins.relocation.translate(addresses).tolist(), strict=True))
    for key in {**ours, **theirs}:
        left, right = ours.get(key), theirs.get(key)
        if left is None or right is None or left.fate != right.fate:
            yield key
        elif left.fate != "not moved":
            is_elsewhere = left.lds != right.lds or (left.fate == "moved" and left.address != translated[key])
            if is_elsewhere or (left.value is not None and right.value is not None and left.value != right.value):
                yield key


def _side(header: Header, element: Moved | None) -> ElementSide | None:
    if element is None:
        return None
    address, lds = name_address(header, "global", element.address), name_address(header, "lds", element.lds)
    return ElementSide(element.fate, address, lds, None if element.value is None else f"0x{element.value[::-1].hex()}")

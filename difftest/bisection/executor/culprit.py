"""From a bracket to the blamed instruction, and how sure that is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from difftest.analysis.describe import (
    STEPS_AFTER,
    STEPS_BEFORE,
    differing_addresses,
    memory_differences,
    site_at,
)
from difftest.analysis.effects import MemoryDifference, first_lane_of_mask
from difftest.analysis.observations import Difference, DivergenceKind, Operand, Site, Step
from difftest.analysis.remarks import Alignment, OtherMode, Race, Remark, Unseen
from difftest.analysis.rounding import within_bound
from difftest.bisection.executor.gaps import bytes_of_side
from difftest.bisection.executor.prober import Prober, Snapshot
from difftest.bisection.executor.search import Bracket
from difftest.semantics.catalog import facts_of
from difftest.trace.arrays import Array, lanes_of
from difftest.trace.executed import Executed


class Culprit(NamedTuple):
    row: Executed
    steps: int  # that its wave took between the two cuts


def find_culprit(prober: Prober, bracket: Bracket, lead: int) -> Culprit:
    """The first step between the cuts that wrote something which differs; failing that, the first step."""
    gap, between = bracket.gap, dict(enumerate(bracket.steps(prober.paths)))
    for wave, rows in between.items():
        for row in rows:
            if row.writes.keys() & gap.registers.get(wave, {}).keys() or _spoiled_lanes(prober, row, bracket):
                return Culprit(row, len(rows))
    wave = next(wave for wave in (*gap.registers, *gap.strayed, lead, *between) if between[wave])
    rows = between[wave] if gap.registers or gap.strayed else max((between[wave], *between.values()), key=len)
    return Culprit(rows[0], len(rows))


def _spoiled_lanes(prober: Prober, row: Executed, bracket: Bracket) -> set[int]:
    """Those whose stores left other bytes; -1 stands for the whole wave."""
    lanes = set[int]()
    for place, offsets in bracket.gap.memory.items():
        spoiled = set(offsets.tolist())
        lanes.update(lane for offset, lane in _lanes_by_offset(prober, row, place) if offset in spoiled)
    return lanes


def is_rounding(bracket: Bracket, row: Executed) -> bool:
    good, (_, ours, theirs, *_), gap = bracket
    if gap.memory or gap.strayed or not isinstance(theirs, Snapshot):
        return False
    for wave, differing in gap.registers.items():
        if not differing.keys() <= row.writes.keys() <= ours.registers[wave].keys():
            return False
        results = {name: ours.registers[wave][name] for name in row.writes}
        inputs = good.ours.registers.get(wave, {})
        close = within_bound(row.instruction, results, theirs.registers[wave], inputs.get)
        if not all(map(np.all, close.values())):
            return False
    return True


def step_in(dispatch: int, row: Executed) -> Step:
    _, workgroup, wave = row.key
    return Step(
        dispatch=dispatch, workgroup=workgroup, wave=wave, step=row.step, pc=row.pc, instruction=row.instruction
    )


def hidden_inputs(prober: Prober, bracket: Bracket, culprit: Culprit) -> Iterator[Remark]:
    """Why equal dumps before the instruction do not prove that its inputs were equal."""
    (good, bad, gap), row = bracket, culprit.row
    path, spaces = prober.paths[row.key.wave], {access.space for access in row.memory if not access.store} - {"scratch"}
    if gap.crash:
        yield Unseen("no-dump", crash=gap.crash)
    elif gap.strayed and not facts_of(row.instruction).is_transfer:
        yield Unseen("no-next-step")
    if culprit.steps > 1:
        yield Alignment("inseparable", others=culprit.steps - 1)
    assert isinstance(good.theirs, Snapshot)
    ours, theirs = (side.registers.get(row.key.wave, {}) for side in (good.ours, good.theirs))
    unsaved = {"mode", *(() if prober.plan.lanes == 64 else ["exec_hi"])}
    for name in dict.fromkeys([*row.reads, *gap.registers.get(row.key.wave, ())]):
        if name not in unsaved and not (name in ours and np.array_equal(ours[name], theirs[name])):
            yield Unseen("register", register=name)
    if prober.plan.sets_banks and not prober.plan.mode_keeper and not facts_of(row.instruction).is_scalar:
        yield OtherMode("banks")
    others = [other.cut_at(bad.site) - other.cut_at(good.site) for other in prober.paths if other is not path]
    if (spaces or gap.memory) and any(steps not in (0, 1) for steps in others):
        yield Race("other-waves")
    if "global" in spaces and not prober.scope.alone:
        yield Unseen("undumped-memory")
    facts = facts_of(row.instruction)
    if facts.is_atomic and (row.writes or facts.space != "lds" or not facts.commutes):
        yield Race("atomic")


def describe(prober: Prober, bracket: Bracket, row: Executed, dispatch: int) -> Site:
    gap, path = bracket.gap, prober.paths[row.key.wave]
    differences, lanes = list(_register_differences(bracket, row)), set(_register_lanes(bracket, row))
    kind: DivergenceKind = "value"
    differing = gap.registers.get(row.key.wave, {})
    # What a transfer does not write itself comes from the other code that it led to.
    is_detour = facts_of(row.instruction).is_transfer and not (differing and differing.keys() <= row.writes.keys())
    if gap.crash or gap.strayed or is_detour:
        kind = "address" if row.memory else "control"
        differences, lanes = [Difference("outcome", None, ("goes on", gap.crash or "goes another way"))], set()
    elif any(name.startswith("exec") for name in differing):
        kind = "exec"
    words = list(_memory_differences(prober, bracket, row)) if kind == "value" else []
    if row.memory and any(difference.lane is None for difference in words) and not facts_of(row.instruction).is_scalar:
        kind = "address"
    lanes |= _spoiled_lanes(prober, row, bracket) - {-1}
    differences += words
    before = bracket.good.ours.registers.get(row.key.wave, {})
    context = tuple(
        step_in(dispatch, each) for each in path.rows[max(row.step - STEPS_BEFORE, 0) : row.step + STEPS_AFTER + 1]
    )
    step = step_in(dispatch, row)
    return site_at(
        step,
        kind,
        differences,
        (difference.location for difference in words),
        lanes=tuple(sorted(lanes)),
        kernel=prober.plan.kernel.name,
        wave_size=prober.plan.lanes,
        exec=row.exec,
        other=step,
        operands=tuple(_operand(name, before.get(name), path.rows[: row.step], dispatch) for name in row.reads),
        context=(context, context[: min(row.step, STEPS_BEFORE) + 1]),
    )


def with_survey(prober: Prober, found: Site, stores: MemoryDifference) -> Site:
    """Puts what each lane stores in place of what the dump shows. A store far astray may have gone unseen."""
    headers = [prober.header] * 2
    differences = list(memory_differences(headers, stores, absent="nothing seen"))
    lanes = tuple(sorted({*stores.misplaced.tolist(), *lanes_of(stores.unequal_lanes)}))
    kind: DivergenceKind = "address" if len(stores.misplaced) else "value"
    return site_at(found, kind, differences, differing_addresses(headers, stores), lanes=lanes)


def _operand(name: str, values: Array | None, earlier: list[Executed], dispatch: int) -> Operand:
    producer = next((step_in(dispatch, row) for row in reversed(earlier) if name in row.writes), None)
    listed = () if values is None else tuple(values.tolist())
    return Operand(name, listed, "instruction" if producer else "launch", producer)


def register_sides(bracket: Bracket, row: Executed) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each differing register of the row's wave: its name, the differing lanes, and both sides' values."""
    ours, theirs, gap = bracket.bad.ours, bracket.bad.theirs, bracket.gap
    for name, flags in gap.registers.get(row.key.wave, {}).items():
        assert isinstance(theirs, Snapshot)
        yield name, np.flatnonzero(flags), ours.registers[row.key.wave][name], theirs.registers[row.key.wave][name]


def _register_differences(bracket: Bracket, row: Executed) -> Iterator[Difference]:
    for name, lanes, ours, theirs in register_sides(bracket, row):
        before = bracket.good.ours.registers.get(row.key.wave, {}).get(name)
        for lane in lanes.tolist():
            values = f"{ours[lane]:#010x}", f"{theirs[lane]:#010x}"
            previous = None if before is None else f"{before[lane]:#010x}"
            yield Difference(name, lane if len(ours) > 1 else None, values, previous)


def _register_lanes(bracket: Bracket, row: Executed) -> Iterator[int]:
    written = {*row.writes, *bracket.gap.registers.get(row.key.wave, ())}
    for name, lanes, ours, theirs in register_sides(bracket, row):
        if len(ours) > 1:
            yield from lanes.tolist()
        elif (first := first_lane_of_mask(row.instruction, written, name)) is not None:
            yield from lanes_of(int(ours[0] ^ theirs[0]) << first)


def _memory_differences(prober: Prober, bracket: Bracket, row: Executed) -> Iterator[Difference]:
    """By aligned dwords, leaving out other waves'. One that the emulator does not store here has no lane."""
    peers = [each for rows in bracket.steps(prober.paths) for each in rows[:1] if each.key != row.key]
    for place, offsets in bracket.gap.memory.items():
        sides = [bytes_of_side(bracket.bad, side, place) for side in (0, 1)]
        lanes = dict(_lanes_by_offset(prober, row, place))
        theirs = {offset for peer in peers for offset, _ in _lanes_by_offset(prober, peer, place)}
        words: dict[int, int | None] = {}
        for offset in offsets.tolist():
            if offset in lanes or offset not in theirs:
                words.setdefault(offset & ~3, lanes.get(offset))
        for word, lane in words.items():
            first, second = (f"0x{side[word : word + 4][::-1].tobytes().hex()}" for side in sides)
            yield Difference(f"{place or 'lds'}+{word:#x}", None if lane == -1 else lane, (first, second))


def _lanes_by_offset(prober: Prober, row: Executed, place: str | None) -> Iterator[tuple[int, int]]:
    """The lane that stores each byte, by its offset in a buffer or in LDS."""
    base = prober.address_of(place)
    for access in row.memory:
        if access.store and access.space == ("lds" if place is None else "global"):
            for lane, address in zip(access.lanes.tolist(), access.addresses.tolist(), strict=True):
                yield from ((address - base + nth, lane) for nth in range(access.size))

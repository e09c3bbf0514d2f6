"""Inputs that no instruction names: what a dispatch was given, and how its waves started."""

from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from difftest.analysis.blame import Blame, Twins
from difftest.analysis.remarks import Note, OtherStart, Remark
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action
from difftest.state import mode
from difftest.trace.header import DispatchInfo
from difftest.trace.regions import region_near

_NAMES = {
    "target": "the target",
    "wave_size": "the wave size",
    "workgroups": "the number of workgroups",
    "workgroup_size": "the workgroup size",
    "work_items": "the grid in work-items",
    "cluster": "the cluster size",
    "lds": "the size of LDS in bytes",
    "scratch": "the size of scratch in bytes",
    "vgprs": "the number of VGPRs",
    "agprs": "the number of AGPRs",
    "named_barriers": "the number of named barriers",
    "sram_ecc": "SRAM ECC",
}
_ALLOCATIONS = "scratch", "vgprs", "agprs", "named_barriers"  # a wave that goes past one of these faults

_DENORMALS = "flushed", "flushed in results", "flushed in inputs", "kept"
_ROUNDINGS = "to nearest even", "upward", "downward", "toward zero"
_MODE_FIELDS = (  # each with its mask, and the names of its values
    ("MODE for f32 rounding", 0x03, _ROUNDINGS),
    ("MODE for f16 and f64 rounding", 0x0C, _ROUNDINGS),
    ("MODE for f32 denormals", 0x30, _DENORMALS),
    ("MODE for f16 and f64 denormals", 0xC0, _DENORMALS),
    ("MODE.DX10_CLAMP", mode.DX10_CLAMP, ("off", "on")),
    ("MODE.IEEE", mode.IEEE, ("off", "on")),
    ("MODE.FP16_OVFL", mode.FP16_OVERFLOW, ("off", "on")),
)


def start_notes(ours: Sequence[DispatchInfo], theirs: Sequence[DispatchInfo]) -> Iterator[Remark]:
    """On the first dispatch that starts differently. Builds seldom allocate alike, so that alone is not worth one."""
    for number, (left, right) in enumerate(zip(ours, theirs, strict=False)):
        found = [each for key, each in _differences(left, right).items() if key not in _ALLOCATIONS]
        found += _mode_differences(left.start.mode, right.start.mode) if left.start and right.start else ()
        yield from (Note("other-start", dispatch=number, difference=each) for each in found)
        if found:
            return


def start_doubts(blame: Blame) -> Iterator[Remark]:
    """The differences in how the sides started that can have reached this row."""
    twins, facts = blame.twins, facts_of(blame.pair.text)
    differences = _differences(*(wave.dispatch for wave in twins.waves))
    keys = ["target", *_ALLOCATIONS * blame.effects.one_faulted]
    keys += ["sram_ecc"] * (facts.action is Action.LOAD and facts.half is not None)
    yield from (differences[key] for key in keys if key in differences)
    if facts.obeys_float_mode:
        rows = zip(twins.histories, blame.pair.rows, strict=True)
        ours, theirs = (history.before(row.position, "mode") for history, row in rows)
        if ours.defined and theirs.defined:
            yield from _mode_differences(int(ours.values[0]), int(theirs.values[0]))
    for side, row in blame.pair.present:
        for access in row.memory or ():
            if len(access.addresses) and access.space != "scratch":
                yield from _shorter_memory(blame, side, access.space, int(access.addresses.max()) + access.size - 1)


def _shorter_memory(blame: Blame, side: int, space: str, address: int) -> Iterator[Remark]:
    """If this side reaches a byte that only one of them has."""
    twins = blame.twins
    if space == "lds":
        ours, theirs = (wave.dispatch.start for wave in twins.waves)
        if ours and theirs:
            if min(ours.lds, theirs.lds) <= address < max(ours.lds, theirs.lds):
                yield _difference(_NAMES["lds"], ours.lds, theirs.lds)
        elif blame.kind == "address" and _is_one_emulator(twins) and not twins.changed(blame.pair):
            yield OtherStart("unknown-lds")
    elif region := region_near(twins.headers[side], address):
        sizes = [each.size for header in twins.headers for each in header.regions if each.name == region.name]
        if region.dtype and len(set(sizes)) == 2 and address - region.address >= min(sizes):
            yield _difference(f"the size of {region.name} in bytes", *sizes)


def _is_one_emulator(twins: Twins) -> bool:
    ours, theirs = twins.headers
    return ours.producer == theirs.producer == "difftest" and ours.faults == theirs.faults


def _differences(ours: DispatchInfo, theirs: DispatchInfo) -> dict[str, Remark]:
    """Of what both headers say."""
    left, right = (
        asdict(each) | (asdict(each.start) if each.start else {}) | {"target": each.target.partition(":")[0]}
        for each in (ours, theirs)
    )
    keys = (key for key in _NAMES if key in left and key in right and left[key] != right[key])
    return {key: _difference(_NAMES[key], left[key], right[key]) for key in keys}


def _mode_differences(ours: int, theirs: int) -> Iterator[Remark]:
    for name, mask, values in _MODE_FIELDS:
        if (ours ^ theirs) & mask:
            yield _difference(name, *(values[(each & mask) // (mask & -mask)] for each in (ours, theirs)))


def _difference(what: str, ours: object, theirs: object) -> Remark:
    return OtherStart("value", what=what, ours=_text(ours), theirs=_text(theirs))


def _text(value: object) -> str:
    match value:
        case None:
            return "whole workgroups"
        case bool():
            return "on" if value else "off"
        case int():
            return f"{value:,}"
    return str(list(value) if isinstance(value, tuple) else value)

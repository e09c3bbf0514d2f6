"""The calls that were inlined, from DWARF."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

_MOST_BYTES = 1 << 20  # of DWARF's entries; more would take many seconds to read
_MOST_CALLS = 200_000


class InlinedCall(NamedTuple):
    pcs: range
    unit: int  # by its offset
    file: int
    line: int


def inlined_calls(dwarf: Any) -> list[InlinedCall]:
    """A call comes before those inside it."""
    return list(islice(_calls(dwarf), _MOST_CALLS)) if dwarf.debug_info_sec.size <= _MOST_BYTES else []


def _calls(dwarf: Any) -> Iterator[InlinedCall]:
    for unit in dwarf.iter_CUs():
        for entry in islice(unit.iter_DIEs(), min(unit.size, _MOST_BYTES)):  # damaged siblings can form a loop
            if entry.tag == "DW_TAG_inlined_subroutine" and "DW_AT_call_line" in entry.attributes:
                file, line = (entry.attributes[name].value for name in ("DW_AT_call_file", "DW_AT_call_line"))
                yield from (InlinedCall(pcs, unit.cu_offset, file, line) for pcs in _ranges(dwarf, unit, entry))


def _ranges(dwarf: Any, unit: Any, entry: Any) -> Iterator[range]:
    if low := entry.attributes.get("DW_AT_low_pc"):
        high = entry.attributes["DW_AT_high_pc"]
        yield range(low.value, high.value + low.value * high.form.startswith("DW_FORM_data"))
    elif listed := entry.attributes.get("DW_AT_ranges"):
        base = getattr(unit.get_top_DIE().attributes.get("DW_AT_low_pc"), "value", 0)
        for each in dwarf.range_lists().get_range_list_at_offset(listed.value, unit):
            if hasattr(each, "base_address"):
                base = each.base_address
            else:
                start = 0 if each.is_absolute else base
                yield range(start + each.begin_offset, start + each.end_offset)

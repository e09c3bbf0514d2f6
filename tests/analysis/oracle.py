"""Says where two of the emulator's traces differ, in plain Python and with no code of the analysis."""

from functools import reduce
from itertools import zip_longest
from operator import and_

import pyarrow.compute as pc

_KEY = ["dispatch", "workgroup_x", "workgroup_y", "workgroup_z", "wave"]


def first_differences(left, right, padding=()):
    """For each wave that differs, the step in `left` at which it first does. Rows at the `padding` pcs are left out."""
    ours, theirs = _by_wave(left, padding), _by_wave(right, padding)
    found = dict.fromkeys(ours.keys() ^ theirs.keys(), 0)
    for key in ours.keys() & theirs.keys():
        if not ours[key].equals(theirs[key]):
            pairs = enumerate(zip_longest(_effects(ours[key]), _effects(theirs[key])))
            if (step := next((step for step, (first, second) in pairs if first != second), None)) is not None:
                found[key] = step
    return found


def _by_wave(table, padding):
    table = table.filter(~pc.field("pc").isin(padding)) if padding else table
    waves = {}
    for key in table.group_by(_KEY).aggregate([]).to_pylist():
        rows = table.filter(reduce(and_, (pc.field(name) == value for name, value in key.items())))
        waves[tuple(key[name] for name in _KEY)] = rows.select(["pc", "state", "writes", "memory", "end"])
    return waves


def _effects(rows):
    """Each row's pc, the lanes whose contents it changed or wrote for the first time, its accesses and its end."""
    held = {}
    for batch in rows.to_batches(64):
        for row in batch.to_pylist():
            for entry in row["state"] or ():
                held[entry["register"]] = dict(enumerate(entry["values"]))
            changes = {}
            for entry in row["writes"]:
                register, mask = held.setdefault(entry["register"], {}), entry["lanes"] if entry["values"][1:] else 1
                written = {lane: value for lane, value in enumerate(entry["values"]) if mask >> lane & 1}
                if changed := written.items() - register.items():
                    changes[entry["register"]] = changed
                register.update(written)
            accesses = [access for access in row["memory"] if access["lanes"] or len(access["addresses"]) == 1]
            yield row["pc"], changes, accesses, row["end"]

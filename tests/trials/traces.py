"""`compare` has the full traces of a real kernel, with and without one fault. It should blame exactly that."""

import random
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from msgspec import structs

from difftest import Trace, compare
from difftest.machine.intervention import Intervention
from tests.analysis.oracle import first_differences
from tests.analysis.subjects import SUBJECTS, record, subject_named
from tests.trials import Grade, Result, certainty_of, grade_of_failure
from tests.trials.mutations import drawn_mutations, first_supported


class Corruption(NamedTuple):
    """One flipped bit in one result of a row."""

    row: dict
    index: int  # of the row's store, or of its write if it stores nothing
    lane: int | None  # None for a scalar
    bit: int

    @property
    def place(self):
        row = self.row
        return row["dispatch"], (row["workgroup_x"], row["workgroup_y"], row["workgroup_z"]), row["wave"], row["step"]

    def act(self, view):
        if any(access["store"] for access in self.row["memory"]):
            access = self.row["memory"][self.index]
            data = bytearray(access["data"])
            data[(self.lane or 0) * access["size"] + self.bit // 8] ^= 1 << self.bit % 8
            view.set_stored(self.index, bytes(data))
        else:
            write = self.row["writes"][self.index]
            values = np.array(write["values"], np.uint32)
            values[self.lane or 0] ^= 1 << self.bit
            view.set_register(write["register"], values)

    def __str__(self):
        return f"`{self.row['instruction']}` at {self.place} with bit {self.bit} of lane {self.lane} flipped"


def _stores_to_lds(table):
    accesses = table["memory"].combine_chunks()
    spaces, stores, *_ = accesses.flatten().flatten()
    table = table.take(pc.unique(accesses.value_parent_indices().filter(pc.and_(pc.equal(spaces, "lds"), stores))))
    return table.filter(pc.field("wave") > 0) or table


def drawn_corruptions(subject, generator):
    """A third of them are stores to LDS by a wave other than the first."""
    for _ in range(1000):
        table = _stores_to_lds(subject.table) if generator.random() < 1 / 3 else subject.table
        row = table.slice(generator.randrange(len(table)), 1).to_pylist()[0]
        stores = [(index, access) for index, access in enumerate(row["memory"]) if access["store"]]
        if not (stores or row["writes"]):
            continue
        index, entry = generator.choice(stores or list(enumerate(row["writes"])))
        count = len(entry["addresses" if stores else "values"])
        if lanes := [lane for lane in range(count) if count == 1 or entry["lanes"] >> lane & 1]:
            lane = generator.choice(lanes) if count > 1 else None
            if stores:
                bit = 8 * generator.randrange(entry["size"]) + generator.randrange(8)
            else:
                bit = generator.randrange(1 if entry["register"] == "scc" else 32)
            yield Corruption(row, index, lane, bit)


def faulty_trace(subject, fault):
    options = {"regions": subject.trace.header.regions, "max_instructions": 3 * len(subject.table)}
    if isinstance(fault, Corruption):
        return record(subject.workload, [Intervention(*fault.place, fault.act)], **options)[0]
    return record(fault.workload, **options)[0]


def _is_exact(found, fault, differences):
    if isinstance(fault, Corruption):
        has_lane = fault.lane is None or found.lanes == (fault.lane,)
        place = found.dispatch, found.workgroup, found.wave, found.step
        return (place, found.pc, found.certainty) == (fault.place, fault.row["pc"], "proved") and has_lane
    if not fault.is_at(found):
        return False
    if "s_barrier" in f"{found.instruction} {found.other.instruction}":  # it shows in other rows, or as a deadlock
        return True
    # A branch that goes elsewhere shows in the next row's pc.
    step = differences.get((found.dispatch, *found.workgroup, found.wave))
    return found.certainty == "proved" and step in (found.step, found.step + (found.kind == "control"))


def _grade(subject, fault, trace, verdict):
    is_corruption = isinstance(fault, Corruption)
    differences = first_differences(subject.table, trace.to_arrow(), () if is_corruption else fault.padding)
    assert differences or not is_corruption, f"the oracle does not see {fault}"
    if not differences and verdict.verdict == "agree":
        return Grade.HARMLESS
    if not (differences and (found := verdict.divergence) and _is_exact(found, fault, differences)):
        return grade_of_failure(verdict)
    unordered = Trace.from_batches(structs.replace(trace.header, sequential=False), [*trace.batches()][::-1])
    mirrored = compare(unordered, subject.trace)
    is_same = (other := mirrored.divergence) and (other.dispatch, other.pc) == (found.dispatch, found.pc)
    return Grade.RIGHT if is_same else grade_of_failure(mirrored)


def judged(subject, fault, trace):
    """The verdict and its result. A right one names the same instruction with the sides swapped and rows reordered."""
    verdict = compare(subject.trace, trace)
    grade, tags = _grade(subject, fault, trace, verdict), (certainty_of(verdict),) * bool(verdict.divergence)
    return verdict, Result(grade, f"{subject.name}: {fault}", verdict.summary, tags)


def trial(seed, number):
    """Each subject in turn gets a changed instruction, and then a corrupted result."""
    rounds, place = divmod(number, 2 * len(SUBJECTS))
    subject = subject_named(SUBJECTS[place // 2], seed)
    kind, draw = ("corrupted_result", drawn_corruptions) if place % 2 else ("changed_instruction", drawn_mutations)
    faults = draw(subject, random.Random(f"{seed} {subject.name} {kind} {rounds}"))
    return judged(subject, *first_supported(faults, lambda fault: (fault, faulty_trace(subject, fault))))[1]

"""The plain values that evidence is made of. Their fields are keys of the JSON report."""

from typing import ClassVar, Literal

import msgspec

from difftest.wording import wave_name
from difftest.workload.noise import MeasuredNoise

DivergenceKind = Literal["value", "address", "exec", "control"]
Origin = Literal["instruction", "launch", "unwritten", "unrecorded"]
ElementFate = Literal["moved", "masked", "not moved"]

SYNCHRONISATION = "synchronisation"  # what differs when a barrier is blamed


class Step(msgspec.Struct, frozen=True, kw_only=True):
    """One execution of one instruction."""

    dispatch: int
    workgroup: tuple[int, int, int]
    wave: int
    step: int
    pc: int | None
    instruction: str | None

    @property
    def place(self) -> str:
        return f"step {self.step} of {wave_name(self.dispatch, self.workgroup, self.wave)}"

    def as_step(self) -> "Step":
        """Without the fields that a subclass adds."""
        return Step(**{name: getattr(self, name) for name in Step.__struct_fields__})


class Difference(msgspec.Struct, frozen=True):
    """One thing that the instruction did differently."""

    location: str  # a register, or memory as buffer plus offset
    lane: int | None
    values: tuple[str, str]  # one for each side: hex, an address, or words such as "not written"
    previous: str | None = None  # what a register held before, on the first side


class Operand(msgspec.Struct, frozen=True):
    """An input of the blamed instruction."""

    register: str
    values: tuple[int, ...]  # one for each lane, or one for a scalar register; empty if unknown
    origin: Origin
    producer: Step | None = None  # if its origin is an instruction
    other_values: tuple[int, ...] = ()  # the second side's, if they differ
    sides: tuple[int, ...] = (0, 1)  # the sides whose instruction reads it
    meanings: tuple[str, ...] = ()  # of `values`, as numbers or as buffer plus offset; a pair's stand at its first
    other_meanings: tuple[str, ...] = ()


class DescriptorField(msgspec.Struct, frozen=True):
    name: str
    values: tuple[int | None, int | None]  # None on a side whose mode has no such field
    texts: tuple[str, str]  # with an address as buffer plus offset
    differs: bool


class ElementSide(msgspec.Struct, frozen=True):
    fate: ElementFate
    address: str  # in global memory
    lds: str
    value: str | None


class TileElement(msgspec.Struct, frozen=True):
    iteration: int  # the pass of an iterating transfer
    coordinates: tuple[int, ...]  # in the tile, from x0 up
    sides: tuple[ElementSide | None, ElementSide | None]  # None where the tile has no such element

    @property
    def name(self) -> str:
        place = ", ".join(f"x{dimension}={x}" for dimension, x in enumerate(self.coordinates))
        return f"tile element ({place})" + f" of pass {self.iteration}" * bool(self.iteration)


class Transfer(msgspec.Struct, frozen=True):
    """A tensor transfer, as each side made it."""

    steps: tuple[Step, Step]
    fields: tuple[DescriptorField, ...]
    masked: tuple[str, str]  # how many elements lay outside the tensor, and which
    differing_elements: int
    element: TileElement | None  # the first of them


class Site(Step, frozen=True, kw_only=True):
    """The blamed instruction, placed as on the first side."""

    kind: DivergenceKind
    lanes: tuple[int, ...] = ()
    addresses: tuple[str, ...] = ()  # as buffer plus offset
    kernel: str = ""
    wave_size: int = 64
    exec: int | None = None
    dtype: str | None = None  # of the differing values, where the instruction or the buffer tells
    other: Step | None = None  # the same place on the second side
    changed: bool = False  # the second side has another instruction there, or none
    only_on: int | None = None  # the side that has the instruction, if only one does; the place is then that side's
    differences: tuple[Difference, ...] = ()
    unlisted_differences: int = 0
    operands: tuple[Operand, ...] = ()
    symptom: Step | None = None  # where the difference first shows, if that is not the blamed instruction
    context: tuple[tuple[Step, ...], tuple[Step, ...]] = ((), ())  # the wave's steps around it, on each side
    transfer: Transfer | None = None  # the blamed instruction, or the first transfer whose descriptor it changes

    @property
    def feeds_transfer(self) -> bool:
        return self.transfer is not None and self.transfer.steps[0] != self.as_step()


class Link(Step, frozen=True, kw_only=True):
    """An instruction in an element's history, at the latest execution that counts."""

    executions: int  # that count
    lanes: tuple[int, ...]
    result: str  # what it passed on, in the first of those lanes
    steers: bool  # it gives an address, a mask or a branch, and no part of the value
    crossing: str = ""  # how its result gets to another wave or dispatch
    source: str = ""  # file:line, where the code object has DWARF
    unmatched: bool = False  # the other side's history has no such value


class Slice(msgspec.Struct, frozen=True, kw_only=True):
    """The instructions behind one element, latest first. The first is its store; there are none if it has no store."""

    side: str
    element: str
    value: str
    links: tuple[Link, ...] = ()
    inputs: tuple[str, ...] = ()  # the initial memory that its value comes from
    complete: bool = True  # false if the history goes on in workgroups that were not followed
    space: Literal["buffer", "lds", "register"] = "buffer"  # of the element; the others have no value if unwritten


class Pattern(msgspec.Struct, frozen=True, kw_only=True):
    """Where a buffer differs between the sides."""

    buffer: str
    elements: int
    wrong: int
    where: str
    first: str  # an element, such as c[3,17]
    values: tuple[str, str]  # of that element, on each side
    tolerance: str
    noise: MeasuredNoise | None = None  # if the default tolerance had to measure it


class Suspect(msgspec.Struct, frozen=True, kw_only=True):
    """An instruction that could have made the outputs differ."""

    dispatch: int
    pc: int
    instruction: str
    score: float  # its share of the suspicion, from 0 to 1
    reason: str
    side: int = 0  # whose code it is in
    change: str | None = None  # an instruction in its place with which the sides agree


class NonFinite(Step, frozen=True, kw_only=True):
    """The execution that made a NaN or an infinity which an element holds, or which led to that."""

    element: str
    value: str  # nan, inf or -inf
    lane: int | None
    operands: tuple[tuple[str, str], ...] = ()  # each register, with its value in that lane
    loaded_from: str = ""  # if it was in memory from the start
    source: str = ""  # file:line, where the code object has DWARF


class Launch(msgspec.Struct, frozen=True):
    """A dispatch of the first side."""

    kernel: str
    target: str
    wave_size: int
    workgroups: tuple[int, int, int]
    workgroup_size: tuple[int, int, int]


class Source(msgspec.Struct, frozen=True):
    """The line that an instruction was compiled from."""

    side: int
    dispatch: int
    pc: int
    file: str
    line: int
    text: str  # as the file has it now; empty if it is not to be found

    @property
    def short(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"


class OutputMap(msgspec.Struct, frozen=True, kw_only=True):
    """A wrong buffer as a grid of cells, each standing for its worst element. Only the page shows it."""

    LEVELS: ClassVar = (
        "equal", "within tolerance", "off by under 0.1%", "off by under 10%", "off by under 100%",
        "off by 100% or more", "NaN or infinite", "poison",
    )  # fmt: skip

    buffer: str
    dtype: str
    shape: tuple[int, ...]
    labels: tuple[str, str]  # of the two values
    width: int  # elements in a row
    cell: tuple[int, int]  # rows and columns of elements in a cell
    columns: int  # of cells
    places: tuple[int, ...]  # for each cell, its element in C order
    levels: tuple[int, ...]  # index LEVELS; -1 past the buffer's end
    values: tuple[tuple[str, str], ...]
    writers: tuple[tuple[int, int] | None, ...]  # an index into `stores`, and a lane or -1
    stores: tuple[Step, ...] | None  # None if they were not traced
    wrong_by_wave: tuple[tuple[tuple[int, tuple[int, int, int], int], int], ...]  # by dispatch, workgroup and wave

    @property
    def first_wrong_store(self) -> Step | None:
        """Of the first wrong cell that something stored."""
        writers = (writer for writer, level in zip(self.writers, self.levels, strict=True) if writer and level > 1)
        return next((self.stores[index] for index, _ in writers if self.stores), None)

    def __repr__(self) -> str:
        return f"<OutputMap of {self.buffer}>"


class Coverage(msgspec.Struct, frozen=True, kw_only=True):
    """How much of two traces was compared."""

    instructions: int  # pairs of rows
    waves: int  # in common
    rows: tuple[int, int]
    unmatched_waves: tuple[int, int] = (0, 0)


class ProgramEnd(msgspec.Struct, frozen=True):
    status: int  # its exit status, or minus the signal that ended it
    dispatches: int  # of its own kernels


class Stats(msgspec.Struct, frozen=True):
    instructions: int = 0
    seconds: float = 0.0

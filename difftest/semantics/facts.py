"""What checkers and analyses may ask of an instruction. Each decorator of the semantics takes the fields of `Facts`."""

import re
from enum import Enum, Flag, IntEnum, auto
from typing import Any, Literal, NamedTuple

# The first type in a mnemonic is its result's, as in `v_cvt_f32_f16`.
_TYPE = re.compile(r"_(b?f|fp|[biu])(\d+)(?:f32)?(?=_|$)")
_FLOAT_TYPE = re.compile("f16|f32|f64|fp[468]|bf[68]")
_COMMUTING = "add", "and", "or", "xor", "inc", "dec", "min", "max", "smin", "smax", "float min", "float max"

Pipe = Enum("Pipe", "SALU VALU TRANSCENDENTAL DOT MATRIX SMEM LDS VMEM TENSOR")


class Action(Enum):
    UNKNOWN = auto()
    COMPUTE = auto()  # anything in registers that has no name below
    ADD = auto()  # or subtract, after any shift or multiplication of integers
    CARRY = auto()  # an addition that takes a carry in, or a multiplication that has one between its halves
    FMA = auto()
    COMPARE = auto()
    SELECT = auto()  # by a lane mask
    LOAD = auto()
    STORE = auto()
    ATOMIC = auto()
    COPY_TO_LDS = auto()
    COPY_FROM_LDS = auto()
    INVALIDATE = auto()
    WRITE_BACK = auto()
    HINT = auto()  # it changes nothing
    NOP = auto()  # which counts wait states
    WAIT = auto()
    SLEEP = auto()
    BARRIER = auto()  # a signal and a wait in one
    GRID_BARRIER = auto()
    MEMBERSHIP = auto()  # of a named barrier
    SIGNAL = auto()
    AWAIT = auto()
    SET_BANKS = auto()
    MESSAGE = auto()
    SYSTEM = auto()  # any other dealing with the hardware or the host


class Flow(Enum):
    NEXT = auto()
    BRANCH = auto()  # these three go a distance that they hold
    CONDITIONAL = auto()
    CALL = auto()
    LONG_BRANCH = auto()  # a distance in an operand
    JUMP = auto()  # to an address, as a return does
    INDIRECT_CALL = auto()
    END = auto()


class Lanes(Enum):
    """Which lanes of the sources a lane of the result comes from."""

    OWN = auto()
    BITS = auto()  # a scalar instruction that keeps each bit of a lane mask in its place
    ANY = auto()
    PERMUTED = auto()  # by the VALU
    FIRST = auto()  # the first active one
    READ_ONE = auto()  # src1 names the lane
    WRITE_ONE = auto()


class Implicit(Flag):
    """What an instruction reads or writes although no operand says so. EXEC as a mask of lanes goes without saying."""

    NOTHING = 0
    SCC = auto()
    VCC = auto()
    M0 = auto()
    EXEC = auto()
    MODE = auto()
    PC = auto()
    HARDWARE_REGISTER = auto()  # the one that simm16 names
    CLOCK = auto()  # or an id, or anything else that differs between machines
    DESTINATION = auto()  # read as a source
    SOURCE = auto()  # src0 is written


class Queue(IntEnum):
    """Where a memory instruction waits to complete, which decides its counter. Each is in order, but for SCALAR."""

    LOAD = 0  # stores too, on a target without a counter for them
    STORE = 1
    LDS = 2
    SCALAR = 3
    ASYNC_LOAD = 4  # its counter falls in order, but its writes to LDS land in any order
    ASYNC_STORE = 5
    TENSOR = 6
    NONE = 7


class Accuracy(NamedTuple):
    """How far a right result may be from the true one, and how we know."""

    evidence: str
    ulps: float = 0  # for an integer, units
    absolute: float = 0  # if that is more
    per_term: float = 0  # added for each product in a sum, as a share of the largest result, addend or product
    measured_on: tuple[str, ...] = ()  # if the manuals do not define the result, the targets where it is known


# Each has the arithmetic of a GPU whose results rocJITsu publishes.
RDNA3 = "gfx1100", "gfx1101", "gfx1102", "gfx1103"
RDNA4 = "gfx1200", "gfx1201", "gfx12-generic"
MEASURED_TARGETS = "gfx950", *RDNA3, *RDNA4

EXACT = Accuracy("the ISA manuals define the result")
MEASURED = Accuracy("the manuals are wrong or silent; rules that rocJITsu measured", measured_on=MEASURED_TARGETS)


class Terms(NamedTuple):
    """Of a dot or matrix product."""

    depth: int
    factors: tuple[str, str]  # their types
    rows: int = 1
    is_sparse: bool = False


class Facts(NamedTuple):
    pipe: Pipe = Pipe.VALU
    action: Action = Action.COMPUTE
    flow: Flow = Flow.NEXT
    branches_if: bool = True  # whether a conditional branch is taken when what it reads is not zero
    lanes: Lanes = Lanes.OWN
    reads: Implicit = Implicit.NOTHING
    writes: Implicit = Implicit.NOTHING
    merges: bool = False  # it may keep a part of its destination
    indexes: bool = False  # M0 moves its operands
    writes_lane_mask: bool = False  # to any scalar destination
    is_packed: bool = False  # op_sel and op_sel_hi choose what feeds each half of the result
    samples_m0: bool = False  # without waiting for the scalar unit to write it
    result: str | None = None  # the type of an element
    source: str | None = None  # and that of its sources
    obeys_float_mode: bool = False
    accuracy: Accuracy = EXACT
    terms: Terms | None = None
    space: Literal["global", "buffer", "flat", "scratch", "lds"] | None = None  # that its address is in
    size: int = 0  # the bytes of each lane, in a plain load or store
    half: int | None = None  # the one of its register that a 16-bit value has, if the mnemonic says
    has_two_addresses: bool = False
    transposes: int = 0  # elements of so many bits
    update: str = ""  # the operation of an atomic
    queue: Queue = Queue.NONE
    cache: Literal["scalar", "near", "far", "scoped"] | None = None  # that it invalidates or writes back
    also_writes_back: bool = False  # as it invalidates
    quirk: Literal["denormals", "prefetch"] | None = None  # a hardware bug is about this instruction alone
    awaits: tuple[str, ...] = ()  # the counters of a wait, from the high bits of simm16 down

    @property
    def is_scalar(self) -> bool:
        """It runs once for the wave, whatever EXEC holds."""
        return self.pipe in (Pipe.SALU, Pipe.SMEM, Pipe.TENSOR)

    @property
    def is_alu(self) -> bool:
        return self.pipe not in (Pipe.SMEM, Pipe.LDS, Pipe.VMEM, Pipe.TENSOR)

    @property
    def is_inert(self) -> bool:
        return self.action in (Action.HINT, Action.NOP, Action.WAIT, Action.SLEEP)

    @property
    def is_barrier(self) -> bool:
        return self.action in (Action.BARRIER, Action.MEMBERSHIP, Action.SIGNAL, Action.AWAIT)

    @property
    def is_transfer(self) -> bool:
        return self.flow is not Flow.NEXT

    @property
    def is_conditional(self) -> bool:
        return self.flow is Flow.CONDITIONAL

    @property
    def is_atomic(self) -> bool:
        return self.action is Action.ATOMIC

    @property
    def commutes(self) -> bool:
        """Any number of this atomic leave the same in memory, in any order."""
        return self.update in _COMMUTING

    @property
    def is_load(self) -> bool:
        """Or may be, if it is unknown."""
        return self.action in (Action.LOAD, Action.ATOMIC, Action.COPY_TO_LDS) or self._is_unknown_access

    @property
    def may_store(self) -> bool:
        stores = Action.STORE, Action.ATOMIC, Action.COPY_TO_LDS, Action.COPY_FROM_LDS
        return self.action in stores or self._is_unknown_access

    @property
    def _is_unknown_access(self) -> bool:
        return self.action is Action.UNKNOWN and self.pipe is not Pipe.VALU

    @property
    def crosses_lanes(self) -> bool:
        return self.lanes is not Lanes.OWN

    @property
    def is_approximate(self) -> bool:
        return self.accuracy.ulps > 0

    @property
    def reads_clock_or_id(self) -> bool:
        return Implicit.CLOCK in self.reads

    @property
    def reads_pc(self) -> bool:
        return Implicit.PC in self.reads

    @property
    def sets_mode(self) -> bool:
        return Implicit.MODE in self.writes

    @property
    def shown_type(self) -> str | None:
        """The result's type, where reading a register as that says more than its bits do."""
        return self.result if self.result in ("bf16", "f16", "f32", "f64", "i16", "u16", "i32", "u32") else None

    @property
    def is_repeatable(self) -> bool:
        """Its results follow from registers and memory, and it changes nothing else."""
        outward = Action.SLEEP, Action.INVALIDATE, Action.MESSAGE, Action.SYSTEM, Action.GRID_BARRIER, Action.UNKNOWN
        is_outward = self.action in outward or self.is_barrier or self.is_transfer
        return not (is_outward or self.reads & (Implicit.PC | Implicit.CLOCK | Implicit.HARDWARE_REGISTER))


_PIPES = {"s": Pipe.SALU, "v": Pipe.VALU, "ds": Pipe.LDS, "tensor": Pipe.TENSOR}
_SPACES = {"ds": "lds", "buffer": "buffer", "tbuffer": "buffer", "flat": "flat", "scratch": "scratch"}
_QUEUES = {Pipe.SMEM: Queue.SCALAR, Pipe.LDS: Queue.LDS, Pipe.VMEM: Queue.LOAD, Pipe.TENSOR: Queue.TENSOR}
_SCALAR_ACCESSES = Action.LOAD, Action.STORE, Action.ATOMIC, Action.INVALIDATE, Action.WRITE_BACK


def completed(name: str, declared: dict[str, Any]) -> Facts:
    """With the defaults that follow from the unit and the types that every mnemonic spells out."""
    unit, action, result = name.partition("_")[0], declared.get("action"), _TYPE.search(name)
    pipe = Pipe.SMEM if unit == "s" and action in _SCALAR_ACCESSES else _PIPES.get(unit, Pipe.VMEM)
    facts = Facts(declared.get("pipe", pipe), obeys_float_mode=bool(_FLOAT_TYPE.search(name)))
    implied: dict[str, Any] = {"lanes": Lanes.ANY if facts.is_scalar or facts.pipe is Pipe.MATRIX else Lanes.OWN}
    if result and action is not Action.COMPARE:
        implied |= {"result": result[1] + result[2], "merges": unit == "v" and int(result[2]) < 32 and "pk" not in name}
    if result and "mix" not in name:
        implied["source"] = "".join(_TYPE.findall(name)[-1])
    if not facts.is_alu and action is not Action.HINT:
        only_stores = facts.pipe is Pipe.VMEM and action in (Action.STORE, Action.WRITE_BACK)
        implied |= {"space": _SPACES.get(unit, "global"), "queue": Queue.STORE if only_stores else _QUEUES[facts.pipe]}
    return facts._replace(**implied | declared)

"""One wave executing one instruction, as its semantics see it: operands, modifiers, and ways to go on or stop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn

from difftest.errors import UnsupportedError
from difftest.isa import instruction as isa
from difftest.isa.targets import Target
from difftest.jit.control import Block, block, when
from difftest.jit.pointers import Pointer, table
from difftest.jit.values import (
    I32,
    U8,
    U32,
    U64,
    UNSIGNED,
    Bool,
    Int,
    V,
    Value,
    bits_of,
    from_bits,
    pair,
    select,
    split,
)
from difftest.state import flow, mode
from difftest.state.apertures import PRIVATE_APERTURE, SHARED_APERTURE
from difftest.state.assumptions import Assumption
from difftest.state.attempt import Attempt
from difftest.state.constants import INLINE_FLOATS, inline_float, widened_literal
from difftest.state.form import (
    HANDLER_BYTES,
    MOST_IRREGULAR,
    PATTERNS,
    SLOT_BYTES,
    SLOTS,
    AddressPattern,
    Arithmetic,
    Form,
    Origin,
    record_size,
)
from difftest.state.hooks import LaneAccess, Space
from difftest.state.records import (
    FIRST_VECTOR_ID,
    SCC_REGISTER,
    ZEROS,
    Barrier,
    Cluster,
    Exit,
    LaunchRecord,
    WaveRecord,
    Workgroup,
    vector_id,
)
from difftest.state.registers import WaveRegisters
from difftest.state.replaceable import Replacements

_APERTURES = {
    isa.SHARED_BASE: SHARED_APERTURE,
    isa.SHARED_LIMIT: SHARED_APERTURE | 0xFFFF_FFFF,
    isa.PRIVATE_BASE: PRIVATE_APERTURE,
    isa.PRIVATE_LIMIT: PRIVATE_APERTURE | 0xFFFF_FFFF,
    isa.FLAT_SCRATCH_BASE_LO: PRIVATE_APERTURE,
    isa.FLAT_SCRATCH_BASE_HI: PRIVATE_APERTURE >> 32,
}
_INDEXING_ENABLES = {"src0": 12, "src1": 13, "src2": 14, "vdst": 15}  # bits of M0


@dataclass(frozen=True)
class Hook:
    """How the recorder and checkers watch instructions. It emits IR into handlers, so an absent one costs nothing.

    Its repr is its key in the code cache. Registers are numbered as `records.FIRST_VECTOR_ID` says.
    """

    watches_alu: ClassVar[bool] = True  # if not, ALU instructions may be fused

    def emitting(self, step: "WaveStep") -> AbstractContextManager[object]:
        """Around all of the instruction's semantics."""
        return nullcontext()

    def read(self, step: "WaveStep", register: U32, dwords: int) -> None:
        """Before the instruction writes anything."""

    def wrote_scalars(self, step: "WaveStep", register: U32, dwords: int, values: Pointer) -> None:
        pass

    def wrote_vectors(self, step: "WaveStep", register: U32, dwords: int, values: Pointer, mask: U64) -> None:
        pass

    def storing(self, step: "WaveStep", addresses: Int, size: U32, mask: U64) -> None:
        """Before a store to global memory. A uniform address has mask 1."""

    def accessed_by_lane(self, step: "WaveStep", access: LaneAccess, store: bool) -> None:
        pass

    def accessed_by_wave(
        self, step: "WaveStep", space: Space, address: U64, size: U32, data: Pointer, store: bool
    ) -> None:
        pass

    def dropped(self, step: "WaveStep", space: Space, offsets: Int, size: U32, mask: U64, store: bool) -> None:
        """These lanes lie outside the workgroup's LDS, or before a Triton tensor. A uniform address has mask 1."""

    def read_unwritten(self, step: "WaveStep") -> None:
        """The access that follows has bytes outside every buffer."""

    def updating(self, step: "WaveStep") -> None:
        """The accesses that follow are one atomic update, made by the wave as a whole."""

    def arrived(self, step: "WaveStep", barrier: Barrier) -> None:
        """The wave signals or leaves a barrier, which has not counted that yet."""

    def awaits(self, step: "WaveStep", barrier: Barrier, completions: U64) -> None:
        """The wave's next record runs once the barrier has completed so many times."""

    def ordered(self, step: "WaveStep") -> None:
        """The instruction is an atomic or a coherent access, and its turn has come."""

    def ended(self, step: "WaveStep") -> None:
        pass


class Configuration(NamedTuple):
    """What a whole set of handlers is compiled for."""

    target: Target
    lanes: int
    sram_ecc: bool
    hooks: tuple[Hook, ...] = ()
    replacements: Replacements = Replacements()
    arithmetic: Arithmetic = "exact"

    @property
    def for_alu(self) -> "Configuration":
        return self._replace(replacements=self.replacements.for_alu)


class WaveStep:
    """In a fused run, `constants` stand for the record's slots, and the steps share an `attempt`."""

    def __init__(
        self,
        configuration: Configuration,
        form: Form,
        wave: WaveRecord,
        record: Pointer,
        slot: int = 0,
        *,
        constants: Sequence[int] | None = None,
        attempt: Attempt | None = None,
    ) -> None:
        self.configuration, self.form, self.wave, self.record = configuration, form, wave, record
        self.target, self.lanes, self.hooks = configuration.target, configuration.lanes, configuration.hooks
        self._register_hooks = () if attempt else self.hooks
        self.mask_type = UNSIGNED[self.lanes]
        self.all_lanes = (1 << self.lanes) - 1
        self.attempt = attempt
        self._registers = attempt.registers if attempt else WaveRegisters(wave.pointer, self.lanes)
        self.exec = self._registers.exec  # as the instruction found it
        self._operands = {operand.role: operand for operand in form.operands}
        self._unused_modifiers = dict(form.modifiers)
        self._noted_reads: set[object] = set()
        self._deferred: list[Callable[[], None]] | None = None
        self._slots: dict[str, list[U32]] = {}
        widths = [(operand.role, SLOTS.get(operand.source, 1)) for operand in form.operands]
        for name, width in [*widths, *((name, 1) for name in form.immediates)]:
            self._slots[name] = [
                U32.of(constants[i]) if constants else (record + HANDLER_BYTES + SLOT_BYTES * i).load(U32)
                for i in range(slot, slot + width)
            ]
            slot += width
        self.halves = []
        for half in form.halves:
            self.halves.append(WaveStep(configuration, half, wave, record, slot, constants=constants, attempt=attempt))
            slot += half.slots
        if form.mode & mode.GPR_INDEXING:
            for role, enable in _INDEXING_ENABLES.items():
                if self.is_vector(role):
                    m0 = self.scalar(isa.M0)
                    self.displace(role, select(m0.bit(enable), m0 & 0xFF, 0))

    # The surroundings.

    @property
    def launch(self) -> LaunchRecord:
        return LaunchRecord(self.wave.launch)

    @property
    def cluster(self) -> Cluster:
        return Cluster(self.wave.cluster)

    @property
    def workgroup(self) -> Workgroup:
        return Workgroup(self.wave.workgroup)

    @property
    def lane_ids(self) -> U32:
        return U32.each(range(self.lanes))

    @property
    def active(self) -> Bool:
        return self.lanes_of(self.exec)

    def lanes_of(self, mask: Int) -> Bool:
        return Bool.from_mask(mask, self.lanes)

    def mask_of(self, condition: Bool) -> U64:
        """The active lanes in which a condition holds."""
        return condition.spread(self.lanes).mask() & self.exec

    # Modifiers. One that the semantics never ask for is refused, not ignored.

    def modifier(self, name: str) -> int:
        self._unused_modifiers.pop(name, None)
        return dict(self.form.modifiers).get(name, 0)

    def flag(self, name: str, bit: int) -> bool:
        if name in self._unused_modifiers:
            self._unused_modifiers[name] &= ~(1 << bit)
        return bool(dict(self.form.modifiers).get(name, 0) >> bit & 1)

    def immediate(self, name: str) -> U32:
        return self._slots[name][0]

    def check_modifiers(self) -> None:
        if unused := [f"{name}:{value}" for name, value in self._unused_modifiers.items() if value]:
            self.unsupported(f"the modifier {' '.join(unused)}")
        for half in self.halves:
            half.check_modifiers()

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{what} is not supported")

    # Operands.

    def has(self, role: str) -> bool:
        return role in self._operands

    def dwords(self, role: str) -> int:
        return self._operands[role].dwords

    def source(self, role: str) -> Origin:
        return self._operands[role].source

    def is_vector(self, role: str) -> bool:
        return self.has(role) and self.source(role) is Origin.VECTOR

    def place(self, role: str, dword: int = 0) -> Pointer:
        """Where a register operand lives. Whoever goes there directly must note the read or write."""
        assert not self.attempt
        return self.wave.pointer + self._slots[role][0] + 4 * dword * (self.lanes if self.is_vector(role) else 1)

    def _vector(self, role: str, dword: int) -> U32:
        return self._registers.vector(self._slots[role][0], dword)

    def register_id(self, role: str) -> U32:
        offset = self._slots[role][0]
        return vector_id(offset, self.lanes) if self.is_vector(role) else offset // 4

    def displace(self, role: str, registers: U32) -> None:
        """Moves a register operand, for relative addressing."""
        if self.source(role) > Origin.UNIFORM:
            self.unsupported("a constant as the base of a relative index")
        first = self.register_id(role).to(U64) + registers.to(U64)
        limit = self.launch.vgprs + FIRST_VECTOR_ID if self.is_vector(role) else U32.of(isa.EXEC + 2)
        with when(first + self.dwords(role) > limit.to(U64), likely=False):
            self.fault("out-of-bounds", "a relative register index lies outside the wave's registers")
        self._slots[role][0] += registers * 4 * (self.lanes if self.is_vector(role) else 1)

    def read(self, role: str, kind: type[V], dword: int = 0, *, high: bool = False) -> V:
        """One value from `dword` on; `high` takes a 16-bit one from the upper half. A scalar operand is uniform."""
        bits = self._bits(role, kind, dword)
        return from_bits(kind, bits >> 16 if high else bits)

    def read_dwords(self, role: str) -> list[U32]:
        if self.source(role) <= Origin.UNIFORM:
            self.note_read(role, 0, self.dwords(role))
        return [self.read(role, U32, dword) for dword in range(self.dwords(role))]

    def read_mask(self, role: str) -> Bool:
        return self.lanes_of(self.read(role, self.mask_type))

    def note_read(self, role: str, first: int, dwords: int) -> None:
        """Tells the hooks, once for each register."""
        if unnoted := [dword for dword in range(first, first + dwords) if (role, dword) not in self._noted_reads]:
            self._noted_reads.update((role, dword) for dword in unnoted)
            for hook in self._register_hooks:
                hook.read(self, self.register_id(role) + unnoted[0], len(unnoted))

    def _bits(self, role: str, kind: type[Value], dword: int) -> Int:
        operand, slots, wide = self._operands[role], self._slots[role], kind.bits == 64
        if operand.source <= Origin.UNIFORM:
            if dword + 1 + wide > operand.dwords:
                self.unsupported(f"a {role} of {operand.dwords} dwords")
            self.note_read(role, dword, 1 + wide)
        match operand.source:
            case Origin.VECTOR:
                low = self._vector(role, dword)
                return pair(low, self._vector(role, dword + 1)) if wide else low
            case Origin.SCALAR:
                return self._registers.scalar(slots[0], dword, wide)
            case Origin.UNIFORM:
                is_literal = slots[0].constant == 4 * ZEROS
                return slots[1] if is_literal else self._registers.scalar(slots[0], 0, False) | slots[1]
            case Origin.INTEGER:
                return slots[0].to(I32).to(U64) >> 32 * dword
            case Origin.LITERAL:
                return widened_literal(slots[0], kind) >> 32 * dword
            case Origin.LITERAL64:
                return U64.of(pair(slots[0], slots[1])) >> 32 * dword
            case Origin.FIXED:
                return self._fixed(operand.code, kind).to(U64) >> 32 * dword

    def _fixed(self, code: int, kind: type[Value]) -> Int:
        if code in INLINE_FLOATS:
            return inline_float(code, kind)
        if code in _APERTURES:
            is_high = kind.bits < 64 and code >= isa.SHARED_BASE and self.target.high_half_apertures
            return U64.of(_APERTURES[code] >> 32 * is_high)
        if code == isa.SCC:
            return self.scc.to(U64)
        if code in (isa.VCCZ, isa.EXECZ):
            return (self.scalar_mask(isa.VCC if code == isa.VCCZ else isa.EXEC) == 0).to(U64)
        self.unsupported(f"source operand {code}")

    def write(self, role: str, value: Value, mask: U64 | None = None) -> None:
        bits = bits_of(value)
        if self.is_vector(role):
            self.write_dwords(role, split(bits), mask)
        else:
            self._check_width(role, value.lanes * value.bits // 32)
            self._commit(lambda: self._store_scalars(role, bits))

    def write_dwords(self, role: str, values: Sequence[U32], mask: U64 | None = None, first: int = 0) -> None:
        """To a vector operand, in the lanes of `mask`, which defaults to EXEC."""
        self._check_width(role, first + len(values))
        self._commit(lambda: self._store_vectors(role, values, self.exec if mask is None else mask, first))

    def _check_width(self, role: str, dwords: int) -> None:
        """The translator has checked that the operand lies within the wave, so nothing may go past the operand."""
        if not self.has(role) or self.source(role) > Origin.SCALAR or dwords > self.dwords(role):
            self.unsupported(f"writing {dwords} dwords to this {role}")

    def _store_vectors(self, role: str, values: Sequence[U32], mask: U64, first: int) -> None:
        offset, writes = self._slots[role][0], dict(enumerate((value.spread(self.lanes) for value in values), first))

        def store() -> None:
            for dword, value in writes.items():
                self._registers.set_vector(offset, dword, value)

        with self.block_for_shortcuts() as stored:
            if stored:  # in a handler, a branch is cheaper than a merge
                with when(mask == self.all_lanes, likely=True):
                    store()
                    stored.leave()
            if mask.constant == self.all_lanes:
                store()
            else:
                lanes = self.lanes_of(mask)
                for dword, value in writes.items():
                    self._registers.merge_vector(offset, dword, value, lanes, mask is self.exec)
        self.note_write(role, first, len(values), mask)

    def note_write(self, role: str, first: int, dwords: int, mask: U64 | None = None) -> None:
        """`mask` is for a vector operand."""
        for hook in self._register_hooks:
            register, values = self.register_id(role) + first, self.place(role, first)
            if self.is_vector(role):
                hook.wrote_vectors(self, register, dwords, values, self.exec if mask is None else mask)
            else:
                hook.wrote_scalars(self, register, dwords, values)

    def _store_scalars(self, role: str, bits: Int) -> None:
        self._registers.set_scalars(self._slots[role][0], bits)
        self.note_write(role, 0, bits.lanes * bits.bits // 32)

    def _commit(self, write: Callable[[], None]) -> None:
        if self._deferred is None:
            write()
        else:
            self._deferred.append(write)

    @contextmanager
    def deferring_writes(self) -> Iterator[None]:
        writes = self._deferred = []
        yield
        self._deferred = None
        for write in writes:
            write()

    # Scalar registers that an instruction implies.

    def scalar(self, register: int) -> U32:
        return self.scalar_as(register, U32)

    def scalar_mask(self, register: int) -> U64:
        return self.scalar_as(register, self.mask_type).to(U64)

    def scalar_as(self, register: int, kind: type[V]) -> V:
        if register not in self._noted_reads:
            self._noted_reads.add(register)
            for hook in self._register_hooks:
                hook.read(self, U32.of(register), kind.bits // 32)
        return from_bits(kind, self._registers.scalar(U32.of(4 * register), 0, kind.bits == 64))

    def set_scalar(self, register: int, value: Int) -> None:
        def store() -> None:
            self._registers.set_scalars(U32.of(4 * register), value)
            for hook in self._register_hooks:
                hook.wrote_scalars(self, U32.of(register), value.bits // 32, self.wave.scalars + 4 * register)

        self._commit(store)

    @property
    def scc(self) -> Bool:
        return self.scalar(SCC_REGISTER) != 0

    @scc.setter
    def scc(self, value: Bool) -> None:
        self.set_scalar(SCC_REGISTER, value.to(U32))

    # Patterns of addresses.

    def expects(self, pattern: AddressPattern) -> bool:
        return not self.attempt or bool((self.immediate(PATTERNS).constant or 0) & pattern)

    def note_pattern(self, pattern: AddressPattern) -> None:
        if not self.attempt and PATTERNS in self._slots:
            place = self.record + self.form.patterns_at
            met, is_counted = place.load(U32), pattern is AddressPattern.IRREGULAR
            is_news = met < MOST_IRREGULAR * pattern if is_counted else met & pattern == 0
            with when(is_news, likely=False):  # threads share the record's line
                place.store(met + pattern)

    # What differs in a fused run.

    def block_for_shortcuts(self) -> AbstractContextManager[Block | None]:
        """A fused run gets none: it has its own shortcuts, and a value that is set within a block has no shape."""
        return nullcontext() if self.attempt else block()

    def usually(self, condition: Bool) -> AbstractContextManager[None]:
        """As `when`, but a fused run gives up unless it holds."""
        if not self.attempt:
            return when(condition, likely=True)
        self.attempt.give_up_if(~condition)
        return nullcontext()

    def effect(self, emit: Callable[..., None], *arguments: Value) -> None:
        """For any change but to a register. See `Attempt.later`."""
        if self.attempt:
            self.attempt.later(emit, *arguments)
        else:
            emit(*arguments)

    # Going on and stopping.

    @property
    def next_pc(self) -> U64:
        """A fused run has it from the start of the block, so that equal blocks share their code wherever they lie."""
        slot = self.immediate("next_pc").to(U64)
        return self.wave.pc + slot if self.attempt else slot

    @property
    def next_record(self) -> Pointer:
        return self.record + record_size(self.form.slots)

    def go_on(self) -> None:
        flow.run_record(self.wave, self.next_record)

    def jump(self, pc: U64) -> None:
        if self.attempt:
            return self.attempt.jump(pc)
        self.wave.stopped_at = self.record
        flow.jump(self.wave, pc)

    def pause(self) -> None:
        """Lets the other waves run before the next instruction."""
        self.wave.stopped_at = self.record
        flow.leave(self.wave, Exit.YIELD, self.next_record)

    def fault(self, kind: str, message: str) -> None:
        """Ends the run with a finding, if execution gets here."""
        self.stop(Exit.FAULT, f"{kind}:{message}")

    def refuse(self, what: str) -> None:
        """Ends the run as unsupported, if execution gets here."""
        self.stop(Exit.REFUSE, f"{what} is not supported")

    def stop(self, reason: Exit, message: str) -> None:
        if self.attempt:
            return self.attempt.give_up()
        self.wave.message = table(U8, message.encode() + b"\0")
        self.wave.stopped_at = self.record
        flow.leave(self.wave, reason, self.record)

    def assume(self, assumption: Assumption, condition: Bool | None = None) -> None:
        def note(bits: U64) -> None:
            self.cluster.assumptions |= bits

        bit = U64.of(assumption.bit)
        self.effect(note, bit if condition is None else select(condition, bit, 0))

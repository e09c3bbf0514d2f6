"""The second tier: a run of instructions as one function, with constant operands and values kept in host registers.

The run's own records stay where they are, behind the fused one, so a stop within it is traced to its instruction as
usual, and a wave that is not in the state that the function was made for just goes through them.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from difftest.isa.instruction import EXEC, Family
from difftest.jit.builder import builder, building
from difftest.jit.control import Block, Variable, block, when
from difftest.jit.native import is_stored, native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, UNSIGNED
from difftest.machine.instrumentation import Guard
from difftest.machine.native.handlers import ALU_FAMILIES, emit_instruction
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Action, Flow, Pipe
from difftest.state import flow
from difftest.state.form import HANDLER_BYTES, PATTERNS, Form
from difftest.state.fused import KnownRegisters
from difftest.state.records import WaveRecord
from difftest.state.step import Configuration, WaveStep


class Fusible(NamedTuple):
    form: Form
    slots: tuple[int, ...]
    size: int  # of its records


class WholeBlock(NamedTuple):
    pc: int
    instructions: int


def is_worth_fusing(form: Form) -> bool:
    """Any other instruction takes so long to run, and to compile, that the call to its handler is no matter."""
    facts = facts_of(form)
    return form.family in ALU_FAMILIES and not (facts.pipe is Pipe.MATRIX or facts.is_barrier or facts.flow is Flow.END)


def is_plain_access(form: Form) -> bool:
    """It is worth fusing while its addresses keep to patterns. To start it again must do no harm."""
    facts = facts_of(form)
    is_plain = facts.action in (Action.LOAD, Action.STORE) or (form.family is Family.DS and facts.space is None)
    return is_plain and PATTERNS in form.immediates and facts.is_repeatable and "coherent" not in dict(form.modifiers)


class FusedRun(NamedTuple):
    """Its repr is its key in the code cache."""

    configuration: Configuration
    members: tuple[Fusible, ...]
    exec_is_full: bool
    guard: Guard | None
    loop: WholeBlock | None  # if it is all of a block that branches to its own start

    def handler(self) -> int:
        persistent = self.configuration.replacements.persistent and (not self.guard or self.guard.is_persistent)
        return native_function(repr(self), self._emit, persistent=persistent)

    def is_compiled(self) -> bool:
        return is_stored(repr(self))

    def _emit(self, pointer: Pointer, record: Pointer) -> None:
        wave, lanes = WaveRecord(pointer), self.configuration.lanes
        give_up = partial(flow.run_record, wave, record + HANDLER_BYTES)
        carried = {offset: Variable((pointer + offset).load(U32, lanes)) for offset in self._carried(wave, record)}
        with block() as body:
            if self.exec_is_full:
                with when((wave.scalars + 4 * EXEC).load(UNSIGNED[lanes]) != -1, likely=False):
                    give_up()
            if self.guard:
                self.guard.admit(wave, give_up)
            known = KnownRegisters(self.exec_is_full)
            for offset, variable in carried.items():
                known.remember(offset, variable.value)
            place = self._emit_members(self.members[:-1], wave, record + HANDLER_BYTES, known)
            for offset, variable in carried.items():
                value = known.recall(offset)
                variable.value = (pointer + offset).load(U32, lanes) if value is None else value
            known.before_jump = self.loop and self._repeater(self.loop, wave, record, body)
            flow.run_record(wave, self._emit_members(self.members[-1:], wave, place, known))

    def _emit_members(
        self, members: tuple[Fusible, ...], wave: WaveRecord, record: Pointer, known: KnownRegisters
    ) -> Pointer:
        """Returns the record that follows theirs."""
        for form, slots, size in members:
            emit_instruction(WaveStep(self.configuration, form, wave, record, constants=slots, known=known))
            record += size
        return record

    def _carried(self, wave: WaveRecord, record: Pointer) -> list[int]:
        """The VGPRs that pass from one round of a loop to the next in host registers. A dry run finds them."""
        if not self.loop:
            return []
        room = builder().vector_register_bytes // 2 // (4 * self.configuration.lanes)
        with building(builder().has_mask_registers):
            self._emit_members(self.members, wave, record, known := KnownRegisters(self.exec_is_full))
        return known.updated[:room]

    def _repeater(self, loop: WholeBlock, wave: WaveRecord, record: Pointer, body: Block) -> Callable[[U64], None]:
        def repeat(pc: U64) -> None:
            with when((pc == loop.pc) & (wave.steps <= wave.deadline), likely=True):
                wave.steps += loop.instructions
                if self.guard:
                    self.guard.enter_again(wave, record)
                body.repeat()

        return repeat

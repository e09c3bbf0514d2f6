"""The second tier: a run of instructions as one function, with constant operands and values kept in host registers.

The function is an `Attempt`. The run's own records stay where they are, behind its header, and a wave for which the
attempt fails just goes through them. So only a handler ever stops a wave.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from difftest.jit.builder import builder, building
from difftest.jit.control import Block, Variable, block, when
from difftest.jit.native import is_stored, native_function
from difftest.jit.pointers import Pointer
from difftest.jit.shapes import Offsets
from difftest.jit.speculation import Speculation
from difftest.jit.values import U32, U64
from difftest.machine.instrumentation import Guard
from difftest.machine.native.handlers import emit_instruction
from difftest.semantics.catalog import definition_of, facts_of
from difftest.state import flow
from difftest.state.attempt import Attempt, Guess
from difftest.state.form import SLOTS, Form, Origin
from difftest.state.records import VECTOR_FILE, RunHeader, WaveRecord
from difftest.state.step import Configuration, Hook, WaveStep

Strides = tuple[int, ...]  # what each bit of a lane's number adds to the lane's value


def offsets_by(strides: Strides) -> Offsets:
    bits = np.arange(1 << len(strides))[:, None] >> np.arange(len(strides)) & 1
    offsets: Offsets = bits @ strides - sum(min(stride, 0) for stride in strides)
    return offsets


def header_size(members: int) -> int:
    return RunHeader.record_size + 8 * -(-len(Guess) * members // 2)


class Fusible(NamedTuple):
    form: Form | None  # None for a wait, which only a guard heeds
    slots: tuple[int, ...]
    size: int  # of its records
    distrusted: int = 0  # bits of `Guess`

    def vectors(self, lanes: int) -> Iterator[tuple[str, range]]:
        """The role of each operand that is a vector, and the offsets of its registers."""
        slot = 0
        for form in (self.form, *self.form.halves) if self.form else ():
            for role, source, dwords, _ in form.operands:
                if source is Origin.VECTOR:
                    yield role, range(self.slots[slot], self.slots[slot] + 4 * lanes * dwords, 4 * lanes)
                slot += SLOTS.get(source, 1)
            slot += len(form.immediates)


class FusedRun(NamedTuple):
    """Its repr is its key in the code cache."""

    configuration: Configuration
    members: tuple[Fusible, ...]
    exec_is_full: bool
    shapes: tuple[tuple[int, Strides], ...]  # by the offsets of registers that it reads
    guard: Guard | None
    loop: int  # if it is all of a block that branches to its own start, the instructions in that
    ends_wave: bool  # so that nothing needs its registers

    def handler(self) -> int:
        persistent = self.configuration.replacements.persistent and (not self.guard or self.guard.is_persistent)
        return native_function(
            repr(self), lambda *given: _Emitter(self, *given).emit(), persistent=persistent, is_hot=True
        )

    def is_compiled(self) -> bool:
        return is_stored(repr(self))


class _Emitter:
    def __init__(self, run: FusedRun, wave: Pointer, header: Pointer) -> None:
        self._run, self._wave, self._header, self._lanes = run, WaveRecord(wave), header, run.configuration.lanes
        makes_calls = run.guard and not all(facts_of(member.form).is_alu for member in run.members)
        self._keeps_values = run.loop and not makes_calls  # in host registers, from round to round
        self._records = [header + header_size(len(run.members))]
        for member in run.members:
            self._records.append(self._records[-1] + member.size)

    def emit(self) -> None:
        pointer = self._wave.pointer
        carried = {offset: Variable((pointer + offset).load(U32, self._lanes)) for offset in self._carried()}
        with block() as failure, block() as body:
            attempt, target = self._attempt(failure, carried)
            attempt.last_chance()
            if not self._keeps_values:
                attempt.registers.write_back(attempt.registers.written)
                attempt.registers.written.clear()
            attempt.commit()
            if self._run.loop and target is not None:
                self._repeat(attempt, target, carried, body)
            self._go_on(attempt, target)
        for offset, variable in carried.items():
            (pointer + offset).store(variable.value)
        flow.run_record(self._wave, self._records[0])

    def _attempt(self, failure: Block, carried: dict[int, Variable[U32]]) -> tuple[Attempt, U64 | None]:
        """Also returns where the run jumps to, if it does."""
        run, shapes = self._run, dict(self._run.shapes)
        builder().simplifier = speculation = Speculation(not run.members[0].distrusted & Guess.VALUES)
        attempt = Attempt(self._wave, self._lanes, speculation, self._header + RunHeader.record_size, failure)
        attempt.registers.values |= {offset: variable.value for offset, variable in carried.items()}
        attempt.begin(0, Guess(0) if run.exec_is_full else Guess.EXEC)
        attempt.guess_full_exec()
        guarded = run.guard.admit(self._wave, attempt) if run.guard else None
        for index, member in enumerate(run.members):
            attempt.begin(index, Guess(member.distrusted))
            form, facts = member.form, facts_of(member.form)
            if form and not facts.is_scalar:
                attempt.guess_full_exec()
            for register in (each for _, offsets in member.vectors(self._lanes) for each in offsets if each in shapes):
                attempt.guess_shape(register, offsets_by(shapes.pop(register)))
            jumping = attempt.jumping() if form and definition_of(form).ends_block else nullcontext()
            with attempt.registers.instruction(not facts.crosses_lanes), jumping as target:
                emit = partial(self._emit_member, index, attempt)
                if guarded:
                    guarded.emit_member(self._records[index], emit)
                else:
                    emit(self._wave)
        if run.ends_wave:
            attempt.registers.written.clear()
        if guarded:
            guarded.conclude()
        return attempt, target.value if target else None

    def _emit_member(self, index: int, attempt: Attempt, wave: WaveRecord, *hooks: Hook) -> None:
        form, slots, *_ = self._run.members[index]
        configuration, record = self._run.configuration._replace(hooks=hooks), self._records[index]
        if form:
            emit_instruction(WaveStep(configuration, form, wave, record, constants=slots, attempt=attempt))

    def _carried(self) -> list[int]:
        """The VGPRs that pass from one round of a loop to the next in host registers. A dry run finds them."""
        if not self._keeps_values:
            return []
        room = builder().vector_register_bytes // 2 // (4 * self._lanes)
        with building(builder().has_mask_registers), block() as failure:
            attempt, _ = self._attempt(failure, {})
        return [offset for offset in attempt.registers.updated if offset >= VECTOR_FILE][:room]

    def _repeat(self, attempt: Attempt, target: U64, carried: dict[int, Variable[U32]], body: Block) -> None:
        """The next round overwrites what it does not read, even if handlers run it. Not so if EXEC may change."""
        wave, registers = self._wave, attempt.registers
        with when((target == wave.pc) & (wave.steps <= wave.deadline), likely=True):
            changes_exec = registers.written.keys() & registers.exec_halves
            needed = registers.written if changes_exec else registers.updated
            registers.write_back([offset for offset in needed if offset not in carried])
            for offset, variable in carried.items():
                variable.value = registers.values[offset]
            wave.steps += self._run.loop
            if self._run.guard:
                self._run.guard.enter_again(wave, self._header)
            body.repeat()

    def _go_on(self, attempt: Attempt, target: U64 | None) -> None:
        attempt.registers.write_back(attempt.registers.written)
        if target is None:
            flow.run_record(self._wave, self._records[-1])
        else:
            self._wave.stopped_at = self._records[-2]
            flow.jump(self._wave, target)

"""The second tier: a run of instructions as one function, with constant operands and values kept in host registers.

The run's own records stay where they are, behind the fused one, so a stop within it is traced to its instruction as
usual, and a wave whose EXEC is not what the function was made for just goes through them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from difftest.isa.instruction import EXEC
from difftest.jit.compiler import Body
from difftest.jit.control import when
from difftest.jit.native import is_stored, native_function
from difftest.jit.pointers import Pointer
from difftest.jit.values import UNSIGNED
from difftest.machine.native.handlers import ALU_FAMILIES, emit_instruction
from difftest.semantics.catalog import facts_of
from difftest.semantics.facts import Flow, Pipe
from difftest.state import flow
from difftest.state.form import Form, record_size
from difftest.state.fused import KnownRegisters
from difftest.state.records import WaveRecord
from difftest.state.step import Configuration, WaveStep


class Fusible(NamedTuple):
    form: Form
    slots: tuple[int, ...]


def is_worth_fusing(form: Form) -> bool:
    """Any other instruction takes so long to run, and to compile, that the call to its handler is no matter."""
    facts = facts_of(form)
    return form.family in ALU_FAMILIES and not (facts.pipe is Pipe.MATRIX or facts.is_barrier or facts.flow is Flow.END)


def _function(configuration: Configuration, members: Sequence[Fusible], exec_is_full: bool) -> tuple[str, Body]:
    def body(pointer: Pointer, record: Pointer) -> None:
        wave, known, offset = WaveRecord(pointer), KnownRegisters(exec_is_full), record_size(0)
        if exec_is_full:
            with when((wave.scalars + 4 * EXEC).load(UNSIGNED[configuration.lanes]) != -1, likely=False):
                flow.run_record(wave, record + offset)
        for form, slots in members:
            emit_instruction(WaveStep(configuration, form, wave, record + offset, constants=slots, known=known))
            offset += record_size(form.slots)
        flow.run_record(wave, record + offset)

    return f"{configuration!r} {list(members)!r} {exec_is_full}", body


def fused_handler(configuration: Configuration, members: Sequence[Fusible], exec_is_full: bool) -> int:
    persistent = configuration.replacements.persistent
    return native_function(*_function(configuration, members, exec_is_full), persistent=persistent)


def is_compiled(configuration: Configuration, members: Sequence[Fusible], exec_is_full: bool) -> bool:
    return is_stored(_function(configuration, members, exec_is_full)[0])

"""Handlers: one native function for each instruction form, which does its work and tail-calls the next record's."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

from difftest.isa.instruction import Family
from difftest.jit.compiler import Body
from difftest.jit.control import when
from difftest.jit.layout import Field, Layout
from difftest.jit.native import native_function, object_code
from difftest.jit.pointers import Pointer
from difftest.jit.values import U8, U32, U64
from difftest.semantics.catalog import definition_of
from difftest.state import flow, mode, over_reads
from difftest.state.form import Form
from difftest.state.records import MODE_REGISTER, BlockHeader, Cluster, Exit, LaunchRecord, RunHeader, WaveRecord
from difftest.state.replaceable import replacing
from difftest.state.step import Configuration, WaveStep

ALU_FAMILIES = (Family.SALU, Family.VALU, Family.PACKED, Family.DUAL)


def emit_instruction(step: WaveStep) -> None:
    definition = definition_of(step.form)
    assert definition.emit is not None
    with replacing(step.configuration.replacements), ExitStack() as stack:
        for hook in step.hooks:
            stack.enter_context(hook.emitting(step))
        definition.emit(step)
    step.check_modifiers()
    if definition.ends_block:
        step.jump(step.next_pc)


def _handler(configuration: Configuration, form: Form) -> tuple[str, Body]:
    def body(wave: Pointer, record: Pointer) -> None:
        step = WaveStep(configuration, form, WaveRecord(wave), record)
        emit_instruction(step)
        step.go_on()

    return f"{configuration!r} {form!r}", body


@cache
def handler_for(configuration: Configuration, form: Form) -> int:
    if form.family in ALU_FAMILIES:
        configuration = configuration.for_alu
    return native_function(*_handler(configuration, form), persistent=configuration.replacements.persistent)


def handler_object(configuration: Configuration, form: Form) -> bytes:
    return object_code(*_handler(configuration, form))


def control_handler(emit: Callable[[WaveRecord, Pointer], None]) -> Callable[[], int]:
    """For a record that is no instruction. The result gives the handler's address."""
    return cache(lambda: native_function(emit.__qualname__, lambda wave, record: emit(WaveRecord(wave), record)))


def key_of(wave: WaveRecord) -> U32:
    """That of the blocks which it can run."""
    return wave.scalars.item(U32, MODE_REGISTER) & mode.TRANSLATED_FIELDS | wave.recorded


@control_handler
def enter_block(wave: WaveRecord, record: Pointer) -> None:
    header = BlockHeader(record)
    with when(key_of(wave) != header.key, likely=False):
        with when(header.other.is_null()):
            flow.request_translation(wave)
        flow.run_record(wave, header.other)
    # An intervention edits the latest row, so no other wave may come in between.
    with when(wave.steps > wave.deadline, likely=False), when(wave.steps != wave.watched_step):
        flow.leave(wave, Exit.YIELD, record)
    entered = LaunchRecord(wave.launch).entered
    with when(~entered.is_null()), when(entered.item(U8, header.slot) == 0, likely=False):  # threads share its lines
        entered.set_item(header.slot, U8.of(1))
    with when(header.counter != 0):
        runs_left = Cluster(wave.cluster).runs_left + header.counter * 4
        with when(runs_left.load(U32) == 0, likely=False):
            flow.leave(wave, Exit.HOT, record)
        runs_left.store(runs_left.load(U32) - 1)
    wave.steps += header.instructions.to(U64)
    flow.run_record(wave, record + BlockHeader.record_size)


@control_handler
def offer_sample(wave: WaveRecord, record: Pointer) -> None:
    flow.leave(wave, Exit.HOT, record)


@control_handler
def skip_fusing(wave: WaveRecord, record: Pointer) -> None:
    flow.run_record(wave, record + RunHeader(record).size)


@cache
def over_read() -> int:
    return native_function("over-read", over_reads.over_read)


class Goto(Layout):
    handler = Field(Pointer)
    pc = Field(U64)


@control_handler
def goto(wave: WaveRecord, record: Pointer) -> None:
    flow.jump(wave, Goto(record).pc)


@control_handler
def dispatch(wave: WaveRecord, record: Pointer) -> None:
    flow.jump(wave, wave.pc)


@control_handler
def planned_stop(wave: WaveRecord, record: Pointer) -> None:
    wave.stopped_at = record
    flow.leave(wave, Exit.PLANNED_STOP, record)


def load_common() -> None:
    """Those that are no part of any one kernel."""
    for handler in dispatch, enter_block, offer_sample, skip_fusing, over_read:
        handler()

"""How native code passes from one record to the next, and out to the scheduler."""

from difftest.jit.control import finish, tail_call, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64
from difftest.state.records import Exit, LaunchRecord, WaveRecord


def run_record(wave: WaveRecord, record: Pointer) -> None:
    tail_call(record.load(Pointer), wave.pointer, record)


def leave(wave: WaveRecord, reason: Exit, resume: Pointer) -> None:
    wave.resume = resume
    finish(reason)


def request_translation(wave: WaveRecord) -> None:
    leave(wave, Exit.TRANSLATE, LaunchRecord(wave.launch).dispatcher)


def jump(wave: WaveRecord, pc: U64) -> None:
    """A pc outside the text finds no block, and the translator then reports it."""
    wave.pc = pc
    offset = pc - wave.text_address
    with when((offset < wave.text_size) & (offset & 3 == 0), likely=True):
        block = wave.blocks.item(Pointer, offset >> 2)
        with when(~block.is_null(), likely=True):
            run_record(wave, block)
    request_translation(wave)

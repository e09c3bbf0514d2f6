"""How a checker gets records of its own into translated code."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

import msgspec
from msgspec.structs import replace

from difftest.jit.pointers import Pointer
from difftest.machine.dialect import Dialect, dialect_of
from difftest.machine.lowering import Context
from difftest.state.records import WaveRecord
from difftest.state.step import Hook


class Placed(msgspec.Struct, frozen=True, gc=False):
    """An instruction of a block that is being translated."""

    pc: int
    code: bytes
    context: Context
    remaining: int  # instructions from this one to the end of the block

    def record(self, *hooks: Hook, recorded: bool = True) -> bytes:
        """Empty if the instruction has no effect. A record that is not `recorded` leaves nothing in a trace."""
        return _dialect_with(self.context, hooks, recorded).translate(memoryview(self.code), 0).record_at(self.pc)


@lru_cache(maxsize=1024)
def _dialect_with(context: Context, hooks: tuple[Hook, ...], keeps_own: bool) -> Dialect:
    configuration = context.configuration._replace(hooks=(*context.configuration.hooks * keeps_own, *hooks))
    return dialect_of(replace(context, configuration=configuration))


class Guard(Protocol):
    """It stands for an instrument's records in a fused run. Its repr is its key in the code cache."""

    @property
    def is_persistent(self) -> bool:
        """Whether the code cache knows its source."""

    def admit(self, wave: WaveRecord, give_up: Callable[[], None]) -> None:
        """Emits all that those records would do, or gives up if that is not simple."""

    def enter_again(self, wave: WaveRecord, record: Pointer) -> None:
        """Emits the work of the block's prologue, which ends at this record."""


class Instrument:
    """One is made for each translation, and outlives a run just as that does."""

    def records(self, block: Sequence[Placed]) -> tuple[bytes, list[bytes]]:
        """The block's prologue, and what runs in place of each instruction's record."""
        raise NotImplementedError

    def may_fuse(self, placed: Placed) -> bool:
        return False

    def guard(self, run: Sequence[Placed], exec_is_full: bool) -> Guard:
        """For instructions that may be fused."""
        raise NotImplementedError

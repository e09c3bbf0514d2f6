"""How a checker gets records of its own into translated code."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from difftest.machine.dialect import dialect_of
from difftest.machine.lowering import Context
from difftest.state.step import Hook


class Placed(NamedTuple):
    """An instruction of a block that is being translated."""

    pc: int
    code: bytes
    context: Context
    remaining: int  # instructions from this one to the end of the block

    def record(self, *hooks: Hook, recorded: bool = True) -> bytes:
        """Empty if the instruction has no effect. A record that is not `recorded` leaves nothing in a trace."""
        context, configuration = self.context, self.context.configuration
        if (hooks := (*configuration.hooks, *hooks) if recorded else hooks) != configuration.hooks:
            context = context._replace(configuration=configuration._replace(hooks=hooks))
        return dialect_of(context).translate(memoryview(self.code), 0).record_at(self.pc)


class Instrument(Protocol):
    """One is made for each translation, and outlives a run just as that does."""

    def records(self, block: Sequence[Placed]) -> list[bytes]:
        """What runs in place of each instruction's record."""

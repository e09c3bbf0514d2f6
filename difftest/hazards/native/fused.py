"""One test that stands for the checks of a whole run of ALU instructions."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import NamedTuple

from difftest.hazards.native.handlers import Checks, Entrance, are_ours, key_of, tell
from difftest.hazards.native.shadow import Shadow, words_of
from difftest.jit.control import set_bits, when
from difftest.jit.pointers import Pointer
from difftest.jit.values import U64, Bool
from difftest.state.records import WaveRecord


def _meets(registers: Pointer, members: int) -> Bool:
    words = (registers.item(U64, word) & bits for word, bits in enumerate(words_of(members)) if bits)
    return reduce(or_, words, U64.of(0)) != 0


class RunGuard(NamedTuple):
    """If no register is pending and no input differs in the twin, there is nothing to find, and no result differs."""

    checks: Checks
    touched: int  # sets of registers
    inputs: int
    writes: int

    def __repr__(self) -> str:
        return f"RunGuard {key_of(self.checks)} {self[1:]}"

    @property
    def is_persistent(self) -> bool:
        return are_ours(self.checks)

    def admit(self, wave: WaveRecord, give_up: Callable[[], None]) -> None:
        shadow = Shadow(wave.shadow)
        with when(_meets(shadow.differs, self.inputs), likely=False):
            give_up()
        with when(_meets(shadow.pending, self.touched), likely=False):
            for word, bits in enumerate(words_of(self.touched)):
                for place in set_bits(shadow.pending.item(U64, word) & bits) if bits else ():
                    tell(self.checks, "update_pending", shadow, place + 64 * word)
            with when(_meets(shadow.pending, self.touched)):
                give_up()
        for word, bits in enumerate(words_of(self.writes)):
            if bits:
                shadow.differs.set_item(word, shadow.differs.item(U64, word) & ~bits)

    def enter_again(self, wave: WaveRecord, record: Pointer) -> None:
        tell(self.checks, "entered", Shadow(wave.shadow), Entrance(record + -Entrance.record_size).site)

"""A run of instructions that changes nothing until all of it has succeeded. So it may guess, and give up."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntFlag, auto
from functools import partial

from difftest.jit.builder import builder
from difftest.jit.control import Block, Variable, block, when
from difftest.jit.pointers import Pointer
from difftest.jit.shapes import Offsets
from difftest.jit.speculation import Miss, Speculation
from difftest.jit.values import U32, U64, Bool, V, Value
from difftest.state.records import WaveRecord
from difftest.state.registers import HeldRegisters


class Guess(IntFlag):
    """What is taken for granted at an instruction."""

    EXEC = auto()  # every lane is active
    INPUT = auto()  # a register that it is the first to read has the shape that it had in a sample
    SHAPE = auto()  # its result has the shape that its operands suggest
    ORDINARY = auto()  # it does not stop the wave, and its addresses are in range and keep to their patterns
    VALUES = auto()  # no NaN, or other rare value, comes up here or later in the run
    WRITTEN = auto()  # from here on, the run reads no LDS that may hold garbage


class Attempt:
    def __init__(self, wave: WaveRecord, lanes: int, speculation: Speculation, misses: Pointer, failure: Block) -> None:
        """To give up, it adds to the `misses` of an instruction and a kind of guess, and leaves `failure`."""
        self.speculation, self._lanes, self._misses, self._failure = speculation, lanes, misses, failure
        self.registers = HeldRegisters(wave.pointer, lanes, speculation)
        self._start, self._effects = builder().gap(), list[Callable[[], None]]()
        self._index, self._distrusted, self._doubted_exec = 0, Guess(0), list[str]()
        self._ever_distrusted = Guess(0)

    def begin(self, index: int, distrusted: Guess) -> None:
        """For each instruction."""
        self._index, self._distrusted, self.registers.reader = index, distrusted, index
        self.speculation.miss = self._missing(Guess.SHAPE)
        self._ever_distrusted |= distrusted

    def trusts(self, guess: Guess) -> bool:
        """For a guess that is made once for the whole run."""
        return guess not in self._ever_distrusted

    def expect(self, guess: Guess, condition: Bool) -> None:
        """Likewise. It gives up unless the condition holds."""
        with when(~condition, likely=False):
            self._miss(0, guess)

    def _missing(self, guess: Guess) -> Miss | None:
        return None if guess in self._distrusted else partial(self._miss, self._index, guess)

    def _count(self, index: int, guess: Guess, is_wrong: Bool) -> None:
        place = index * len(Guess) + list(Guess).index(guess)
        self._misses.set_item(place, self._misses.item(U32, place) + is_wrong.to(U32))

    def _miss(self, index: int, guess: Guess) -> None:
        self._count(index, guess, Bool.of(1))
        self._failure.leave()

    def give_up_for(self, culprits: Mapping[int, Bool]) -> None:
        """By the indices of instructions."""
        for index, is_culprit in culprits.items():
            self._count(index, Guess.ORDINARY, is_culprit)
        self._failure.leave()

    def give_up(self) -> None:
        self._miss(self._index, Guess.ORDINARY)

    def give_up_if(self, condition: Bool) -> None:
        with when(condition, likely=False):
            self.give_up()

    def guess_shape(self, register: int, offsets: Offsets) -> None:
        if register not in self.registers.written and (miss := self._missing(Guess.INPUT)):
            self.registers.values[register] = self.speculation.guessed(self.registers.read(register), offsets, miss)

    def guess_full_exec(self) -> None:
        """Once for each value of EXEC."""
        registers = self.registers
        current, name = registers.exec, registers.name_of_exec
        if current.constant is None and name != self._doubted_exec and (miss := self._missing(Guess.EXEC)):
            with when(current != (1 << self._lanes) - 1, likely=False):
                miss()
            registers.values |= dict.fromkeys(registers.exec_halves, U32.of(-1))
        self._doubted_exec = name

    @contextmanager
    def jumping(self) -> Iterator[Variable[U64]]:
        """Around an instruction that ends its block. It gives where that goes."""
        self._target = Variable(U64.of(0))
        with block() as self._jumped:
            yield self._target

    def jump(self, pc: U64) -> None:
        self._target.value = pc
        self._jumped.leave()

    def zero(self, kind: type[V], lanes: int = 1) -> Variable[V]:
        """One that is set at the start of the run, wherever it is asked for."""
        with builder().filling(self._start):
            return Variable(kind.of(0).spread(lanes))

    def held(self, value: V) -> Callable[[], V]:
        """Gives the value during `commit`, or zero if this branch was not taken."""
        value = self.speculation.cheapest(value)
        if self.speculation.is_certain:
            return lambda: value
        kept = self.zero(type(value), value.lanes)
        kept.value = value
        return lambda: kept.value

    def deferred(self, effect: Callable[..., None], *arguments: Value) -> Callable[[], None]:
        """The effect, to be emitted during `commit`. Outside a branch, it may use other values than its arguments."""
        is_due, kept = self.held(Bool.of(1)), [self.held(each) for each in arguments]

        def if_due() -> None:
            with when(is_due()):
                effect(*(each() for each in kept))

        return if_due

    def later(self, effect: Callable[..., None], *arguments: Value) -> None:
        self._effects.append(self.deferred(effect, *arguments))

    def last_chance(self) -> None:
        """To give up."""
        self.registers.settle()
        self.expect(Guess.VALUES, ~self.speculation.end())

    def commit(self) -> None:
        for effect in self._effects:
            effect()

"""Run-time control flow. Conditions are uniform; choosing by lane is `select`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic

from difftest.jit.builder import REPEAT_MARK, builder
from difftest.jit.pointers import Pointer
from difftest.jit.values import U32, U64, Bool, V, Value


class Variable(Generic[V]):
    """Carries a value out of a branch or round a loop."""

    def __init__(self, initial: V) -> None:
        self._kind, self._lanes = type(initial), initial.lanes
        self._place = Pointer(builder().fresh("%variable"))
        builder().allocations.append(f"{self._place.ir} = alloca {initial.ir_type}")
        self.value = initial

    @property
    def value(self) -> V:
        return self._place.load(self._kind, self._lanes)

    @value.setter
    def value(self, value: V) -> None:
        self._place.store(self._kind.of(value).spread(self._lanes))


@contextmanager
def when(condition: Bool, *, likely: bool | None = None) -> Iterator[None]:
    condition = builder().simplifier.cheapest(condition)
    if condition.constant:
        yield
        return
    taken, after = builder().fresh("then"), builder().fresh("after")
    weights = "" if likely is None else f", !prof !{int(likely)}"
    builder().do(f"br {condition.typed}, label %{taken}, label %{after}{weights}")
    with builder().nested(taken, after):
        yield


def unless_rare(usual: V, rarity: Bool, mended: Callable[[], V], nans_from: Sequence[Value] = ()) -> V:
    """`mended` is emitted for when the rarity holds in any lane. Code that can be given up does that instead.

    With `nans_from`, the rarity is a NaN in `usual`, and a NaN in any of these would have made one.
    """
    if builder().simplifier.rules_out(rarity, usual if nans_from else None, nans_from):
        return usual
    result = Variable(usual)
    with when(rarity.any(), likely=False):
        result.value = mended()
    return result.value


class Block:
    """A stretch of code that can be left early or started again."""

    def __init__(self) -> None:
        self.top, self.end = builder().fresh("top"), builder().fresh("end")

    def leave(self) -> None:
        builder().leave(f"br label %{self.end}")

    def leave_if(self, condition: Bool) -> None:
        with when(condition):
            self.leave()

    def repeat(self) -> None:
        builder().do(REPEAT_MARK)
        builder().leave(f"br label %{self.top}")


@contextmanager
def block() -> Iterator[Block]:
    scope = Block()
    builder().do(f"br label %{scope.top}")
    with builder().nested(scope.top, scope.end):
        yield scope


@contextmanager
def loop() -> Iterator[Block]:
    with block() as scope:
        yield scope
        scope.repeat()


def count(stop: U32 | int, step: int = 1) -> Iterator[U32]:
    """`for i in count(n)` emits its body once, as a run-time loop."""
    index = Variable(U32.of(0))
    with loop() as scope:
        scope.leave_if(index.value >= stop)
        yield index.value
        index.value += step


def set_bits(mask: U64) -> Iterator[U32]:
    """A run-time loop over the positions of the ones, lowest first."""
    left = Variable(mask)
    with loop() as scope:
        scope.leave_if(left.value == 0)
        yield left.value.trailing_zeros().to(U32)
        left.value &= left.value - 1


def finish(result: U32 | int) -> None:
    builder().leave(f"ret {U32.of(result).typed}")


def call(function: Pointer, *arguments: Pointer) -> U32:
    return U32.computed(f"call i32 {function.ir}({', '.join(argument.typed for argument in arguments)})", 1)


def tail_call(function: Pointer, *arguments: Pointer) -> None:
    listed = ", ".join(argument.typed for argument in arguments)
    builder().leave(f"ret i32 {builder().compute(f'musttail call i32 {function.ir}({listed})')}")

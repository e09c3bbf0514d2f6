"""Collects the LLVM IR of the function that is being written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

ENTRY_MARK, REPEAT_MARK = "; entry", "; repeat"  # comments in the IR, where a draft adds code

_current: ContextVar["Builder"] = ContextVar("builder")


class Simplifier:
    """It is told of operations on values, and may offer cheaper ones. This one never does."""

    def apply(self, name: str, kind: Any, emit: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """For an operation that treats each lane alike. `emit` takes the operands, or scalars in their place."""
        return emit(*operands)

    def cheapest(self, value: Any) -> Any:
        """For a value that is certain to be used."""
        return value

    def spread(self, scalar: Any, lanes: Any) -> None:
        pass

    def lane(self, lanes: Any, index: Any, element: Any) -> Any:
        return element

    def split(self, whole: Any, halves: Sequence[Any]) -> None:
        pass

    def gathered(self, condition: Any, mask: Any) -> Any:
        return mask

    def lanes_of(self, mask: Any, lanes: int) -> Any:
        """The condition that a mask stands for, if that is known."""

    def rules_out(self, rarity: Any, nan_in: Any, implied_by: Sequence[Any]) -> bool:
        """Whether the code may ignore it. It may be a NaN in some value, which one in other values would imply."""
        return False


class Builder:
    """IR is kept as text, which is several times quicker to build than `llvmlite.ir`'s objects."""

    def __init__(self, has_mask_registers: bool) -> None:
        self.has_mask_registers = has_mask_registers  # without them, LLVM unpacks a mask one bit at a time
        self.vector_register_bytes = 32 * 64 if has_mask_registers else 16 * 32  # the whole file, as AVX-512 has both
        self.globals: dict[str, None] = {}
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self._parts = [self.lines]
        self.simplifier = Simplifier()
        self.depth = 0  # of run-time branches and loops
        self._names = 0

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def compute(self, expression: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.lines.append(statement)

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Calls an intrinsic or a C function with (type, value) arguments."""
        self.globals[f"declare {result} @{function}({', '.join(type_ for type_, _ in arguments)})"] = None
        expression = f"call {result} @{function}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.compute(expression)
        self.do(expression)
        return ""

    def allocate(self, size: int) -> str:
        name = self.fresh("%stack")
        self.allocations.append(f"{name} = alloca [{size} x i8], align {64 if size >= 64 else 8}")
        return name

    def gap(self) -> list[str]:
        """Room for straight code that is only known later."""
        self._parts += [[], []]
        gap, self.lines = self._parts[-2:]
        return gap

    @contextmanager
    def filling(self, gap: list[str]) -> Iterator[None]:
        lines, self.lines = self.lines, gap
        yield
        self.lines = lines

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    @contextmanager
    def nested(self, label: str, after: str) -> Iterator[None]:
        self.start(label)
        self.depth += 1
        yield
        self.depth -= 1
        self.do(f"br label %{after}")
        self.start(after)

    def leave(self, terminator: str) -> None:
        """Ends a block. Whatever is emitted after it is unreachable."""
        self.do(terminator)
        self.start(self.fresh("dead"))

    def module(self, name: str, parameters: str, padding: int) -> str:
        return "\n".join(
            [
                *self.globals,
                f"define i32 @{name}({parameters}) #0 prefix [{padding} x i8] zeroinitializer {{",
                *self.allocations,
                ENTRY_MARK,
                *(line for part in self._parts for line in part),
                "unreachable\n}",
                'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }',
                '!0 = !{!"branch_weights", i32 1, i32 2000}',
                '!1 = !{!"branch_weights", i32 2000, i32 1}',
            ]
        )


builder: Callable[[], Builder] = _current.get


def building(has_mask_registers: bool = False) -> AbstractContextManager[Builder]:
    return setting(_current, Builder(has_mask_registers))


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)

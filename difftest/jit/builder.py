"""Collects the LLVM IR of the function that is being written."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_current: ContextVar["Builder"] = ContextVar("builder")


class Builder:
    """IR is kept as text, which is several times quicker to build than `llvmlite.ir`'s objects."""

    def __init__(self, has_mask_registers: bool) -> None:
        self.has_mask_registers = has_mask_registers  # without them, LLVM unpacks a mask one bit at a time
        self.vector_register_bytes = 32 * 64 if has_mask_registers else 16 * 32  # the whole file, as AVX-512 has both
        self.globals: dict[str, None] = {}
        self.allocations: list[str] = []
        self.lines: list[str] = []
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
                *self.lines,
                "unreachable\n}",
                'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }',
                '!0 = !{!"branch_weights", i32 1, i32 2000}',
                '!1 = !{!"branch_weights", i32 2000, i32 1}',
            ]
        )


def builder() -> Builder:
    return _current.get()


def building(has_mask_registers: bool = False) -> AbstractContextManager[Builder]:
    return setting(_current, Builder(has_mask_registers))


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)

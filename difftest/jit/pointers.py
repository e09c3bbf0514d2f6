"""Host memory as the lane language sees it. Nothing here is checked: guest addresses go through `state.memory`."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Self

from difftest.jit.builder import builder
from difftest.jit.values import U32, U64, UNSIGNED, Bool, Int, V, Value

LINE = 64  # bytes, of a cache and of the widest vector


class Pointer(Value):
    element, bits = "ptr", 64

    @classmethod
    def literal(cls, number: int) -> str:
        assert number == 0, "an address must not be compiled in: the code outlives the process"
        return "null"

    def __add__(self, offset: Int | int) -> Self:
        distance = U64.literal(offset) if isinstance(offset, int) else offset.to(U64).ir
        return self if distance == "0" else self.computed(f"getelementptr i8, {self.typed}, i64 {distance}", 1)

    def __sub__(self, other: "Pointer") -> U64:
        return self.cast("ptrtoint", U64) - other.cast("ptrtoint", U64)

    def is_null(self) -> Bool:
        return self._compare("icmp eq", 0)

    def load(self, kind: type[V], lanes: int = 1, *, volatile: bool = False) -> V:
        return kind.computed(f"load {'volatile ' * volatile}{kind.type_of(lanes)}, {self.typed}, align 1", lanes)

    def store(self, value: Value, *, volatile: bool = False) -> None:
        builder().do(f"store {'volatile ' * volatile}{value.typed}, {self.typed}, align 1")

    def stream(self, line: Value) -> None:
        """Stores a whole, aligned line past the caches. `finish_streaming` must follow."""
        builder().do(f"store {line.typed}, {self.typed}, align {LINE}, !nontemporal !{{i32 1}}")

    def item(self, kind: type[V], index: Int | int) -> V:
        return (self + index * (kind.bits // 8)).load(kind)

    def set_item(self, index: Int | int, value: Value) -> None:
        (self + index * (value.bits // 8)).store(value)

    def prefetch(self) -> None:
        """Any address will do: it never faults."""
        builder().call("void", "llvm.prefetch.p0", ("ptr", self.ir), ("i32", "0"), ("i32", "3"), ("i32", "1"))

    def acquire(self) -> U64:
        return U64.computed(f"load atomic i64, {self.typed} acquire, align 8", 1)

    def release(self, value: U64) -> None:
        builder().do(f"store atomic {value.typed}, {self.typed} release, align 8")

    def fetch_add(self, value: U64) -> U64:
        return U64.computed(f"atomicrmw add {self.typed}, {value.typed} seq_cst", 1)

    def replace(self, expected: Int, new: Int) -> Bool:
        """Atomically, if it still holds what is expected. It must be aligned."""
        outcome = builder().compute(f"cmpxchg {self.typed}, {expected.typed}, {new.typed} seq_cst seq_cst")
        return Bool.computed(f"extractvalue {{{expected.element}, i1}} {outcome}, 1", 1)

    def copy_from(self, source: "Pointer", size: Int | int) -> None:
        if isinstance(size, Int):
            _call_library("memcpy.p0.p0", self, ("ptr", source.ir), size)
            return
        for start, kind, lanes in _pieces(size):
            (self + start).store((source + start).load(kind, lanes))

    def clear(self, size: Int | int) -> None:
        if isinstance(size, Int):
            _call_library("memset.p0", self, ("i8", "0"), size)
            return
        for start, kind, lanes in _pieces(size):
            (self + start).store(kind.of(0).spread(lanes))


def _pieces(size: int) -> Iterator[tuple[int, type[Int], int]]:
    """A known size goes by whole vectors. Left to itself, LLVM would use `rep movsb`, which is slow to start."""
    start = 0
    while start < size:
        length = min(1 << (size - start).bit_length() - 1, LINE)
        yield (start, U32, length // 4) if length > 8 else (start, UNSIGNED[8 * length], 1)
        start += length


def _call_library(function: str, target: Pointer, source: tuple[str, str], size: Int) -> None:
    builder().call(
        "void", f"llvm.{function}.i64", ("ptr", target.ir), source, ("i64", size.to(U64).ir), ("i1", "false")
    )


def finish_streaming() -> None:
    builder().do("fence seq_cst")


def stack(size: int) -> Pointer:
    """Bytes that last as long as the function runs."""
    return Pointer(builder().allocate(size))


def spilled(value: Value) -> Pointer:
    """A copy of the lanes in memory, where a loop can index them."""
    place = stack(value.lanes * value.bits // 8)
    place.store(value)
    return place


def table(kind: type[Value], numbers: Iterable[float]) -> Pointer:
    """Read-only data."""
    items = [f"{kind.element} {kind.literal(number)}" for number in numbers]
    contents = f"[{len(items)} x {kind.element}] [{', '.join(items)}]"
    name = f"@table{hashlib.sha256(contents.encode()).hexdigest()[:16]}"
    builder().globals[f"{name} = private constant {contents}, align 64"] = None
    return Pointer(name)

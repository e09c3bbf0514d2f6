"""A record in host memory, declared once for both generated code and Python."""

import ctypes
from typing import Any, ClassVar, Generic, Self

from difftest.jit.pointers import Pointer
from difftest.jit.values import Int, V, Value

_C_TYPES = {8: ctypes.c_uint8, 16: ctypes.c_uint16, 32: ctypes.c_uint32, 64: ctypes.c_uint64}


class Member:
    offset: int

    def __init__(self, kind: type[Value], length: int | None) -> None:
        self.c_type: Any = _C_TYPES[kind.bits] if length is None else _C_TYPES[kind.bits] * length


class Field(Member, Generic[V]):
    """Reading the attribute emits a load, and assigning it a store."""

    def __init__(self, kind: type[V]) -> None:
        super().__init__(kind, None)
        self.kind = kind

    def __get__(self, record: "Layout", owner: type) -> V:
        return (record.pointer + self.offset).load(self.kind)

    def __set__(self, record: "Layout", value: V | int) -> None:
        (record.pointer + self.offset).store(self.kind.of(value))


class Array(Member):
    """Reading the attribute gives the address of the first item."""

    def __get__(self, record: "Layout", owner: type) -> Pointer:
        return record.pointer + self.offset


class Layout:
    """An instance is the record as generated code sees it; `at` gives the same bytes to Python."""

    structure: ClassVar[type[ctypes.Structure]]
    record_size: ClassVar[int]

    def __init_subclass__(cls) -> None:
        members = {name: member for name, member in vars(cls).items() if isinstance(member, Member)}
        fields = [(name, member.c_type) for name, member in members.items()]
        cls.structure = type(cls.__name__, (ctypes.Structure,), {"_fields_": fields})
        cls.record_size = ctypes.sizeof(cls.structure)
        for name, member in members.items():
            member.offset = cls.offset_of(name)

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer

    @classmethod
    def offset_of(cls, name: str) -> int:
        return int(getattr(cls.structure, name).offset)

    @classmethod
    def nth(cls, first: Pointer, index: Int | int) -> Self:
        return cls(first + index * cls.record_size)

    @classmethod
    def at(cls, address: int) -> Any:
        return cls.structure.from_address(address)

    @classmethod
    def new(cls, **values: int) -> Any:
        return cls.structure(**values)

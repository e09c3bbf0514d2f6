"""What loads, stores and atomics do, given a way to reach memory. Each family of instructions supplies its own."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from difftest.jit.pointers import spilled
from difftest.jit.values import I32, U16, U32, V, Value, bits_of
from difftest.semantics.alu.operands import with_half
from difftest.semantics.facts import Action
from difftest.semantics.memory.atomics import Atomic
from difftest.state import memory
from difftest.state.hooks import LaneAccess
from difftest.state.memory import Staging
from difftest.state.ordering import note_poll, take_turn
from difftest.state.step import WaveStep

Perform = Callable[[LaneAccess], None]
Reach = Callable[[WaveStep, Staging, Perform], None]  # forms the addresses, and performs the access in each space

IMMEDIATES = ("offset", "next_pc")


class DataType(NamedTuple):
    size: int
    signed: bool = False
    half: int | None = None  # the half of the register that a d16 form uses

    def moved_by(self, action: Action) -> dict[str, Any]:
        """The facts of its load or store."""
        return {"action": action, "size": self.size, "half": self.half, "merges": self.half is not None}


def _elements(sizes: dict[str, DataType], d16: str) -> dict[str, DataType]:
    """Adds the d16 forms of those under a dword. `d16` is the pattern of their names."""
    halves = {
        d16.format(type=name, d16=suffix): element._replace(half=half)
        for name, element in sizes.items()
        for half, suffix in enumerate(("d16", "d16_hi"))
        if element.size < 4
    }
    return sizes | halves


_GFX9 = {"byte": DataType(1), "ubyte": DataType(1), "sbyte": DataType(1, True), "dword": DataType(4)}
_GFX9 |= {"short": DataType(2), "ushort": DataType(2), "sshort": DataType(2, True)}
_GFX9 |= {f"dwordx{count}": DataType(4 * count) for count in (2, 3, 4, 8, 16)}
_SIZED = {f"{kind}{bits}": DataType(bits // 8, kind == "i") for kind in "bui" for bits in (8, 16)}
_SIZED |= {f"b{bits}": DataType(bits // 8) for bits in (32, 64, 96, 128, 256, 512)}
ELEMENTS = _elements(_GFX9 | _SIZED, "{type}_{d16}") | _elements(_SIZED, "{d16}_{type}")  # by the end of the mnemonic


def order_if_coherent(step: WaveStep, polls: bool) -> None:
    if step.modifier("coherent"):
        take_turn(step)
        if polls:
            note_poll(step)


def fetch(step: WaveStep, size: int, reach: Reach) -> Staging:
    """Lanes that are inactive or out of range hold zeros."""
    staging = Staging(step, size)
    with memory.loading(step, staging) as load_into_staging:
        reach(step, staging, load_into_staging)
    return staging


def extended(dword: U32, element: DataType) -> U32:
    return dword.view(I32).field(0, 8 * element.size).view(U32) if element.signed else dword


def merged_half(step: WaveStep, value: U32, half: int, dword: int = 0) -> U32:
    """What a d16 load leaves in its register. With SRAM ECC a register is only ever written whole."""
    other = U32.of(0) if step.configuration.sram_ecc else step.read("vdst", U32, dword)
    return U32.of(with_half(other, value.to(U16), bool(half)))


def load(element: DataType, reach: Reach, step: WaveStep) -> None:
    order_if_coherent(step, polls=True)
    dwords = [extended(dword, element) for dword in fetch(step, element.size, reach).dwords()]
    if element.half is not None:
        dwords = [merged_half(step, dwords[0], element.half)]
    step.write_dwords("vdst", dwords)


def store(element: DataType, reach: Reach, step: WaveStep, role: str = "data0") -> None:
    order_if_coherent(step, polls=False)
    dwords = step.read_dwords(role)
    staging = Staging(step, element.size)
    staging.fill([dwords[0] >> 16] if element.half else dwords)
    reach(step, staging, partial(memory.store, step))


def update(step: WaveStep, atomic: Atomic, kind: type[Value], operands: list[Value], reach: Reach) -> Staging:
    """Returns the old values."""
    by_lane = [spilled(bits_of(operand).spread(step.lanes)) for operand in operands]
    staging = Staging(step, kind.bits // 8)
    staging.clear()

    def perform(access: LaneAccess) -> None:
        def operation(old: V, lane: U32) -> V:
            return atomic.apply(step, access.space, old, *(values.item(type(old), lane) for values in by_lane))

        memory.update(step, access, kind, operation)

    reach(step, staging, perform)
    return staging


def global_atomic(atomic: Atomic, kind: type[Value], reach: Reach, step: WaveStep, returns_to: str = "vdst") -> None:
    step.modifier("coherent")
    take_turn(step)
    operands = [step.read("data0", kind, index * kind.bits // 32) for index in range(atomic.operands)]
    old = update(step, atomic, kind, operands, reach)
    if step.modifier("returns"):
        note_poll(step)
        step.write_dwords(returns_to, old.dwords())

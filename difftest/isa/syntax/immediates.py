"""The text of the immediates that stand among the operands of scalar instructions."""

from collections.abc import Callable

from difftest.isa.encodings.layout import Bits
from difftest.isa.opcodes import Table
from difftest.isa.targets import Generation, Target

_OLDER_COUNTERS = {
    Generation.GFX9: {"vmcnt": Bits("15:14,3:0"), "expcnt": Bits("6:4"), "lgkmcnt": Bits("11:8")},
    Generation.GFX10: {"vmcnt": Bits("15:14,3:0"), "expcnt": Bits("6:4"), "lgkmcnt": Bits("13:8")},
}
_COUNTERS = {"vmcnt": Bits("15:10"), "expcnt": Bits("2:0"), "lgkmcnt": Bits("9:4")}
DEPENDENCY_COUNTERS = {
    "depctr_hold_cnt": Bits("7"),
    "depctr_sa_sdst": Bits("0"),
    "depctr_va_vdst": Bits("15:12"),
    "depctr_va_sdst": Bits("11:9"),
    "depctr_va_ssrc": Bits("8"),
    "depctr_va_vcc": Bits("1"),
    "depctr_vm_vsrc": Bits("4:2"),
}
_DELAYS = (
    "NO_DEP",
    *(f"VALU_DEP_{distance}" for distance in (1, 2, 3, 4)),
    *(f"TRANS32_DEP_{distance}" for distance in (1, 2, 3)),
    "FMA_ACCUM_CYCLE_1",
    *(f"SALU_CYCLE_{cycles}" for cycles in (1, 2, 3)),
)
_SKIPS = ("SAME", "NEXT", "SKIP_1", "SKIP_2", "SKIP_3", "SKIP_4")
_VERSION_FLAGS = {0x2000: "UC_VERSION_W64_BIT", 0x4000: "UC_VERSION_W32_BIT", 0x8000: "UC_VERSION_MDP_BIT"}


def signed16(value: int) -> int:
    return value - (value >> 15 << 16)


def _counters(value: int, counters: dict[str, Bits]) -> str:
    waited = {name: bits for name, bits in counters.items() if ~value & bits.mask} or counters
    return " ".join(f"{name}({bits.read(value)})" for name, bits in waited.items())


def waitcnt_fields(target: Target) -> dict[str, Bits]:
    return _OLDER_COUNTERS.get(target.generation, _COUNTERS)


def _waitcnt(value: int, target: Target, _: Table) -> str:
    return _counters(value, waitcnt_fields(target))


def _depctr(value: int, target: Target, _: Table) -> str:
    counters = {name: bits for name, bits in DEPENDENCY_COUNTERS.items() if target.hold_counter or "hold" not in name}
    return hex(value) if value & ~sum(bits.mask for bits in counters.values()) else _counters(value, counters)


def _delay(value: int, *_: object) -> str:
    parts = (
        ("instid0", value & 15, _DELAYS),
        ("instskip", value >> 4 & 7, _SKIPS),
        ("instid1", value >> 7 & 15, _DELAYS),
    )
    texts = (f"{part}({names[index] if index < len(names) else index})" for part, index, names in parts if index)
    return " | ".join(texts) or "0"


def _hwreg(value: int, _: Target, table: Table) -> str:
    register, offset, width = value & 63, value >> 6 & 31, (value >> 11) + 1
    name = table["hwreg"].get(register, register)
    return f"hwreg({name})" if (offset, width) == (0, 32) else f"hwreg({name}, {offset}, {width})"


def message_mask(target: Target) -> int:
    return 0x37F if target.message_operations else 0xFF


def _message(value: int, target: Target, table: Table) -> str:
    if name := table["sendmsg"].get(value & message_mask(target)):
        return f"sendmsg({name})"
    if value & ~message_mask(target):
        return str(value)
    parts = (value & 15, value >> 4 & 7, value >> 8) if target.message_operations else (value, 0, 0)
    return f"sendmsg({', '.join(map(str, parts))})"


def _index_mode(value: int, *_: object) -> str:
    modes = (name for bit, name in enumerate(("SRC0", "SRC1", "SRC2", "DST")) if value >> bit & 1)
    return hex(value) if value > 15 else f"gpr_idx({','.join(modes)})"


def _version(value: int, _: Target, table: Table) -> str:
    if value & 0x1F00:
        return hex(value)
    flags = (name for bit, name in _VERSION_FLAGS.items() if value & bit)
    text = table["version"].get(value & 0xFF, str(value & 0xFF))
    for count, flag in enumerate(flags):
        text = f"({text})|{flag}" if count else f"{text}|{flag}"
    return text


IMMEDIATE_STYLES: dict[str, Callable[[int, Target, Table], str]] = {
    "decimal": lambda value, *_: str(value),
    "optional": lambda value, *_: str(value or ""),
    "signed": lambda value, *_: str(signed16(value)),
    "hex": lambda value, *_: hex(value),
    "small": lambda value, *_: str(value) if value <= 64 else hex(value),
    "branch": lambda value, *_: str(value),
    "waitcnt": _waitcnt,
    "depctr": _depctr,
    "delay": _delay,
    "hwreg": _hwreg,
    "sendmsg": _message,
    "gpr_idx": _index_mode,
    "version": _version,
}

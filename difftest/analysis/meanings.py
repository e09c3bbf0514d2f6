"""What bits stand for: numbers of some type, or a place in a buffer."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from difftest.isa.vgpr_banks import BANK_SIZE
from difftest.semantics.catalog import facts_of
from difftest.trace.regions import HasRegions, region_at, region_near, relative
from difftest.workload.dtypes import DTYPES, is_float

if TYPE_CHECKING:  # a report without a trace does not pay for pyarrow
    from difftest.trace.row import Access

_NUMBERED = re.compile(r"([vas])(\d+)")
_OPERAND = re.compile(r"\b([vas])\[?(\d+)(?::(\d+))?")
_ADDRESS_BITS = 2**48 - 1  # a buffer resource keeps its stride above them


def numbers_in(data: bytes, dtype: str | None) -> str:
    """The lowest first. It is empty if the bytes are not whole elements."""
    if dtype not in DTYPES or len(data) % DTYPES[dtype].itemsize:
        return ""
    elements = np.frombuffer(data, DTYPES[dtype])
    if not is_float(elements.dtype):
        return ", ".join(map(str, elements.tolist()))
    return ", ".join(str(each) if each.itemsize > 2 else f"{float(each):.5g}" for each in elements)


def meanings(words: Mapping[str, int], types: Mapping[str, str | None], header: HasRegions) -> dict[str, str]:
    """Of one lane's registers, unless they are plain positive integers. A value in two stands at the first."""
    found, taken = {}, None
    for register, word in words.items():
        if register == taken or not (numbered := _NUMBERED.fullmatch(register)):
            continue
        following, dtype = f"{numbered[1]}{int(numbered[2]) + 1}", types.get(register)
        wide = word | words.get(following, 0) << 32
        if wide & _ADDRESS_BITS != word and (region := region_near(header, wide & _ADDRESS_BITS)):
            found[register], taken = relative(region, wide & _ADDRESS_BITS), following
        elif following in words and dtype in DTYPES and DTYPES[dtype].itemsize == 8:
            found[register], taken = numbers_in(wide.to_bytes(8, "little"), dtype), following
        elif (text := numbers_in(word.to_bytes(4, "little"), dtype)) not in ("", str(word)):
            found[register] = text
    return found


def beside(bits: str, meaning: str | None) -> str:
    return f"{bits} ({meaning})" if meaning else bits


def buffer_type(accesses: Iterable["Access"], header: HasRegions) -> str | None:
    """A buffer of bytes may hold anything."""
    for access in accesses:
        if access.space == "global" and len(access.addresses):
            region = region_at(header, int(access.addresses[0]))
            return region.dtype if region and region.dtype != "u8" else None
    return None


def result_type(text: str | None, register: str, accesses: Iterable["Access"], header: HasRegions) -> str | None:
    """Of a register that the instruction writes."""
    halves = (text or "").split("::")
    own = next((half.strip() for half in halves if _names(half.partition(",")[0], register)), None)
    if own is None:  # a carry, or a flag
        return None
    facts = facts_of(own)
    return facts.shown_type if facts.is_alu else buffer_type(accesses, header)


def source_type(text: str | None, register: str) -> str | None:
    """Of a register that the instruction reads, as far as that alone tells."""
    facts = facts_of(text)
    if not text or "::" in text or not facts.is_alu:
        return None
    if not facts.terms:
        return facts.source
    types = zip(text.split(",")[1:], (*facts.terms.factors, facts.result), strict=False)
    return next((dtype for operand, dtype in types if _names(operand, register)), None)


def _names(operand: str, register: str) -> bool:
    numbered, span = _NUMBERED.fullmatch(register), _OPERAND.search(operand)
    if not (numbered and span and numbered[1] == span[1]):
        return False
    return (int(numbered[2]) - int(span[2])) % BANK_SIZE <= int(span[3] or span[2]) - int(span[2])

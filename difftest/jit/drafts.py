"""A draft is a function compiled without optimisation, in a third of the time. Most never run often enough to matter.

It counts its calls and the passes of its loops. Once it has been given a successor, it passes each call on to that.
"""

import ctypes
import itertools
import re

from difftest.jit.builder import ENTRY_MARK, REPEAT_MARK
from difftest.jit.compiler import provide_symbol

HOT = 1 << 14  # calls and passes; by then a draft has lost about 0.1 ms, as it would again in each later process

counted = ctypes.c_uint64()  # the bits of all counts together, so that one look tells whether any draft is hot


class DraftUsage(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint64), ("successor", ctypes.c_void_p))


# Threads may lose each other's counts, which only puts off the successor.
_COUNT = """
%count{n} = load i64, ptr @{name}.usage
%counted{n} = load i64, ptr @counted
%more{n} = add i64 %count{n}, 1
%both{n} = or i64 %counted{n}, %more{n}
store i64 %more{n}, ptr @{name}.usage
store i64 %both{n}, ptr @counted
"""

_PASS_ON = """
%successor = load ptr, ptr getelementptr (i8, ptr @{name}.usage, i64 8)
%is_latest = icmp eq ptr %successor, null
br i1 %is_latest, label %draft, label %pass_on
pass_on:
{relink}
%result = musttail call i32 %successor(ptr %first, ptr %second)
ret i32 %result
draft:
"""

# A function that ends in a tail call is one of a chain. Its second argument is a record that starts with an address.
_RELINK = """
%link = load ptr, ptr %second
%is_ours = icmp eq ptr %link, @{name}
br i1 %is_ours, label %relink, label %linked
relink:
store ptr %successor, ptr %second
br label %linked
linked:
"""


def draft_name(symbol: str) -> str:
    return f"{symbol}.draft"


def drafted(symbol: str, ir: str) -> str:
    """The IR of the function's draft."""
    name, numbers = draft_name(symbol), itertools.count()
    start = _PASS_ON.format(name=name, relink=_RELINK.format(name=name) * ("musttail" in ir)) + REPEAT_MARK
    ir = ir.replace(f"@{symbol}(", f"@{name}(", 1).replace(ENTRY_MARK, start, 1)
    ir = re.sub(REPEAT_MARK, lambda _: _COUNT.format(name=name, n=next(numbers)), ir)
    return f"@{name}.usage = external global [2 x i64]\n@counted = external global i64\n{ir}"


def new_usage(symbol: str) -> DraftUsage:
    """Before the draft is loaded. It must be kept for as long as that may run."""
    provide_symbol("counted", ctypes.addressof(counted))
    provide_symbol(f"{draft_name(symbol)}.usage", ctypes.addressof(usage := DraftUsage()))
    return usage

"""A draft is a function compiled without optimisation, in a third of the time. Most never run often enough to matter.

It counts its calls and the passes of its loops. Once it has been given a successor, it passes each call on to that.
"""

import ctypes
import itertools
import re

from difftest.jit.builder import ENTRY_MARK, REPEAT_MARK
from difftest.jit.compiler import provide_symbol

HOT = 1 << 16  # by this count a draft has lost about 0.1 ms, as it would again in each later process
HEAD_START = HOT - HOT // 8  # of one that an earlier process has left, as that is likely to be wanted again
PER_CALL = 4  # a pass of a loop counts 1

counted = ctypes.c_uint64()  # the bits of all counts together, so that one look tells whether any draft is hot


class DraftUsage(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("successor", ctypes.c_void_p),
        ("counted", ctypes.c_void_p),
        ("sink", ctypes.c_void_p),
    )


# Each block, and each use of a global, adds to the time of every draft. So these have as few as can be.
_ENTRY = """
%usage = getelementptr i8, ptr @{name}.usage, i64 0
%successor.at = getelementptr i8, ptr %usage, i64 {usage.successor.offset}
%successor = load ptr, ptr %successor.at
%counted.at = getelementptr i8, ptr %usage, i64 {usage.counted.offset}
%counted = load ptr, ptr %counted.at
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
%sink = getelementptr i8, ptr %usage, i64 {usage.sink.offset}
%relinked = select i1 %is_ours, ptr %second, ptr %sink
store ptr %successor, ptr %relinked
"""

# Threads may lose each other's counts, which only puts off the successor.
_COUNT = """
%count{n} = load i64, ptr %usage
%counted{n} = load i64, ptr %counted
%more{n} = add i64 %count{n}, {weight}
%both{n} = or i64 %counted{n}, %more{n}
store i64 %more{n}, ptr %usage
store i64 %both{n}, ptr %counted
"""

_PREFETCH = re.compile(r"call void @llvm\.prefetch.*")  # each takes as long to compile as dozens of other lines
_PADDING = re.compile(r" prefix \[\d+ x i8\] zeroinitializer")  # it only matters to hot code, and takes time to load


def draft_name(symbol: str) -> str:
    return f"{symbol}.draft"


def drafted(symbol: str, ir: str) -> str:
    """The IR of the function's draft."""
    name, numbers = draft_name(symbol), itertools.count(1)
    relink = _RELINK.format(name=name, usage=DraftUsage) * ("musttail" in ir)
    start = _ENTRY.format(name=name, usage=DraftUsage, relink=relink) + _COUNT.format(n=0, weight=PER_CALL)
    ir = ir.replace(f"@{symbol}(", f"@{name}(", 1).replace(ENTRY_MARK, start, 1)
    ir = _PADDING.sub("", _PREFETCH.sub("", ir), 1)
    ir = re.sub(REPEAT_MARK, lambda _: _COUNT.format(n=next(numbers), weight=1), ir)
    return f"@{name}.usage = external global i8\n{ir}"


def new_usage(symbol: str, is_from_cache: bool) -> DraftUsage:
    """Before the draft is loaded. It must be kept for as long as that may run."""
    usage = DraftUsage(count=HEAD_START * is_from_cache, counted=ctypes.addressof(counted))
    provide_symbol(f"{draft_name(symbol)}.usage", ctypes.addressof(usage))
    return usage

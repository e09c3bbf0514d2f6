"""Kernels' names as their authors wrote them."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache


@lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    import pycxxfilt  # only C++ pays for this

    return pycxxfilt.demangle(symbol) or symbol


def parameter_types(symbol: str) -> list[str]:
    """None are known unless the name is a C++ function's."""
    text, depth, types = demangled(symbol), 0, [""]
    for letter in reversed(text if text.endswith(")") else ""):
        depth += (letter in ")>]") - (letter in "(<[")
        if not depth:
            return [each.strip() for each in "\0".join(reversed(types)).removesuffix(")").split("\0")]
        if letter == "," and depth == 1:
            types.append("")
        else:
            types[-1] = letter + types[-1]
    return []


def kernel_matches(symbol: str, glob: str) -> bool:
    """By its symbol, its whole C++ name, or that name without types, with or without its namespaces."""
    bare = without_types(symbol)
    return any(fnmatchcase(name, glob) for name in (symbol, demangled(symbol), bare, bare.rpartition("::")[2]))


def without_types(symbol: str) -> str:
    whole = demangled(symbol).replace("(anonymous namespace)::", "")
    return re.split("[<(]", whole)[0].removeprefix("void ")

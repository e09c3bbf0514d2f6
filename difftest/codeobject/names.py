"""Kernels' names as their authors wrote them."""

from functools import lru_cache


@lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    import pycxxfilt  # only C++ pays for this

    return pycxxfilt.demangle(symbol) or symbol

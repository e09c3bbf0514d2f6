"""Kernels' names as their authors wrote them."""

import difflib
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

_SUGGESTIONS = 3
_INTERNAL_LINKAGE = re.compile(r"_GLOBAL__N_|L\d")


@lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    import pycxxfilt  # only C++ pays for this

    try:
        return pycxxfilt.demangle(symbol) or symbol
    except ValueError:  # names in hand-written assembly are mangled by hand
        return symbol


def parameter_types(symbol: str) -> list[str]:
    """None are known unless the name is a C++ function's."""
    depth, types = 0, [""]
    for letter in _parameter_list(demangled(symbol))[1:-1]:
        depth += (letter in "(<[") - (letter in ")>]")
        if letter == "," and not depth:
            types.append("")
        else:
            types[-1] += letter
    return [each.strip() for each in types if each]


@lru_cache(maxsize=4096)
def kernel_matches(symbol: str, glob: str) -> bool:
    """By its symbol, its whole C++ name, or a shorter form of that."""
    return any(fnmatchcase(name, glob) for name in (symbol, demangled(symbol), *_shorter_forms(symbol)))


def without_types(symbol: str) -> str:
    return re.split("[<(]", _unadorned(demangled(symbol)))[0]


def symbols_called(name: str, symbols: Collection[str]) -> list[str]:
    """A symbol or a whole C++ name outranks the shorter forms of other kernels. Spaces do not matter."""
    if name in symbols:
        return [name]
    word = re.split("[<(]", _unadorned(name.strip()))[0].rpartition("::")[2].strip()
    candidates = [each for each in symbols if word in each]  # demangling them all would take seconds
    wanted = _squeezed(name)
    if whole := [each for each in candidates if _squeezed(demangled(each)) == wanted]:
        return whole
    wanted = _squeezed(_unadorned(name.strip()))
    return [each for each in candidates if wanted in map(_squeezed, _shorter_forms(each))]


def is_private(symbol: str) -> bool:
    """It, or a type in its name, may be `static` or in an anonymous namespace. This errs towards yes."""
    return symbol.startswith("_Z") and bool(_INTERNAL_LINKAGE.search(symbol))


def similar_names(name: str, symbols: Collection[str]) -> str:
    """The end of a sentence that says that there is no such kernel."""
    if len(symbols) <= _SUGGESTIONS:
        return f"it has {', '.join(map(demangled, symbols)) or 'none'}"
    # A prefilter, because difflib takes minutes over a thousand names of 400 characters.
    plain, names = re.split("[<(]", _unadorned(name))[0], dict.fromkeys(map(without_types, symbols))
    words = set(plain.lower().split("_"))
    shortlist = sorted(names, key=lambda other: len(words ^ set(other.rpartition("::")[2].lower().split("_"))))[:20]
    near = [other for other in names if plain.lower() in other.lower()] or difflib.get_close_matches(plain, shortlist)
    return f"did you mean {' or '.join(near[:_SUGGESTIONS])}?" if near else "`difftest info` lists its kernels"


def _shorter_forms(symbol: str) -> list[str]:
    """Without any of: the outer namespaces, the template's arguments, the parameters."""
    whole, bare = _unadorned(demangled(symbol)), without_types(symbol)
    split = len(whole) - len(_unadorned(_parameter_list(demangled(symbol))))
    template, parameters, scopes = whole[len(bare) : split], whole[split:], bare.split("::")
    endings = "", template, parameters, template + parameters
    return ["::".join(scopes[first:]) + ending for first in range(len(scopes)) for ending in endings]


def _parameter_list(text: str) -> str:
    """With its brackets."""
    depth = 0
    for bracket in reversed(list(re.finditer("[()]", text if text.endswith(")") else ""))):
        depth += 1 if bracket[0] == ")" else -1
        if not depth:
            return text[bracket.start() :]
    return ""


def _unadorned(name: str) -> str:
    return name.replace("(anonymous namespace)::", "").removeprefix("void ")


def _squeezed(name: str) -> str:
    return "".join(name.split())

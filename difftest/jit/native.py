"""The one way from a lane-language function to an address that can be called."""

import hashlib
import os
import threading
from collections.abc import Sequence

from difftest.jit.cache import cached, code_folder, stored
from difftest.jit.compiler import Body, compile_object, host_identity, load_objects, lower

_addresses: dict[str, int] = {}  # by symbol
_symbols: dict[int, str] = {}
_lock = threading.Lock()


def _symbol(key: str) -> str:
    return f"f{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def object_code(key: str, body: Body, *, persistent: bool = True) -> bytes:
    """`key` stands for everything that `body` depends on. If it cannot, as for users' code, nothing is stored."""

    def make() -> bytes:
        return compile_object(lower(_symbol(key), body))

    return cached(code_folder(host_identity()), _symbol(key), make) if persistent else make()


def is_stored(key: str) -> bool:
    """Whether the function can be had without compiling it."""
    symbol = _symbol(key)
    return symbol in _addresses or os.access(code_folder(host_identity()) / symbol, os.R_OK)


def _load(objects: dict[str, bytes]) -> None:
    for symbol, address in zip(objects, load_objects(objects), strict=True):
        _addresses[symbol], _symbols[address] = address, symbol


def native_function(key: str, body: Body, *, persistent: bool = True) -> int:
    with _lock:
        if (symbol := _symbol(key)) not in _addresses:
            _load({symbol: object_code(key, body, persistent=persistent)})
        return _addresses[symbol]


def symbol_at(address: int) -> str:
    """The name by which another process can `load_stored` the function."""
    return _symbols[address]


def load_stored(symbols: Sequence[str]) -> list[int] | None:
    """Their addresses, unless one is missing from the cache."""
    with _lock:
        folder = code_folder(host_identity())
        wanted = [symbol for symbol in symbols if symbol not in _addresses]
        objects = {symbol: code for symbol in wanted if (code := stored(folder, symbol))}
        if len(objects) < len(wanted):
            return None
        _load(objects)
        return [_addresses[symbol] for symbol in symbols]

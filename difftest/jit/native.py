"""The one way from a lane-language function to an address that can be called."""

import hashlib
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

from zstandard import ZstdCompressor, decompress

from difftest.jit import drafts
from difftest.jit.cache import all_stored, code_folder, store, stored
from difftest.jit.compiler import (
    Body,
    compile_object,
    compile_unoptimised,
    forced_optimising,
    host_identity,
    load_objects,
    lower,
)


class _ObjectCode(NamedTuple):
    code: bytes
    source: bytes = b""  # a draft's compressed IR, so that a process which only loads it can still optimise it
    is_from_cache: bool = False

    def __bytes__(self) -> bytes:
        return len(self.code).to_bytes(4) + self.code + self.source

    @classmethod
    def of(cls, entry: bytes) -> Self:
        end = 4 + int.from_bytes(entry[:4])
        return cls(entry[4:end], entry[end:], True)

    @classmethod
    def stored_as(cls, symbol: str) -> Self | None:
        return cls.of(entry) if (entry := stored(code_folder(host_identity()), symbol)) else None

    def store_as(self, symbol: str) -> None:
        store(code_folder(host_identity()), symbol, bytes(self))


class _LoadedDraft(NamedTuple):
    usage: drafts.DraftUsage
    source: bytes
    persistent: bool


_addresses: dict[str, int] = {}  # by symbol; that of a draft stays good
_symbols: dict[int, str] = {}
_drafts: dict[str, _LoadedDraft] = {}
_lock = threading.Lock()
_compressor = ZstdCompressor(1)  # under that lock; making one takes about as long as using it


def _symbol(key: str) -> str:
    return f"f{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def object_code(key: str, body: Body) -> bytes:
    """As it runs once it is hot."""
    return compile_object(lower(_symbol(key), body))


def is_stored(key: str) -> bool:
    """Whether the function can be had without compiling it."""
    symbol = _symbol(key)
    return symbol in _addresses or os.access(code_folder(host_identity()) / symbol, os.R_OK)


def _load(objects: dict[str, _ObjectCode], persistent: bool = True) -> None:
    named = {}
    for symbol, (code, source, is_from_cache) in objects.items():
        named[drafts.draft_name(symbol) if source else symbol] = code
        if source:
            _drafts[symbol] = _LoadedDraft(drafts.new_usage(symbol, is_from_cache), source, persistent)
    for symbol, address in zip(objects, load_objects(named), strict=True):
        _addresses[symbol], _symbols[address] = address, symbol


def _compiled(symbol: str, ir: str, is_hot: bool) -> _ObjectCode:
    if forced_optimising() == "always" or (is_hot and not forced_optimising()):
        return _ObjectCode(compile_object(ir))
    return _ObjectCode(compile_unoptimised(drafts.drafted(symbol, ir)), _compressor.compress(ir.encode()))


def native_function(key: str, body: Body, *, persistent: bool = True, is_hot: bool = False) -> int:
    """`key` stands for everything that `body` depends on. If it cannot, as for users' code, nothing is stored.

    The function starts as a draft, unless it is known to be hot.
    """
    with _lock:
        if (symbol := _symbol(key)) not in _addresses:
            if not (persistent and (found := _ObjectCode.stored_as(symbol))):
                found = _compiled(symbol, lower(symbol, body), is_hot)
                if persistent:
                    found.store_as(symbol)
            _load({symbol: found}, persistent)
        return _addresses[symbol]


def optimise_hot_drafts() -> None:
    """Their successors also take their places in the cache. Other threads may be running them."""
    if drafts.counted.value < drafts.HOT or forced_optimising():
        return
    with _lock:
        drafts.counted.value = 0
        for symbol, (usage, source, persistent) in _drafts.items():
            if usage.count >= drafts.HOT and not usage.successor:
                found = _ObjectCode.stored_as(symbol) if persistent else None  # another process may have been first
                if not found or found.source:
                    found = _compiled(symbol, decompress(source).decode(), is_hot=True)
                    if persistent:
                        found.store_as(symbol)
                [usage.successor] = load_objects({symbol: found.code})


def symbol_at(address: int) -> str:
    """The name by which another process can `load_stored` the function."""
    return _symbols[address]


def load_stored(symbols: Sequence[str]) -> list[int] | None:
    """Their addresses, unless one is missing from the cache."""
    with _lock:
        wanted = [symbol for symbol in symbols if symbol not in _addresses]
        if (entries := all_stored(code_folder(host_identity()), wanted)) is None:
            return None
        _load(dict(zip(wanted, map(_ObjectCode.of, entries), strict=True)))
        return [_addresses[symbol] for symbol in symbols]

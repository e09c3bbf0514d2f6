"""The one way from a lane-language function to an address that can be called."""

import hashlib
import os
import threading

from difftest.jit.cache import cached, code_folder
from difftest.jit.compiler import Body, compile_object, host_identity, load_object, lower

_loaded: dict[str, int] = {}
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
    return key in _loaded or os.access(code_folder(host_identity()) / _symbol(key), os.R_OK)


def native_function(key: str, body: Body, *, persistent: bool = True) -> int:
    with _lock:
        if key not in _loaded:
            _loaded[key] = load_object(_symbol(key), object_code(key, body, persistent=persistent))
        return _loaded[key]

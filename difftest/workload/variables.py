"""Finds the `__device__` and `__constant__` variables that a workload's buffers stand for."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.codeobject.kernel import CodeObject
from difftest.codeobject.symbols import Symbol
from difftest.errors import BadInputError
from difftest.kernel_names import demangled, symbols_called
from difftest.workload.model import Workload

_NAMES_SHOWN = 20


class DeviceVariable(NamedTuple):
    code_object: CodeObject
    symbol: Symbol

    def check_size(self, size: int) -> None:
        if size != self.symbol.size:
            raise BadInputError(f"{demangled(self.symbol.name)} has {self.symbol.size:,} bytes, not {size:,}")

    def initial_value(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        here, elsewhere = self._bytes(0), self._bytes(1 << 40)
        if not np.array_equal(here, elsewhere):
            raise BadInputError("it starts with a pointer that the loader sets, so it needs a file or a fill")
        return here.copy().view(dtype).reshape(shape)

    def _bytes(self, load_address: int) -> NDArray[np.uint8]:
        for segment in self.code_object.segments(load_address):
            if 0 <= (start := self.symbol.address - segment.address) <= len(segment.data) - self.symbol.size:
                return segment.data[start : start + self.symbol.size]
        raise BadInputError(f"it lies outside the segments of {self.code_object.name}")


def variable_called(name: str, code_objects: Iterable[CodeObject]) -> DeviceVariable:
    """By its symbol or its C++ name."""
    everything = [DeviceVariable(code, symbol) for code in dict.fromkeys(code_objects) for symbol in code.variables]
    symbols = symbols_called(name, {each.symbol.name for each in everything})
    found = [each for each in everything if each.symbol.name in symbols]
    if len(found) == 1:
        return found[0]
    names = [*dict.fromkeys(demangled(each.symbol.name) for each in found or everything)]
    listing = ", ".join(names[:_NAMES_SHOWN]) + ", and more" * (len(names) > _NAMES_SHOWN)
    if not found:
        raise BadInputError(f"the kernels' code has no variable {name!r}; it has {listing or 'none'}")
    if len(names) == 1:
        raise BadInputError(f"{len(found)} of the code objects have a variable {listing}, and each has its own")
    raise BadInputError(f'several variables are called {name!r}; choose one of {listing} with symbol = "NAME"')


def bound_variables(workload: Workload) -> dict[str, DeviceVariable]:
    """By the name of its buffer. In a part of a workload that lacks the variable's code, that is a plain buffer."""
    bound, code_objects = {}, [each.kernel.code_object for each in workload.dispatches]
    for name, buffer in workload.buffers.items():
        if buffer.symbol and any(each.name == buffer.symbol for code in set(code_objects) for each in code.variables):
            bound[name] = variable_called(buffer.symbol, code_objects)
            bound[name].check_size(buffer.data.nbytes)
    return bound

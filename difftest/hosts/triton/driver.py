"""Stands in for the HIP runtime, so that Triton itself specialises, compiles and caches just as it does for a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import msgspec
from triton.backends import backends
from triton.backends.amd.driver import ty_to_cpp
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import TensorWrapper

from difftest.codeobject.elf import with_xnack_off
from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.hosts.triton.tuning import Tuning, run_once
from difftest.isa.targets import Target
from difftest.workload.model import Dim3, Workload
from difftest.workload.triton.descriptors import descriptor_parameters
from difftest.workload.triton.launches import Compiled, Metadata, Parameter

MOST_THREADS = 1024
_FEW_COMPUTE_UNITS = 4  # persistent kernels size their grids by this
_WAVES_IN_COMPUTE_UNIT, _REGISTERS_IN_BLOCK = 32, 1 << 16
_STAND_IN_CLOCKS = {"sm_clock_rate": 2_000_000, "mem_clock_rate": 1_000_000, "mem_bus_width": 4096}


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = source.signature
        self._metadata = msgspec.convert(metadata._asdict(), Metadata)
        self._layouts = getattr(metadata, "tensordesc_meta", None) or ()

    def __call__(self, x: int, y: int, z: int, stream: object, kernel: Kernel, *rest: Any) -> None:
        layouts = iter(self._layouts)
        _, description, on_entry, on_exit, *values = rest
        parameters = [
            parameter
            for (name, kind), value in zip(self._signature.items(), values, strict=True)
            for parameter in self._flattened(str(name), kind, value, layouts)
        ]
        if on_entry:
            on_entry(description)
        if not driver.active.tuning.is_probing:
            driver.active.launch(Compiled(kernel, self._metadata), (x, y, z), parameters)
        if on_exit:
            on_exit(description)

    def _flattened(self, name: str, kind: Any, value: Any, layouts: Iterator[dict[str, Any]]) -> Iterator[Parameter]:
        if isinstance(kind, tuple):
            for index, pair in enumerate(zip(kind, value, strict=True)):
                yield from self._flattened(f"{name}.{index}", *pair, layouts)
        elif kind.startswith("tensordesc"):
            yield from descriptor_parameters(name, value, next(layouts, None), self._metadata.num_warps)
        elif kind != "constexpr":
            yield Parameter(name, kind, value.base if isinstance(value, TensorWrapper) else value)


def device_properties(target: Target, compute_units: int, waves: int = _WAVES_IN_COMPUTE_UNIT) -> dict[str, Any]:
    return _STAND_IN_CLOCKS | {
        "arch": target.name,
        "multiprocessor_count": compute_units,
        "warpSize": target.wave_sizes[0],
        "max_threads_per_sm": waves * target.wave_sizes[0],
        "max_shared_mem": target.lds_bytes,
        "max_num_regs": _REGISTERS_IN_BLOCK,
        "cooperativeLaunch": 1,
    }


class Driver:
    launcher_cls = _Launcher
    map_python_to_cpp_type = staticmethod(ty_to_cpp)

    def __init__(self, target: Target, properties: dict[str, Any], tuning: Tuning) -> None:
        self._target, self._properties, self.tuning = target, properties, tuning
        self.utils = self

    def launch(self, compiled: Compiled, grid: Dim3, parameters: Sequence[Parameter]) -> None:
        raise NotImplementedError

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("hip", self._target.name, self._target.wave_sizes[0])

    def get_device_properties(self, device: object) -> dict[str, Any]:
        return dict(self._properties)

    def get_benchmarker(self) -> Callable[..., Any]:
        return run_once

    def load_binary(self, name: str, elf: bytes, lds: int, device: object) -> tuple[None, Kernel, int, int, int]:
        """With no module, Triton has nothing to unload once this driver is gone."""
        kernel = _kernel(name, elf)
        registers, spills = (kernel.metadata.get(key, 0) for key in (".vgpr_count", ".vgpr_spill_count"))
        return None, kernel, registers, spills, MOST_THREADS


class ArrayDriver(Driver):
    """For tensors that are plainly on the CPU."""

    def __init__(self, target: Target, on_launch: Callable[[Workload], None]) -> None:
        super().__init__(target, device_properties(target, _FEW_COMPUTE_UNITS), Tuning())
        self._on_launch = on_launch

    def launch(self, compiled: Compiled, grid: Dim3, parameters: Sequence[Parameter]) -> None:
        self._on_launch(compiled.workload(grid, parameters))

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by device."""
        return f"difftest {self._target.name}"

    def get_current_stream(self, device: object = None) -> None:
        return None

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")


@lru_cache(maxsize=256)
def _kernel(name: str, elf: bytes) -> Kernel:
    """Triton builds for either setting of XNACK, and this GPU has it off, as a real one does by default."""
    return CodeObject(with_xnack_off(elf), name).kernels[name]


@contextmanager
def intercepting(stand_in: Driver) -> Iterator[None]:
    with (
        patch.multiple(driver, _active=stand_in, _default=stand_in),
        patch.object(backends["amd"].driver, "is_active", staticmethod(lambda: True)),
        stand_in.tuning.installed(),
    ):
        yield

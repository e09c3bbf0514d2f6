"""Stands in for the HIP runtime, so that Triton itself specialises, compiles and caches just as it does for a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest.mock import patch

import msgspec
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner, driver
from triton.runtime.jit import TensorWrapper

from difftest.codeobject.kernel import CodeObject, Kernel
from difftest.isa.targets import Target
from difftest.workload.model import Workload
from difftest.workload.triton.descriptors import descriptor_parameters
from difftest.workload.triton.launches import Compiled, Metadata, Parameter

_MOST_THREADS = 1024
_COMPUTE_UNITS = 4  # persistent kernels size their grids by this


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = source.signature
        self._metadata = msgspec.convert(metadata._asdict(), Metadata)
        self._layouts = getattr(metadata, "tensordesc_meta", None) or ()

    def __call__(self, x: int, y: int, z: int, stream: None, kernel: Kernel, *rest: Any) -> None:
        layouts = iter(self._layouts)
        values = rest[4:]  # packed metadata, launch metadata and two hooks come first
        parameters = [
            parameter
            for (name, kind), value in zip(self._signature.items(), values, strict=True)
            for parameter in self._flattened(str(name), kind, value, layouts)
        ]
        driver.active.on_launch(Compiled(kernel, self._metadata).workload((x, y, z), parameters))

    def _flattened(self, name: str, kind: Any, value: Any, layouts: Iterator[dict[str, Any]]) -> Iterator[Parameter]:
        if isinstance(kind, tuple):
            for index, pair in enumerate(zip(kind, value, strict=True)):
                yield from self._flattened(f"{name}.{index}", *pair, layouts)
        elif kind.startswith("tensordesc"):
            yield from descriptor_parameters(name, value, next(layouts, None), self._metadata.num_warps)
        elif kind != "constexpr":
            yield Parameter(name, kind, value.base if isinstance(value, TensorWrapper) else value)


class _Driver:
    launcher_cls = _Launcher

    def __init__(self, target: Target, on_launch: Callable[[Workload], None]) -> None:
        self._target = target
        self.on_launch = on_launch
        self.utils = self

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("hip", self._target.name, self._target.wave_sizes[0])

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by device."""
        return f"difftest {self._target.name}"

    def get_current_stream(self, device: object = None) -> None:
        return None

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_device_properties(self, device: object) -> dict[str, Any]:
        sizes = {"max_shared_mem": self._target.lds_bytes, "warpSize": self._target.wave_sizes[0]}
        return sizes | {"multiprocessor_count": _COMPUTE_UNITS, "arch": self._target.name}

    def get_benchmarker(self) -> Callable[..., Sequence[float]]:
        """Emulated time says nothing of a GPU's, so all configurations tie and the autotuner takes its first."""
        return lambda launch, quantiles: [1.0] * len(quantiles)

    def load_binary(self, name: str, elf: bytes, lds: int, device: object) -> tuple[None, Kernel, int, int, int]:
        """With no module, Triton has nothing to unload once this driver is gone."""
        kernel = _kernel(name, elf)
        registers, spills = (kernel.metadata.get(key, 0) for key in (".vgpr_count", ".vgpr_spill_count"))
        return None, kernel, registers, spills, _MOST_THREADS


@lru_cache(maxsize=256)
def _kernel(name: str, elf: bytes) -> Kernel:
    return CodeObject(elf, name).kernels[name]


@contextmanager
def _tuning_apart() -> Iterator[None]:
    """What an autotuner chooses here must not reach a real GPU, through the disk or through its own memory."""
    run, choices = Autotuner.run, dict[Autotuner, dict[Any, Any]]()

    def run_apart(tuner: Autotuner, /, *args: Any, **keywords: Any) -> Any:
        with patch.multiple(tuner, cache=choices.setdefault(tuner, {}), cache_results=False):
            return run(tuner, *args, **keywords)

    with patch.object(Autotuner, "run", run_apart):
        yield


@contextmanager
def intercepting(target: Target, on_launch: Callable[[Workload], None]) -> Iterator[None]:
    previous = driver._active  # `active` would go looking for a GPU
    driver.set_active(_Driver(target, on_launch))
    try:
        with _tuning_apart():
            yield
    finally:
        driver.set_active(previous)

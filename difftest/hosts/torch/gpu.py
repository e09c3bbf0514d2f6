"""Puts together a GPU for torch and Triton."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from triton.compiler.compiler import max_shared_mem
from triton.runtime.jit import JITFunction

from difftest.hosts.parts import product_of
from difftest.hosts.torch.arguments import TensorMemory
from difftest.hosts.torch.callbacks import placing_gradients, routing_operators
from difftest.hosts.torch.cuda import answering_as
from difftest.hosts.torch.placement import GPU, Placement
from difftest.hosts.triton.driver import Driver, device_properties, intercepting
from difftest.hosts.triton.session import Prepared, Session
from difftest.hosts.triton.tuning import Tuning
from difftest.isa.targets import Target
from difftest.workload.model import Dim3
from difftest.workload.triton.launches import Compiled, Parameter


class _TorchDriver(Driver):
    def __init__(self, target: Target, session: Session) -> None:
        product = product_of(target)
        super().__init__(target, device_properties(target, product.compute_units, product.waves), Tuning(session))
        self._session = session

    def launch(self, compiled: Compiled, grid: Dim3, parameters: Sequence[Parameter]) -> None:
        memory = TensorMemory()
        with self._session.noting_refusals():
            prepared = Prepared(compiled.workload(grid, parameters, memory), memory.unwritten)
        self._session.launch(prepared)

    def get_current_device(self) -> Any:
        return GPU.index

    def set_current_device(self, device: Any) -> None:
        torch.cuda.set_device(device)

    def get_current_stream(self, device: object = None) -> Any:
        return torch.cuda.current_stream().cuda_stream

    def get_device_capability(self, device: object = None) -> Any:
        return torch.cuda.get_device_capability()

    def get_active_torch_device(self) -> Any:
        return GPU

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> Any:
        return torch.empty(0, device=GPU)

    def clear_cache(self, cache: object) -> None:
        pass


@contextmanager
def _forgetting_kernels() -> Iterator[None]:
    """Triton keeps compiled kernels by the number of the device, and the next device 0 may be another GPU."""
    bind, functions = JITFunction._pack_args, dict[int, Any]()

    def noting(function: Any, *args: Any) -> Any:
        functions[id(function)] = weakref.ref(function)  # its hash would read its source
        return bind(function, *args)

    try:
        with patch.object(JITFunction, "_pack_args", noting):
            yield
    finally:
        max_shared_mem.cache_clear()
        for function in (reference() for reference in functions.values()):
            if function is not None:
                function.device_caches.pop(GPU.index, None)


@contextmanager
def emulated_gpu(target: Target, session: Session) -> Iterator[None]:
    with (
        answering_as(target, session.refuse),
        intercepting(_TorchDriver(target, session)),
        _forgetting_kernels(),
        placing_gradients(),
        routing_operators(),
        Placement(),
    ):
        yield

"""What `torch.cuda` answers. All work is done by the time that a call returns, so nothing has to wait."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace
from typing import Any, NoReturn, Self
from unittest.mock import patch

import torch

from difftest.hosts.parts import product_of
from difftest.hosts.torch.placement import GPU, means_gpu
from difftest.hosts.triton.driver import MOST_THREADS, device_properties
from difftest.hosts.triton.tuning import MILLISECONDS
from difftest.isa.targets import Target

HIP_VERSION = "7.2.0"
_GIBIBYTES = {"gfx908": 32, "gfx90a": 64, "gfx942": 192, "gfx950": 288, "gfx1100": 24, "gfx1102": 8}
_STAND_IN_GIBIBYTES, _STAND_IN_L2_BYTES = 16, 4 << 20
_Generator = torch.Generator


class TorchEvent:
    device = GPU

    def __init__(self, *args: Any, **keywords: Any) -> None:
        pass

    def record(self, stream: object = None) -> None:
        pass

    wait = synchronize = record

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return MILLISECONDS


class TorchStream:
    device, device_index, priority = GPU, GPU.index, 0
    _handles = count()

    def __init__(self, *args: Any, **keywords: Any) -> None:
        self.cuda_stream = self.stream_id = next(self._handles)

    def __enter__(self) -> Self:
        _streams.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _streams.pop()

    def synchronize(self, other: object = None) -> None:
        pass

    wait_stream = wait_event = synchronize

    def query(self) -> bool:
        return True

    def record_event(self, event: TorchEvent | None = None) -> TorchEvent:
        return event or TorchEvent()


_DEFAULT_STREAM = TorchStream()
_streams = [_DEFAULT_STREAM]  # the last is the current one


class _AnyGenerator(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class _GpuGenerator(_Generator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    device = GPU

    def __new__(cls, device: Any = "cpu") -> Any:
        return super().__new__(cls) if means_gpu(device) else _Generator(device)


def _properties(target: Target) -> SimpleNamespace:
    product = product_of(target)
    known = device_properties(target, product.compute_units, product.waves)
    number = target.name.removeprefix("gfx").partition("-")[0]
    return SimpleNamespace(
        name=product.name,
        gcnArchName=target.name + ":sramecc+:xnack-" * target.sram_ecc,
        major=int(number[:-2]),
        minor=int(number[-2]),
        total_memory=_GIBIBYTES.get(target.name, _STAND_IN_GIBIBYTES) << 30,
        multi_processor_count=product.compute_units,
        warp_size=known["warpSize"],
        max_threads_per_block=MOST_THREADS,
        max_threads_per_multi_processor=known["max_threads_per_sm"],
        regs_per_multiprocessor=known["max_num_regs"],
        shared_memory_per_block=target.lds_bytes,
        shared_memory_per_multiprocessor=target.lds_bytes,
        L2_cache_size=_STAND_IN_L2_BYTES,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **keywords: answer


def _select(device: Any) -> None:
    if device is not None and device != -1:
        means_gpu(device)


class _DeviceGuard(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()
        _select(device)


def _set_stream(stream: TorchStream) -> None:
    _streams[-1] = stream


def _functions(target: Target, refuse: Callable[[str], NoReturn]) -> dict[str, Any]:
    properties, generator = _properties(target), torch.default_generator
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": GPU.index,
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_arch_list": [target.name],
        "mem_get_info": (properties.total_memory,) * 2,
        "default_stream": _DEFAULT_STREAM,
        "is_current_stream_capturing": False,
        **dict.fromkeys(["init", "synchronize", "empty_cache", "ipc_collect", "reset_peak_memory_stats"]),
        **dict.fromkeys(["memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"], 0),
    }

    class Graph:
        def __init__(self, *args: Any, **keywords: Any) -> None:
            refuse("CUDA graphs are not supported")

    return {name: _always(answer) for name, answer in answers.items()} | {
        "set_device": _select,
        "device": _DeviceGuard,
        "Event": TorchEvent,
        "Stream": TorchStream,
        "ExternalStream": TorchStream,
        "stream": lambda stream: stream or nullcontext(),
        "set_stream": _set_stream,
        "current_stream": lambda device=None: _streams[-1],
        **dict.fromkeys(["CUDAGraph", "graph", "graph_pool_handle"], Graph),
        # One generator serves both sides.
        **dict.fromkeys(["manual_seed", "manual_seed_all"], lambda seed: generator.manual_seed(int(seed))),
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "set_rng_state_all": lambda states: generator.set_state(*states),
    }


@contextmanager
def answering_as(target: Target, refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    with (
        patch.multiple(torch.cuda, **_functions(target, refuse)),
        patch.object(torch.version, "hip", HIP_VERSION),
        patch.object(torch, "Generator", _GpuGenerator),
        patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"),  # `torch.compile` would compile for the CPU
    ):
        yield

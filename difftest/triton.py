"""Triton and Gluon kernels with no GPU. docs/triton.md describes this interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from difftest.api.launch import LaunchOptions, launch
from difftest.api.options import judging_settings
from difftest.errors import BadInputError
from difftest.isa.targets import Target, target_named
from difftest.machine.outcome import Run
from difftest.state.form import Arithmetic
from difftest.workload.model import Workload
from difftest.workload.triton.cache import read_cache
from difftest.workload.triton.tensors import Tensor, is_tensor

__all__ = ["EmulatedKernel", "Tensor", "emulate", "emulating", "gpu", "load_cached"]


@dataclass(frozen=True)
class EmulatedKernel:
    """`kernel[grid](...)` runs a launch. `kernel.workload(grid, ...)` only prepares it, for `run` and `bisect`."""

    workload: Callable[..., Workload]
    options: LaunchOptions

    def __getitem__(self, grid: Any) -> Callable[..., Run]:
        return lambda *args, **keywords: launch(self.workload(grid, *args, **keywords), **self.options)


def emulate(kernel: Any, target: str, **options: Unpack[LaunchOptions]) -> EmulatedKernel:
    """Its launches take numpy arrays and CPU tensors, and update them in place."""
    return EmulatedKernel(partial(_compile, kernel, target_named(target)), options)


def load_cached(folder: Path | str, name: str | None = None, **options: Unpack[LaunchOptions]) -> EmulatedKernel:
    """A kernel from Triton's cache: its own folder, or a whole cache that holds one build of `name`."""
    return EmulatedKernel(read_cache(Path(folder), name).workload, options)


@contextmanager
def emulating(target: str, **options: Unpack[LaunchOptions]) -> Iterator[list[Run]]:
    """Every Triton launch in the block goes to the emulator, and adds its run to the list."""
    runs: list[Run] = []
    with _intercepting(target_named(target), lambda workload: runs.append(launch(workload, **options))):
        yield runs


def gpu(
    target: str,
    *,
    hazards: bool = True,
    allow: Sequence[str] = (),
    arithmetic: Arithmetic | None = None,
    all_configs: bool = False,
    save: Path | str | None = None,
) -> AbstractContextManager[None]:
    """In this block, torch and Triton have that GPU. At its end, an `AssertionError` reports any launch that failed."""
    from difftest.api.gpu import judging  # a bare launch needs no reports

    return judging(target, judging_settings(hazards=hazards, allow=allow, arithmetic=arithmetic), all_configs, save)


def _compile(kernel: Any, target: Target, grid: Any, /, *args: Any, **keywords: Any) -> Workload:
    workloads: list[Workload] = []
    with _intercepting(target, workloads.append):
        kernel[grid](*map(_for_triton, args), **{key: _for_triton(value) for key, value in keywords.items()})
    if len(workloads) != 1:
        raise BadInputError(
            f"Triton made {len(workloads)} launches, not one. Unset TRITON_INTERPRET; "
            "and if an autotuner has a benchmark of its own, emulate its `.fn`"
        )
    return workloads[0]


def _intercepting(target: Target, on_launch: Callable[[Workload], None]) -> AbstractContextManager[None]:
    try:
        from difftest.hosts.triton.driver import ArrayDriver, intercepting
    except ModuleNotFoundError as error:
        raise BadInputError(f"this needs Triton, which difftest's `triton` extra installs ({error})") from error
    return intercepting(ArrayDriver(target, on_launch))


def _for_triton(value: Any) -> Any:
    """Triton knows torch's tensors and Python's numbers."""
    if type(value) is tuple:
        return tuple(map(_for_triton, value))
    if isinstance(value, np.generic):
        return value.item()
    return Tensor(value) if is_tensor(value) and not hasattr(value, "data_ptr") else value

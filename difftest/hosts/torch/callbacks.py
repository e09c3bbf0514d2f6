"""Where torch's C++ calls back into a user's Python: the backward of a custom function, and a custom operator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction
from torch.library import Library

from difftest.hosts.torch.memory import is_on_gpu, without_interception
from difftest.hosts.torch.placement import place_gradients, tensors_in


def _any_on_gpu(values: Any) -> bool:
    with without_interception():
        return any(map(is_on_gpu, tensors_in(values)))


@contextmanager
def placing_gradients() -> Iterator[None]:
    """A custom function gets its gradients on the GPU if it gave a tensor there."""
    forward, backward_of = torch.autograd.Function.apply.__func__, BackwardCFunction._get_user_fn

    def apply(cls: type, /, *args: Any, **keywords: Any) -> Any:
        result = forward(cls, *args, **keywords)
        with without_interception():
            for each in tensors_in([result]):
                if isinstance(each.grad_fn, BackwardCFunction) and is_on_gpu(each):
                    each.grad_fn.difftest_is_on_gpu = True
        return result

    def placing_backward_of(node: Any) -> Callable[..., Any]:
        def backward(context: Any, *gradients: Any) -> Any:
            if hasattr(node, "difftest_is_on_gpu"):
                place_gradients(gradients)
            return backward_of(node)(context, *gradients)

        return backward

    with (
        patch.object(torch.autograd.Function, "apply", classmethod(apply)),
        patch.object(BackwardCFunction, "_get_user_fn", placing_backward_of),
    ):
        yield


@contextmanager
def routing_operators() -> Iterator[None]:
    """torch sees only CPU tensors, so an operator's CPU kernel must choose between what was given for each side."""
    register, kernels = Library.impl, dict[tuple[Any, str], dict[str, Callable[..., Any]]]()

    def impl(library: Any, op_name: Any, fn: Callable[..., Any], dispatch_key: str = "", **keywords: Any) -> None:
        if library.ns == "aten" or dispatch_key not in ("CPU", "CUDA"):
            return register(library, op_name, fn, dispatch_key, **keywords)  # type: ignore[no-any-return]
        sides = kernels.setdefault((library, str(op_name)), {})

        def route(*args: Any, **named: Any) -> Any:
            side = "CUDA" if _any_on_gpu((*args, *named.values())) else "CPU"
            return (sides.get(side) or fn)(*args, **named)

        if not sides:
            register(library, op_name, route, "CPU", **keywords)
        sides[dispatch_key] = fn

    with patch.object(Library, "impl", impl):
        yield

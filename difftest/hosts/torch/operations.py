"""Operations that torch has for a GPU, but lacks or is very slow at on the CPU. They run in a wider type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PRODUCTS = (
    *(getattr(owner, name) for owner in (torch, Tensor) for name in ("matmul", "mm", "bmm", "addmm", "baddbmm")),
    *(Tensor.__matmul__, functional.linear, functional.conv2d),
)


def _product(function: Callable[..., Any], *args: Any, out_dtype: Any = None, **keywords: Any) -> Any:
    """A GPU sums f16 products in f32 too."""
    out = keywords.pop("out", None)
    if args and isinstance(args[-1], torch.dtype):
        out_dtype, args = args[-1], args[:-1]
    dtypes = {each.dtype for each in (*args, *keywords.values()) if isinstance(each, Tensor)}
    if (out_dtype or dtypes == {torch.half}) and not (torch.is_autocast_enabled("cpu") and out_dtype is None):
        with torch.autocast("cpu", enabled=False):
            result = function(*map(_widened, args), **{key: _widened(each) for key, each in keywords.items()})
        result = result.to(out_dtype or torch.half)
        return result if out is None else out.resize_as_(result).copy_(result)
    return function(*args, **keywords) if out is None else function(*args, **keywords, out=out)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else value


def _histogram(tensor: Any, *args: Any, **keywords: Any) -> Any:
    if tensor.is_floating_point():
        return torch.histc(tensor, *args, **keywords)
    return torch.histc(tensor.double(), *args, **keywords).to(tensor.dtype)


ON_GPU: dict[Any, Callable[..., Any]] = {function: partial(_product, function) for function in _PRODUCTS}
ON_GPU |= dict.fromkeys([torch.histc, Tensor.histc], _histogram)

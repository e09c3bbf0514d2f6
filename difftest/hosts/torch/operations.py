"""Operations of a GPU that torch lacks on the CPU, or does slowly or coarsely there. They run in a wider type."""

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
_SUMS = (
    *(owner.log_softmax for owner in (torch, Tensor, functional)),
    *(torch.layer_norm, functional.layer_norm, functional.cross_entropy),
)


def _product(function: Callable[..., Any], *args: Any, out_dtype: Any = None, **keywords: Any) -> Any:
    """A GPU sums f16 products in f32 too."""
    out = keywords.pop("out", None)
    if args and isinstance(args[-1], torch.dtype):
        out_dtype, args = args[-1], args[:-1]
    dtypes = {each.dtype for each in (*args, *keywords.values()) if isinstance(each, Tensor)}
    if (out_dtype or dtypes == {torch.half}) and not (torch.is_autocast_enabled("cpu") and out_dtype is None):
        result = _in_f32(function, args, keywords).to(out_dtype or torch.half)
        return result if out is None else out.resize_as_(result).copy_(result)
    return function(*args, **keywords) if out is None else function(*args, **keywords, out=out)


def _rounded_once(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """The CPU keeps its sums in the tensors' type, and a GPU keeps them in f32."""
    values = (*args, *keywords.values())
    dtypes = {each.dtype for each in values if isinstance(each, Tensor) and each.is_floating_point()}
    has_own_type = torch.is_autocast_enabled("cpu") or any(isinstance(each, torch.dtype) for each in values)
    if has_own_type or "out" in keywords or dtypes not in ({torch.half}, {torch.bfloat16}):
        return function(*args, **keywords)
    return _in_f32(function, args, keywords).to(*dtypes)


def _embedding(indices: Any, weight: Any, **keywords: Any) -> Any:
    """Only its gradient is a sum. Two of its options need the table itself."""
    if torch.is_grad_enabled() and weight.requires_grad and not (keywords["max_norm"] or keywords["sparse"]):
        return _rounded_once(functional.embedding, indices, weight, **keywords)
    return functional.embedding(indices, weight, **keywords)


def _in_f32(function: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value

    with torch.autocast("cpu", enabled=False):
        return function(*map(widened, args), **{key: widened(each) for key, each in keywords.items()})


def _histogram(tensor: Any, *args: Any, **keywords: Any) -> Any:
    if tensor.is_floating_point():
        return torch.histc(tensor, *args, **keywords)
    return torch.histc(tensor.double(), *args, **keywords).to(tensor.dtype)


ON_GPU: dict[Any, Callable[..., Any]] = {function: partial(_product, function) for function in _PRODUCTS}
ON_GPU |= {function: partial(_rounded_once, function) for function in _SUMS}
ON_GPU |= dict.fromkeys([torch.histc, Tensor.histc], _histogram) | {functional.embedding: _embedding}

"""Sees every call of torch's, runs it on the CPU, and keeps track of which tensors count as being on the GPU."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils import _device

from difftest.hosts.torch import memory
from difftest.hosts.torch.arguments import device_address
from difftest.hosts.torch.memory import is_on_gpu, storage_of
from difftest.hosts.torch.operations import ON_GPU

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")

_ANSWERS_ON_GPU: dict[Any, Any] = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: GPU.index,
    Tensor.record_stream: None,
}
_INDIFFERENT = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "requires_grad", "layout")),
    *(Tensor.stride, Tensor.size, Tensor.dim, Tensor.numel, Tensor.element_size, Tensor.is_contiguous),
    *(Tensor.untyped_storage, Tensor.item, Tensor.__len__, torch.device, torch._C._nn._parse_to),
}
_EMPTY = {torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty, Tensor.new_empty_strided}
_SHARING = {torch.as_tensor, torch.asarray}  # their result may be the very memory that they were given
_CALLING_BACK = {Tensor.backward, torch.autograd.backward, torch.autograd.grad, Tensor.__repr__}


def means_gpu(device: Any) -> bool:
    if isinstance(device, int):
        device = torch.device("cuda", device)
    if (device := torch.device(device)).type == "cuda" and device.index:
        raise RuntimeError(f"HIP error: invalid device ordinal; difftest emulates one GPU, so there is no {device}")
    return bool(device.type == "cuda")


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], float):
            yield from tensors_in(value)


class Placement(TorchFunctionMode):  # type: ignore[misc]
    """torch turns it off while it handles a call, so in here every tensor is plainly on the CPU."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function in _INDIFFERENT:
            return function(*args, **keywords)
        if function in _ANSWERS_ON_GPU:
            return _ANSWERS_ON_GPU[function] if _is_plainly_on_gpu(args[0]) else function(*args, **keywords)
        if special := _SPECIAL.get(function):
            return special(*args, **keywords)
        with torch._C.DisableTorchFunctionSubclass():
            inputs = [storage_of(each) for each in tensors_in((*args, *keywords.values()))]
        residences = map(memory.residence_of, inputs)
        to_gpu = any(each and not each.is_pinned for each in residences)
        if (device := _device_asked_for(function, keywords)) is not None:
            to_gpu = means_gpu(device)
            keywords = keywords | {"device": CPU if to_gpu else device}
        if is_pinned := bool(keywords.get("pin_memory")):
            keywords = keywords | {"pin_memory": False}
        with _autocast() if to_gpu and torch.is_autocast_enabled("cuda") else nullcontext():
            if function in _CALLING_BACK or _is_custom_operator(function):
                with self:
                    result = redispatch_function(function, types, args, keywords)
            else:
                result = (ON_GPU.get(function, function) if to_gpu else function)(*args, **keywords)
        if function in _SHARING:
            return _moved(result, to_gpu)
        if to_gpu or is_pinned:
            with torch._C.DisableTorchFunctionSubclass():
                for each in tensors_in([result]):
                    if not any(storage_of(each) is storage for storage in inputs):
                        memory.place(each, is_pinned)
                        if function in _EMPTY:
                            memory.blank(each)
        return result


def _is_plainly_on_gpu(tensor: Any) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        return is_on_gpu(tensor)


def _device_asked_for(function: Any, keywords: dict[str, Any]) -> Any:
    device = keywords.get("device")
    return _device.CURRENT_DEVICE if device is None and function in _device._device_constructors() else device


def _is_custom_operator(function: Any) -> bool:
    """Its implementation may be Python that launches kernels."""
    is_operator = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_operator and not str(function).startswith("aten.")


def _autocast() -> Any:
    dtype = torch.get_autocast_dtype("cuda")
    return torch.autocast("cpu", dtype, enabled=dtype.itemsize == 2)


class _Crossing(torch.autograd.Function):  # type: ignore[misc]
    """A copy to the other side, whose gradient crosses back."""

    @staticmethod
    def forward(context: Any, tensor: Any, to_gpu: bool) -> Any:
        context.to_gpu = to_gpu
        return _copied(tensor, to_gpu)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        with memory.without_interception():
            return _Crossing.apply(gradient, not context.to_gpu), None


def _copied(tensor: Any, to_gpu: bool) -> Any:
    copy = tensor.clone()
    if to_gpu:
        memory.place(copy)
    return copy


def _moved(tensor: Any, to_gpu: bool) -> Any:
    if is_on_gpu(tensor) == to_gpu or not tensor.is_cpu:
        return tensor
    return _Crossing.apply(tensor, to_gpu) if tensor.requires_grad else _copied(tensor, to_gpu)


def _converted(tensor: Any, result: Any, to_gpu: bool) -> Any:
    """`result` is what a conversion on the CPU made of `tensor`."""
    if is_on_gpu(tensor):
        memory.place(result)
    return _moved(result, to_gpu)


def _to(tensor: Any, *args: Any, **keywords: Any) -> Any:
    to_gpu, where = is_on_gpu(tensor), keywords.get("device", args[0] if args else None)
    if isinstance(where, Tensor):
        to_gpu = is_on_gpu(where)
    elif isinstance(where, str | int | torch.device) and (to_gpu := means_gpu(where)):
        args, keywords = (args, keywords | {"device": CPU}) if "device" in keywords else ((CPU, *args[1:]), keywords)
    return _converted(tensor, tensor.to(*args, **keywords), to_gpu)


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
    return _to(tensor, GPU if device is None else device, **keywords)


def _type(tensor: Any, dtype: Any = None, *args: Any, **keywords: Any) -> Any:
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda." if is_on_gpu(tensor) else "torch.")
    if isinstance(dtype, torch.dtype):
        return _to(tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return _converted(tensor, tensor.type(name.replace(".cuda", "")), ".cuda" in name)


def _pin_memory(tensor: Any, device: Any = None) -> Any:
    memory.place(copy := tensor.clone(), is_pinned=True)
    return copy


def _is_pinned(tensor: Any, device: Any = None) -> bool:
    residence = memory.residence_of(storage_of(tensor))
    return bool(residence and residence.is_pinned)


def _only_on_host(method: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(tensor: Any, *args: Any, **keywords: Any) -> Any:
        if is_on_gpu(tensor) and not keywords.get("force"):
            raise TypeError(f"can't convert {GPU} device type tensor to numpy. Use Tensor.cpu() to copy it first.")
        return method(_moved(tensor, False), *args, **keywords)

    return guarded


def _register_hook(tensor: Any, hook: Callable[[Any], Any]) -> Any:
    def placing(gradient: Any) -> Any:
        place_gradients([gradient])
        return hook(gradient)

    return tensor.register_hook(placing if is_on_gpu(tensor) else hook)


def place_gradients(gradients: Iterable[Any]) -> None:
    """Autograd makes them out of this mode's sight."""
    with memory.without_interception():
        for each in tensors_in(gradients):
            memory.place(each)


_SPECIAL: dict[Any, Callable[..., Any]] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **keywords: _to(tensor, CPU, **keywords),
    Tensor.type: _type,
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.data_ptr: device_address,
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: _is_pinned,
    Tensor.numpy: _only_on_host(Tensor.numpy),
    Tensor.__array__: _only_on_host(Tensor.__array__),
    Tensor.register_hook: _register_hook,
}

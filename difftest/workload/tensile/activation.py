"""The activations: their numbers in a kernel's arguments, and what they compute."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from difftest.errors import UnsupportedError
from difftest.workload.tensile.solution import ProblemType

Values = NDArray[np.float64]

_GELU_SCALE, _GELU_CUBIC = 0.7978845608028654, 0.044715


class Activation(NamedTuple):
    code: int
    apply: Callable[[Values, float, float], Values]
    exact: bool = True  # False where kernels approximate it with exp and rcp
    arguments: tuple[float, float] = (0.0, 0.0)  # where nobody gives any


def _sigmoid(x: Values) -> Values:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _gelu_gate(x: Values) -> Values:
    return _sigmoid(2 * _GELU_SCALE * x * (1 + _GELU_CUBIC * x * x))


def _gelu_derivative(x: Values) -> Values:
    gate = _gelu_gate(x)
    return gate + x * gate * (1 - gate) * 2 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * x * x)


ACTIVATIONS = {
    "none": Activation(0, lambda x, a, b: x),
    "abs": Activation(1, lambda x, a, b: np.abs(x)),
    "clippedrelu": Activation(2, lambda x, a, b: np.where(x > a, np.minimum(x, b), 0.0), arguments=(1.0, 4.0)),
    "gelu": Activation(3, lambda x, a, b: x * _gelu_gate(x), exact=False),
    "leakyrelu": Activation(4, lambda x, a, b: np.where(x > 0, x, a * x), arguments=(2.0, -1.0)),
    "relu": Activation(5, lambda x, a, b: np.maximum(x, 0.0)),
    "sigmoid": Activation(6, lambda x, a, b: _sigmoid(x), exact=False),
    "tanh": Activation(7, lambda x, a, b: b * np.tanh(a * x), exact=False, arguments=(2.0, -1.0)),
    "dgelu": Activation(8, lambda x, a, b: _gelu_derivative(x), exact=False),
    "drelu": Activation(9, lambda x, a, b: np.where(x > 0, 1.0, 0.0)),
    "geluscaling": Activation(10, lambda x, a, b: a * x * _gelu_gate(x), exact=False, arguments=(2.0, -1.0)),
    "silu": Activation(11, lambda x, a, b: x * _sigmoid(x), exact=False),
    "swish": Activation(12, lambda x, a, b: x * _sigmoid(a * x), exact=False, arguments=(2.0, -1.0)),
    "clamp": Activation(13, lambda x, a, b: np.maximum(a, np.minimum(x, b)), arguments=(-3.0, 2.0)),
}
_DRELU = ACTIVATIONS["drelu"].code  # releases up to 7.2 lack it, so their later numbers are one less


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise UnsupportedError(f"the activation {name} is not supported")
    return ACTIVATIONS[name]


def default_activation_arguments(name: str) -> tuple[float, float]:
    return ACTIVATIONS.get(name, ACTIVATIONS["none"]).arguments


def has_known_code(name: str, kind: ProblemType) -> bool:
    return name in ACTIVATIONS and (name != "drelu" or kind.is_recent)


def activation_code(name: str, kind: ProblemType) -> int:
    if not has_known_code(name, kind):
        raise UnsupportedError(f"the number that this library gives the activation {name} is not known")
    code = ACTIVATIONS[name].code
    return code - (code > _DRELU and not kind.is_recent)


def activation_with_code(code: int, kind: ProblemType) -> str:
    for name in ACTIVATIONS:
        if has_known_code(name, kind) and activation_code(name, kind) == code:
            return name
    raise UnsupportedError(f"activation number {code} is not supported")

"""Triton and Gluon kernels with no GPU. docs/triton.md describes this interface."""

from difftest.triton.kernels import EmulatedKernel, emulate, emulating, load_cached
from difftest.workload.triton.tensors import Tensor

__all__ = ["EmulatedKernel", "Tensor", "emulate", "emulating", "load_cached"]

"""Tensors that stay on an NVIDIA GPU, lent through DLPack."""

import sys
from typing import Any, NamedTuple

from kiln import _native

# DLPack's numbers for CUDA memory and for CUDA's default stream.
CUDA = 2
DEFAULT_STREAM = 1


class Loan(NamedTuple):
    capsule: object
    shape: tuple[int, ...]


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == CUDA


def borrow(tensor: Any, name: str, dtype: str, device: str) -> Loan:
    """Naming the stream makes the owner order it after all its pending work on the tensor."""
    if not is_on_gpu(tensor):
        raise ValueError(f"'{name}' is in host memory, but other tensors of the run are on a GPU")
    capsule = tensor.__dlpack__(stream=DEFAULT_STREAM)
    shape, found_dtype, index, is_dense = _native.describe_tensor(capsule)
    if device != f"cuda:{index}":
        raise ValueError(f"'{name}' is on cuda:{index}, but the engine is on {device}")
    if found_dtype != dtype:
        raise ValueError(f"'{name}' is {found_dtype}, but must be {dtype}")
    if not is_dense:
        raise ValueError(f"'{name}' must be contiguous, since a GPU tensor is not copied")
    return Loan(capsule, shape)


def allocate_beside(tensor: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """DLPack has no way to allocate, so this asks the library that made `tensor`."""
    if hasattr(tensor, "new_empty"):
        return tensor.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    raise TypeError("pass `out`: kiln allocates GPU outputs only for PyTorch's tensors")

"""Other libraries' arrays, in the form that the C layer reads: dense, and of a port's type."""

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
DLPACK_CUDA = 2


class Library:
    """NumPy, and whatever it can convert. Nothing is copied that has the right form already."""

    def is_on_gpu(self, value: Any) -> bool:
        return False

    def dense_on_host(self, value: Any, dtype: str) -> NDArray[Any]:
        array = np.asarray(value).astype(dtype, order="C", casting="same_kind", copy=False)
        return array if array.flags.aligned else array.copy()

    def dense_on_gpu(self, value: Any, dtype: str) -> Any:
        """What this cannot convert is left for the C layer to refuse."""
        return value

    def empty_beside(self, value: Any, shape: Shape, dtype: str) -> Any:
        raise TypeError(f"pass `out`: kiln cannot make a new {type(value).__name__} on the GPU")


class DLPack(Library):
    def is_on_gpu(self, value: Any) -> bool:
        return bool(value.__dlpack_device__()[0] == DLPACK_CUDA)

    def dense_on_host(self, value: Any, dtype: str) -> NDArray[Any]:
        return super().dense_on_host(np.from_dlpack(value), dtype)


class LikeNumPy(DLPack):
    """A library that takes over NumPy's functions for its own arrays, as CuPy does."""

    def dense_on_gpu(self, value: Any, dtype: str) -> Any:
        converts = np.can_cast(value.dtype, dtype, "same_kind")
        return np.asarray(value, dtype, order="C", like=value) if converts else value

    def empty_beside(self, value: Any, shape: Shape, dtype: str) -> Any:
        return np.empty(shape, dtype, like=value)


class Torch(Library):
    """PyTorch is asked directly, since its DLPack methods are slow and refuse a gradient."""

    def __init__(self, torch: Any) -> None:
        self._can_cast = torch.can_cast
        self._dtypes = vars(torch)

    def is_on_gpu(self, value: Any) -> bool:
        return bool(value.is_cuda)

    def dense_on_host(self, value: Any, dtype: str) -> NDArray[Any]:
        return super().dense_on_host(value.numpy(force=True), dtype)

    def dense_on_gpu(self, value: Any, dtype: str) -> Any:
        wanted = self._dtypes[dtype]
        if value.dtype is not wanted and self._can_cast(value.dtype, wanted):
            value = value.to(wanted)
        return value.contiguous()

    def empty_beside(self, value: Any, shape: Shape, dtype: str) -> Any:
        return value.new_empty(shape, dtype=self._dtypes[dtype])


def choose_library(kind: type) -> Library:
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor):
        return Torch(torch)
    if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
        return Library()
    return LikeNumPy() if hasattr(kind, "__array_function__") else DLPack()


library_of: Callable[[type], Library] = cache(choose_library)


def dense(value: Any, dtype: str) -> Any:
    """It stays on the host or on its GPU."""
    library = library_of(type(value))
    return (library.dense_on_gpu if library.is_on_gpu(value) else library.dense_on_host)(
        value, dtype
    )


def empty_beside(value: Any, shape: Shape, dtype: str) -> Any:
    return library_of(type(value)).empty_beside(value, shape, dtype)


def filled_part(array: Any, shape: Shape) -> NDArray[Any]:
    """The start of a dense array, as one of this shape."""
    return np.asarray(array).ravel()[: math.prod(shape)].reshape(shape)

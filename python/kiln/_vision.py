"""Pictures in; boxes or classes out."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from kiln import _native
from kiln._options import FilePath, Handle, Options, open_model, pack_build, pack_vision

Source = FilePath | bytes | bytearray | memoryview | NDArray[np.uint8]


class Box(NamedTuple):
    """The top-left corner and the size, in pixels of the upright picture."""

    class_id: int
    label: str
    score: float
    x: float
    y: float
    w: float
    h: float


class Class(NamedTuple):
    class_id: int
    label: str
    score: float


def copy_pixels(pixels: NDArray[Any], channels: str) -> tuple[Handle, int, int]:
    if channels not in ("rgb", "bgr"):
        raise ValueError(f"channels is '{channels}', but must be one of: rgb, bgr")
    order = {(): "gray", (1,): "gray", (3,): channels}.get(pixels.shape[2:])
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or order is None:
        found = f"{pixels.dtype} of shape {pixels.shape}"
        raise ValueError(f"a picture is uint8 of shape HxWx3 or HxW, not {found}")
    return _native.copy_image(pixels, pixels.shape[0], pixels.shape[1], order)


class Image:
    """A decoded, upright picture: from a file, its bytes, or uint8 pixels of HxWx3 or HxW.

    `channels` is the order of an array's colours. OpenCV's is "bgr".
    """

    def __init__(self, source: Source, channels: Literal["rgb", "bgr"] = "rgb") -> None:
        if isinstance(source, str | os.PathLike):
            row = _native.load_image(os.fsencode(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            row = _native.decode_image(source)
        else:
            row = copy_pixels(np.ascontiguousarray(source), channels)
        self._handle, self.width, self.height = row


Picture = Source | Image
Result = TypeVar("Result")


class Looker(Generic[Result]):
    """What detectors and classifiers share. Threads that use the same one take turns."""

    def __init__(self, handle: Handle, make_result: Callable[[Any], Result]) -> None:
        self._handle = handle
        self._make_result = make_result
        self._lock = threading.Lock()

    @overload
    def __call__(self, pictures: Picture) -> list[Result]: ...
    @overload
    def __call__(self, pictures: list[Any] | tuple[Picture, ...]) -> list[list[Result]]: ...
    def __call__(self, pictures: Any) -> Any:
        """One picture gives its results, best first. A list gives a list of those."""
        if not isinstance(pictures, list | tuple):
            return self([pictures])[0]
        images = [item if isinstance(item, Image) else Image(item) for item in pictures]
        with self._lock:
            found = _native.look(self._handle, [image._handle for image in images])
        return [list(map(self._make_result, rows)) for rows in found]


class Detector(Looker[Box]):
    """Finds boxes, with the source framework's own resizing, decoding and NMS."""

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        recipe = open_model(model, weights), pack_build(options), pack_vision(options)
        super().__init__(_native.create_detector(*recipe), Box._make)


class Classifier(Looker[Class]):
    """Finds a picture's best classes."""

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        recipe = open_model(model, weights), pack_build(options), pack_vision(options)
        super().__init__(_native.create_classifier(*recipe), Class._make)

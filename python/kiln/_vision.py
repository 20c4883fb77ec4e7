"""Pictures in; boxes or classes out."""

import os
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from kiln import _native
from kiln._options import FilePath, Handle, Options, given, open_model, pack_build, pack_vision
from kiln._pool import Pool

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


def as_pixels(source: Any) -> NDArray[Any]:
    """The array of one of Pillow's images may hold palette indices, or colours other than RGB."""
    if getattr(source, "mode", None) in ("1", "P", "PA", "LA", "CMYK", "YCbCr", "HSV", "LAB"):
        source = source.convert("RGB")
    pixels = np.asarray(source)
    if pixels.dtype == object:
        raise TypeError(f"a picture is a path, bytes or an array, not {type(source).__name__}")
    has_alpha = pixels.shape[2:] == (4,)
    return np.ascontiguousarray(pixels[..., :3] if has_alpha else pixels)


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

    `channels` is the order of an array's colours. OpenCV's is "bgr". A fourth one is ignored.
    """

    def __init__(self, source: Source, channels: Literal["rgb", "bgr"] = "rgb") -> None:
        if isinstance(source, str | os.PathLike):
            row = _native.load_image(os.fsencode(source))
        elif isinstance(source, bytes | bytearray | memoryview):
            row = _native.decode_image(source)
        else:
            row = copy_pixels(as_pixels(source), channels)
        self._handle, self.width, self.height = row


Picture = Source | Image
Pictures = list[Any] | tuple[Picture, ...]
Result = TypeVar("Result", Box, Class)


class Finder(Generic[Result]):
    """What detectors and classifiers share. Any number of threads may call one at once.

    `device` is where it runs, `batch` how many pictures go into each run of the network, and
    `labels` the name of each class.
    """

    def __init__(self, record: type[Result], model: Handle, options: Options) -> None:
        first = _native.create_finder(
            model, pack_build(options), pack_vision(options), record is Box
        )
        self.device, self.batch, self.labels = _native.describe_finder(first)
        self._handles = Pool(partial(_native.share_finder, first), first)
        self._record: type[Result] = record

    @overload
    def __call__(self, pictures: Picture) -> list[Result]: ...
    @overload
    def __call__(self, pictures: Pictures) -> list[list[Result]]: ...
    def __call__(self, pictures: Any) -> Any:
        """One picture gives its results, best first. A list gives a list of those."""
        if not isinstance(pictures, list | tuple):
            return self._run_batch([pictures])[0]
        starts = range(0, len(pictures), self.batch)
        return [found for i in starts for found in self._run_batch(pictures[i : i + self.batch])]

    def _run_batch(self, pictures: Pictures) -> list[list[Result]]:
        images = [item if isinstance(item, Image) else Image(item) for item in pictures]
        handle = self._handles.take()
        try:
            found = _native.find(handle, [image._handle for image in images])
        finally:
            self._handles.give_back(handle)
        return [[self._record(*row) for row in rows] for rows in found]


class Detector(Finder[Box]):
    """Finds boxes, with the source framework's own resizing, decoding and NMS."""

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(Box, open_model(model, weights), given(options))


class Classifier(Finder[Class]):
    """Finds a picture's best classes."""

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(Class, open_model(model, weights), given(options))

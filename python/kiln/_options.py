"""The options that engines, detectors and classifiers take, and their form for the C layer."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, TypedDict, TypeVar, cast

from kiln import _native

FilePath = str | os.PathLike[str]
Handle = object  # a capsule that owns one of the C API's objects
Item = TypeVar("Item")


class Options(TypedDict, total=False):
    """Keyword arguments, named as the program's options are. The model decides the rest."""

    device: str
    precision: Literal["auto", "fp32", "fp16"]
    batch: int | Sequence[int]
    shape: Sequence[int] | Mapping[str, Sequence[int]]
    outputs: str | Sequence[str]
    threads: int
    tune: bool
    winograd: bool
    seeded_weights: bool
    ignore_kernels: bool
    progress: Callable[[str, int, int], object]

    labels: FilePath
    resize: Literal["auto", "stretch", "letterbox", "crop"]
    channels: Literal["auto", "rgb", "bgr", "gray"]
    mean: float | Sequence[float] | FilePath
    scale: float | Sequence[float]
    crop: tuple[int, int, int, int]
    threshold: float
    nms: float
    top: int


def given(options: Options) -> Options:
    """Refuses unknown options, and leaves out those that are None."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown option '{min(unknown)}'")
    return cast(Options, {name: value for name, value in options.items() if value is not None})


def open_model(model: FilePath, weights: FilePath | None) -> Handle:
    if weights is None:
        return _native.open_model(os.fsencode(model))
    return _native.open_model(os.fsencode(model), os.fsencode(weights))


def spread(value: Item | Iterable[Item], count: int) -> tuple[Item, ...]:
    """Several values as they are, or one value `count` times."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def pack_build(options: Options) -> tuple[object, ...]:
    shape = options.get("shape", {})
    shapes = shape.items() if isinstance(shape, Mapping) else [(None, shape)]
    outputs = options.get("outputs", ())
    return (
        str(options.get("device", "auto")),  # it may be a torch.device
        options.get("precision", "auto"),
        options.get("threads", 0),
        spread(options.get("batch", ()), 1),
        tuple((name, tuple(dims)) for name, dims in shapes),
        (outputs,) if isinstance(outputs, str) else tuple(map(str, outputs)),
        options.get("tune", True),
        options.get("winograd", True),
        options.get("seeded_weights", False),
        options.get("ignore_kernels", False),
        options.get("progress"),
    )


def pack_vision(options: Options) -> tuple[object, ...]:
    labels, mean = options.get("labels"), options.get("mean")
    return (
        None if labels is None else os.fsencode(labels),
        options.get("resize", "auto"),
        options.get("channels", "auto"),
        None if mean is None or isinstance(mean, str | os.PathLike) else spread(mean, 3),
        os.fsencode(mean) if isinstance(mean, str | os.PathLike) else None,
        spread(options.get("scale", 0.0), 3),
        options.get("crop", (0, 0, 0, 0)),
        options.get("threshold"),
        options.get("nms"),
        options.get("top", 0),
    )

"""The C API, with handles as capsules."""

from collections.abc import Callable
from typing import Any, Literal, overload

from kiln._arrays import Shape
from kiln._options import Handle

PortRow = tuple[str, Shape, str]  # name, shape, dtype
ImageRow = tuple[Handle, int, int]  # image, width, height
Packed = tuple[object, ...]

version: str

class Error(Exception):
    code: str

def open_model(path: bytes, weights: bytes = ..., /) -> Handle: ...
def set_vision_options(model: Handle, vision: Packed, /) -> None: ...
def build(model: Handle, options: Packed, /) -> Handle: ...
def save(engine: Handle, model: Handle, path: bytes, /) -> None: ...
def describe(engine: Handle, /) -> tuple[str, str, str, bool]:
    """The model, the device, the precision, and whether the weights are seeded."""

def ports(engine: Handle, /) -> tuple[list[PortRow], list[PortRow]]:
    """Inputs and outputs, at the largest batch."""

def create_context(
    engine: Handle,
    names: tuple[str, ...],
    dtypes: tuple[str, ...],
    array_type: type,
    empty_array: Callable[[Shape, str], Any],
    empty_beside: Callable[[Any, Shape, str], Any],
    filled_part: Callable[[Any, Shape], Any],
    /,
) -> Handle:
    """The names and types are the inputs' and then the outputs'. The functions make results."""

@overload
def run(context: Handle, inputs: Any, out: Any, explains: Literal[True], /) -> dict[str, Any]: ...
@overload
def run(context: Handle, inputs: Any, out: Any, explains: bool, /) -> dict[str, Any] | None:
    """Runs dense NumPy arrays, or DLPack tensors on the first one's current stream. `inputs` and
    `out` are dicts, or the only operand. If one does not fit as it is, this gives None, or raises
    if it `explains`."""

def profile(engine: Handle, batch: int, runs: int, duration_ms: float, /) -> list[str]:
    """The report as text, JSON and HTML."""

def load_image(path: bytes, /) -> ImageRow: ...
def decode_image(data: bytes | bytearray | memoryview, /) -> ImageRow: ...
def copy_image(pixels: object, height: int, width: int, channels: str, /) -> ImageRow: ...
def create_finder(model: Handle, build: Packed, vision: Packed, detects: bool, /) -> Handle:
    """A detector or a classifier."""

def share_finder(original: Handle, /) -> Handle: ...
def describe_finder(finder: Handle, /) -> tuple[str, int, list[str]]:
    """The device, the batch and the labels."""

def find(finder: Handle, images: list[Handle], /) -> list[list[Any]]:
    """For each image, its boxes or classes as tuples."""

"""The C API, with handles as capsules."""

from typing import Any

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

def ports(engine: Handle, batch: int, /) -> tuple[list[PortRow], list[PortRow]]:
    """Inputs and outputs. Both are empty for a batch that the engine does not serve."""

def create_context(engine: Handle, /) -> Handle: ...
def run_on_host(context: Handle, batch: int, arrays: list[Any], /) -> list[Shape]:
    """`arrays` are the inputs and then the outputs, which it trusts to have the ports' types and
    shapes. Gives the shapes that were filled."""

def run_on_gpu(context: Handle, batch: int, tensors: list[Any], /) -> None:
    """The same for DLPack tensors, which it checks, on the first one's current stream."""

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

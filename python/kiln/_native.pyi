"""The C API. It trusts the package to pass arrays of the ports' types and shapes."""

from typing import Any

from kiln._options import Handle

Shape = tuple[int, ...]
PortRow = tuple[str, Shape, str]  # name, shape, dtype
ImageRow = tuple[Handle, int, int]  # image, width, height
Packed = tuple[object, ...]

version: str

class Error(Exception):
    code: str

def open_model(path: bytes, weights: bytes = ..., /) -> Handle: ...
def build(model: Handle, options: Packed, /) -> Handle: ...
def save(engine: Handle, model: Handle, path: bytes, /) -> None: ...
def describe(engine: Handle, /) -> tuple[str, str, str, bool]:
    """The model, the device, the precision, and whether the weights are seeded."""

def ports(engine: Handle, batch: int, /) -> tuple[list[PortRow], list[PortRow]]:
    """Inputs and outputs. Both are empty for a batch that the engine does not serve."""

def create_context(engine: Handle, /) -> Handle: ...
def describe_tensor(dlpack: object, /) -> tuple[Shape, str, int, bool]:
    """The shape, the dtype, the device's index, and whether the tensor is dense in C order."""

def run(
    context: Handle, batch: int, arrays: list[Any], input_count: int, on_device: bool, /
) -> list[Shape]:
    """`arrays` are the inputs and then the outputs. Gives the shapes that were filled."""

def profile(engine: Handle, batch: int, runs: int, duration_ms: float, /) -> list[str]:
    """The report as text, JSON and HTML."""

def load_image(path: bytes, /) -> ImageRow: ...
def decode_image(data: bytes | bytearray | memoryview, /) -> ImageRow: ...
def copy_image(pixels: object, height: int, width: int, channels: str, /) -> ImageRow: ...
def create_detector(model: Handle, build: Packed, vision: Packed, /) -> Handle: ...
def create_classifier(model: Handle, build: Packed, vision: Packed, /) -> Handle: ...
def look(detector_or_classifier: Handle, images: list[Handle], /) -> list[list[Any]]:
    """For each image, its boxes or classes as tuples."""

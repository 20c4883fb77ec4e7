"""A network compiled for one device."""

import math
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from kiln import _cuda, _native
from kiln._options import FilePath, Handle, Options, open_model, pack_build, pack_vision
from kiln._profile import Profile
from kiln._vision import Box, Class, Looker, Picture

Shape = tuple[int, ...]


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: Shape
    dtype: str


def to_array(value: Any, dtype: str) -> NDArray[Any]:
    """Dense values of the type, copied only if they are not that already."""
    is_foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")
    array = np.from_dlpack(value) if is_foreign else np.asarray(value)
    array = array.astype(dtype, order="C", casting="same_kind", copy=False)
    return array if array.flags.aligned else array.copy()


def filled_part(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """An output such as SSD's detections fills only as many rows as were found."""
    return array.ravel()[: math.prod(shape)].reshape(shape)


def in_port_order(values: Any, ports: list[Port], what: str) -> list[Any]:
    if not isinstance(values, np.ndarray) and isinstance(values, Mapping):
        if values.keys() == {port.name for port in ports}:
            return [values[port.name] for port in ports]
    elif len(ports) == 1:
        return [values]
    raise ValueError(f"expected a dict of the {what} {[port.name for port in ports]}")


class Engine:
    """Builds `model` for a device. Any number of threads may use it at once.

    `inputs` and `outputs` describe a run of the largest batch.
    """

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        self._model = open_model(model, weights)
        self._options = options
        self._handle = _native.build(self._model, pack_build(options | {"seeded_weights": True}))
        self.model, self.device, _, is_seeded = _native.describe(self._handle)
        self._only_times = is_seeded and not options.get("seeded_weights")
        self.inputs, self.outputs = self._ports(0)
        self._idle_contexts: list[Handle] = []
        self._known_shapes: dict[tuple[Shape, ...], tuple[int, list[Port]]] = {}

    @property
    def precision(self) -> str:
        """What runs now. It becomes "fp32" after an FP16 overflow."""
        return _native.describe(self._handle)[2]

    def __repr__(self) -> str:
        return f"<kiln.Engine {self.model} on {self.device}, {self.precision}>"

    def run(self, inputs: Any, *, out: Any = None) -> dict[str, Any]:
        """Runs an array, or a dict of arrays by name, of any batch up to the engine's largest.

        It gives new NumPy arrays by output name. For DLPack tensors on a GPU nothing is copied, and
        the results are `out`'s tensors, or new ones if the inputs are PyTorch's.
        """
        if self._only_times:
            raise ValueError(f"{self.model} has no weights: give them, or seeded_weights=True")
        values = in_port_order(inputs, self.inputs, "inputs")
        if not isinstance(values[0], np.ndarray) and _cuda.is_on_gpu(values[0]):
            return self._run_on_gpu(values, out)
        if out is not None:
            raise ValueError("`out` is for tensors on a GPU")

        arrays = [to_array(v, port.dtype) for v, port in zip(values, self.inputs, strict=True)]
        batch, ports = self._fit(tuple([array.shape for array in arrays]))
        results = [np.empty(port.shape, port.dtype) for port in ports]
        shapes = self._submit(batch, arrays + results, on_device=False)
        return {
            port.name: array if shape == port.shape else filled_part(array, shape)
            for port, array, shape in zip(ports, results, shapes, strict=True)
        }

    @overload
    def detect(self, pictures: Picture) -> list[Box]: ...
    @overload
    def detect(self, pictures: list[Any] | tuple[Picture, ...]) -> list[list[Box]]: ...
    def detect(self, pictures: Any) -> Any:
        """As kiln.Detector, which the first call builds with the engine's options."""
        return self._detector(pictures)

    @overload
    def classify(self, pictures: Picture) -> list[Class]: ...
    @overload
    def classify(self, pictures: list[Any] | tuple[Picture, ...]) -> list[list[Class]]: ...
    def classify(self, pictures: Any) -> Any:
        """As kiln.Classifier, which the first call builds with the engine's options."""
        return self._classifier(pictures)

    def profile(self, *, batch: int = 0, runs: int = 0, duration: float = 0) -> Profile:
        """Times the network and each step: by default its largest batch, for about a second."""
        return Profile(*_native.profile(self._handle, batch, runs, duration * 1000))

    def save(self, path: FilePath) -> None:
        """Writes an engine file, which opens as a model on any device."""
        _native.save(self._handle, self._model, os.fsencode(path))

    @cached_property
    def _detector(self) -> Looker[Box]:
        recipe = self._model, pack_build(self._options), pack_vision(self._options)
        return Looker(_native.create_detector(*recipe), Box._make)

    @cached_property
    def _classifier(self) -> Looker[Class]:
        recipe = self._model, pack_build(self._options), pack_vision(self._options)
        return Looker(_native.create_classifier(*recipe), Class._make)

    def _ports(self, batch: int) -> tuple[list[Port], list[Port]]:
        inputs, outputs = _native.ports(self._handle, batch)
        return list(map(Port._make, inputs)), list(map(Port._make, outputs))

    def _fit(self, shapes: tuple[Shape, ...]) -> tuple[int, list[Port]]:
        """The batch that has these input shapes, and its outputs."""
        if known := self._known_shapes.get(shapes):
            return known
        for batch in (0, *(shape[0] for shape in shapes if shape)):
            inputs, outputs = self._ports(batch)
            if shapes == tuple(port.shape for port in inputs):
                return self._known_shapes.setdefault(shapes, (batch, outputs))
        wanted = ", ".join(f"'{port.name}' of shape {port.shape}" for port in self.inputs)
        found = ", ".join(map(str, shapes))
        raise ValueError(f"the engine takes {wanted}, or a smaller batch, but was given {found}")

    def _submit(self, batch: int, arrays: list[Any], on_device: bool) -> list[Shape]:
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = _native.create_context(self._handle)
        shapes = _native.run(context, batch, arrays, len(self.inputs), on_device)
        self._idle_contexts.append(context)
        return shapes

    def _run_on_gpu(self, values: list[Any], out: Any) -> dict[str, Any]:
        def borrow(tensors: list[Any], ports: list[Port]) -> list[_cuda.Loan]:
            pairs = zip(tensors, ports, strict=True)
            return [_cuda.borrow(t, port.name, port.dtype, self.device) for t, port in pairs]

        inputs = borrow(values, self.inputs)
        batch, ports = self._fit(tuple([loan.shape for loan in inputs]))
        if out is None:
            results = [_cuda.allocate_beside(values[0], port.shape, port.dtype) for port in ports]
        else:
            results = in_port_order(out, ports, "outputs")
        outputs = borrow(results, ports)
        for loan, port in zip(outputs, ports, strict=True):
            if loan.shape != port.shape:
                raise ValueError(f"'{port.name}' has shape {loan.shape}, but must be {port.shape}")
        self._submit(batch, [loan.capsule for loan in inputs + outputs], on_device=True)
        return {port.name: tensor for port, tensor in zip(ports, results, strict=True)}

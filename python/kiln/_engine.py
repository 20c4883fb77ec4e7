"""A network compiled for one device."""

import math
import os
import threading
from functools import partial
from typing import Any, NamedTuple, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from kiln import _native
from kiln._arrays import Shape, library_of
from kiln._options import FilePath, Options, given, open_model, pack_build, pack_vision
from kiln._pool import Pool
from kiln._profile import Profile
from kiln._vision import Box, Class, Finder, Picture, Pictures


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: Shape
    dtype: str


def checked_output(array: Any, port: Port) -> Any:
    name, shape, dtype = port
    is_writable = isinstance(array, np.ndarray) and array.flags.carray
    if not is_writable or array.shape != shape or array.dtype != dtype:
        raise ValueError(f"'{name}' must be a writable, contiguous {dtype} array of shape {shape}")
    return array


def filled_part(array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """An output such as SSD's detections fills only as many rows as were found."""
    return array.ravel()[: math.prod(shape)].reshape(shape)


def in_port_order(values: Any, ports: list[Port], what: str) -> list[Any]:
    if hasattr(values, "keys"):  # quicker than a test for Mapping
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
        options = given(options)
        self._model = open_model(model, weights)
        _native.set_vision_options(self._model, pack_vision(options))
        self._handle = _native.build(self._model, pack_build(options | {"seeded_weights": True}))
        self.model, self.device, _, is_seeded = _native.describe(self._handle)
        self._only_times = is_seeded and not options.get("seeded_weights")
        self.inputs, self.outputs = self._ports(0)
        self._contexts = Pool(partial(_native.create_context, self._handle))
        self._known_shapes: dict[tuple[Shape, ...], tuple[int, list[Port]]] = {}

        # The model now holds these files, whatever becomes of the working folder.
        options.pop("labels", None)
        options.pop("mean", None)
        self._finder_options = options
        self._finders: dict[type, Finder[Any]] = {}
        self._finder_lock = threading.Lock()

    @property
    def precision(self) -> str:
        """What runs now. It becomes "fp32" after an FP16 overflow."""
        return _native.describe(self._handle)[2]

    def __repr__(self) -> str:
        return f"<kiln.Engine {self.model} on {self.device}, {self.precision}>"

    def run(self, inputs: Any, *, out: Any = None) -> dict[str, Any]:
        """Runs an array, or a dict of arrays by name, of any batch up to the engine's largest.

        It gives the outputs by name: new arrays, or those of `out`. DLPack tensors on a GPU are
        read where they lie, and give tensors there. All but PyTorch's and CuPy's need `out`.
        """
        if self._only_times:
            raise ValueError(f"{self.model} has no weights: give them, or seeded_weights=True")
        values = in_port_order(inputs, self.inputs, "inputs")
        if library_of(type(values[0])).is_on_gpu(values[0]):
            return self._run_on_gpu(values, out)
        return self._run_on_host(values, out)

    @overload
    def detect(self, pictures: Picture) -> list[Box]: ...
    @overload
    def detect(self, pictures: Pictures) -> list[list[Box]]: ...
    def detect(self, pictures: Any) -> Any:
        """As kiln.Detector, which the first call builds with the engine's options."""
        return self._finder(Box)(pictures)

    @overload
    def classify(self, pictures: Picture) -> list[Class]: ...
    @overload
    def classify(self, pictures: Pictures) -> list[list[Class]]: ...
    def classify(self, pictures: Any) -> Any:
        """As kiln.Classifier, which the first call builds with the engine's options."""
        return self._finder(Class)(pictures)

    def profile(self, *, batch: int = 0, runs: int = 0, duration: float = 0) -> Profile:
        """Times the network and each step: by default its largest batch, for about a second."""
        return Profile(*_native.profile(self._handle, batch, runs, duration * 1000))

    def save(self, path: FilePath) -> None:
        """Writes an engine file, with any labels and preprocessing. It opens on any device."""
        _native.save(self._handle, self._model, os.fsencode(path))

    def _finder(self, record: type[Any]) -> Finder[Any]:
        with self._finder_lock:
            if record not in self._finders:
                self._finders[record] = Finder(record, self._model, self._finder_options)
            return self._finders[record]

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
        found = ", ".join(str(tuple(shape)) for shape in shapes)
        raise ValueError(f"the engine takes {wanted}, or a smaller batch, but was given {found}")

    # These two are the cost of a call, so they use loops: a comprehension is a call of its own.

    def _run_on_host(self, values: list[Any], out: Any) -> dict[str, Any]:
        arrays, shapes, results = [], [], {}
        for i, value in enumerate(values):
            arrays.append(library_of(type(value)).dense_on_host(value, self.inputs[i].dtype))
            shapes.append(arrays[i].shape)
        batch, ports = self._fit(tuple(shapes))
        if out is None:
            for name, shape, dtype in ports:
                results[name] = np.empty(shape, dtype)
        else:
            for i, array in enumerate(in_port_order(out, ports, "outputs")):
                results[ports[i].name] = checked_output(array, ports[i])

        context = self._contexts.take()
        filled = _native.run_on_host(context, batch, [*arrays, *results.values()])
        self._contexts.give_back(context)
        for i, (name, shape, _) in enumerate(ports):
            if filled[i] != shape:
                results[name] = filled_part(results[name], filled[i])
        return results

    def _run_on_gpu(self, values: list[Any], out: Any) -> dict[str, Any]:
        tensors, shapes, results = [], [], {}
        for i, value in enumerate(values):
            tensors.append(library_of(type(value)).dense_on_gpu(value, self.inputs[i].dtype))
            shapes.append(value.shape)
        batch, ports = self._fit(tuple(shapes))
        if out is None:
            library = library_of(type(values[0]))
            for name, shape, dtype in ports:
                results[name] = library.empty_beside(values[0], shape, dtype)
        else:
            for i, tensor in enumerate(in_port_order(out, ports, "outputs")):
                results[ports[i].name] = tensor

        context = self._contexts.take()
        _native.run_on_gpu(context, batch, [*tensors, *results.values()])
        self._contexts.give_back(context)
        return results

"""A network compiled for one device."""

import os
import threading
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from kiln import _native
from kiln._arrays import Shape, dense, empty_beside, filled_part
from kiln._options import FilePath, Options, given, open_model, pack_build, pack_vision
from kiln._pool import Pool
from kiln._profile import Profile
from kiln._vision import Box, Class, Finder, Picture, Pictures


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: Shape
    dtype: str


def by_name(values: Any, ports: list[Port], what: str) -> dict[str, Any]:
    names = [port.name for port in ports]
    if not isinstance(values, Mapping) and len(names) == 1:
        return {names[0]: values}
    if not isinstance(values, Mapping) or values.keys() != set(names):
        raise ValueError(f"expected a dict of the {what} {names}")
    return {name: values[name] for name in names}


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
        inputs, outputs = _native.ports(self._handle)
        self.inputs, self.outputs = list(map(Port._make, inputs)), list(map(Port._make, outputs))
        names, _, dtypes = zip(*inputs, *outputs, strict=True)
        makers = np.ndarray, np.empty, empty_beside, filled_part
        self._contexts = Pool(partial(_native.create_context, self._handle, names, dtypes, *makers))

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
        context = self._contexts.take()
        try:
            results = _native.run(context, inputs, out, False)
            return results or _native.run(context, *self._converted(inputs, out), True)
        finally:
            self._contexts.give_back(context)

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

    def _converted(self, inputs: Any, out: Any) -> tuple[dict[str, Any], dict[str, Any] | None]:
        values = by_name(inputs, self.inputs, "inputs")
        for name, _, dtype in self.inputs:
            values[name] = dense(values[name], dtype)
        return values, None if out is None else by_name(out, self.outputs, "outputs")

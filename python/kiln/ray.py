"""Actors for Ray Data's `map_batches`. Each builds its engine once, on the GPU that Ray gives it.

>>> pictures = ray.data.read_binary_files("/data/photos", include_paths=True)
>>> pictures.map_batches(
...     kiln.ray.Detect,
...     fn_constructor_args=["yolov4.cfg", "yolov4.weights"],
...     batch_format="pyarrow",
...     batch_size=256,
...     compute=ray.data.ActorPoolStrategy(size=8),
...     num_gpus=1,
... ).write_parquet("boxes")
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Unpack, get_type_hints

import pyarrow as pa
import ray

from kiln._native import Error
from kiln._options import FilePath, Options
from kiln._vision import Box, Class, Classifier, Detector, Image

__all__ = ["Classify", "Detect"]


def list_type(record: type) -> Any:
    """The Arrow type of a list of these named tuples."""
    types = {int: pa.int32(), float: pa.float32(), str: pa.string()}
    return pa.list_(pa.struct([(name, types[t]) for name, t in get_type_hints(record).items()]))


def load(source: str | bytes | None) -> Image | str:
    """The picture, or why it cannot be read."""
    try:
        return "the row has no picture" if source is None else Image(source)
    except (Error, ValueError) as error:
        return str(error)


class PictureActor:
    """Reads the pictures in the column `bytes`, or else the files in `path`. Each row comes back
    without `bytes`, and with `width`, `height`, the results, and `error`, which is null if the
    picture could be read."""

    finder_type: ClassVar[type[Detector] | type[Classifier]]
    column: ClassVar[str]
    record: ClassVar[type]

    def __init__(
        self, model: FilePath, weights: FilePath | None = None, **options: Unpack[Options]
    ) -> None:
        # Ray hides the other GPUs from an actor, so its own is always CUDA's first.
        resources = ray.get_runtime_context().get_assigned_resources()
        options.setdefault("device", "cuda" if resources.get("GPU") else "cpu")
        # As in `kiln detect`, each thread takes whole pictures from their files to their results.
        threads = options.get("threads") or max(1, int(resources.get("CPU", 1)))
        self._map: Any = ThreadPoolExecutor(threads).map if threads > 1 else map
        self._find = self.finder_type(model, weights, **options | {"threads": 1})

    def __call__(self, batch: Any) -> Any:
        table = pa.table(batch)
        has_bytes = "bytes" in table.column_names
        sources = table["bytes" if has_bytes else "path"].to_pylist()
        size = self._find.batch
        groups = [sources[start : start + size] for start in range(0, len(sources), size)]
        rows = [row for done in self._map(self._make_rows, groups) for row in done]

        added = {
            "width": pa.int32(),
            "height": pa.int32(),
            self.column: list_type(self.record),
            "error": pa.string(),
        }
        table = table.drop_columns([n for n in table.column_names if n in {"bytes", *added}])
        columns = {name: table[name] for name in table.column_names}
        return pa.table(columns | {n: pa.array([r.get(n) for r in rows], added[n]) for n in added})

    def _make_rows(self, sources: list[str | bytes | None]) -> list[dict[str, Any]]:
        loaded = list(map(load, sources))
        results = iter(self._find([item for item in loaded if isinstance(item, Image)]))
        return [
            {"width": item.width, "height": item.height, self.column: next(results)}
            if isinstance(item, Image)
            else {"error": item}
            for item in loaded
        ]


class Detect(PictureActor):
    """Adds the column `boxes`. It takes kiln.Detector's arguments."""

    finder_type, column, record = Detector, "boxes", Box


class Classify(PictureActor):
    """Adds the column `top`. It takes kiln.Classifier's arguments."""

    finder_type, column, record = Classifier, "top", Class

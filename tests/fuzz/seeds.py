"""Starting inputs and dictionaries for the fuzz targets, in the forms that targets.c reads."""

import contextlib
import json
import re
import struct
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEPARATOR = b"\n--next file--\n"
MAX_BYTES = 8192

# The sources whose string literals are a target's keywords.
KEYWORD_SOURCES = {
    "cfg": ["src/import/darknet/*.c"],
    "weights": ["src/import/darknet/*.c"],
    "prototxt": ["src/import/caffe/*.c"],
    "caffemodel": ["src/import/caffe/*.c"],
    "onnx": ["src/import/onnx/*.c"],
    "npy": ["src/base/npy.c"],
    "engine": ["src/engine/file_*.c", "src/vision/stored_options.c"],
    "nvinfer": ["src/import/nvinfer*.c", "src/vision/box_rules.c", "src/vision/outputs.c"],
    "json": [
        "src/measure/compare.c",
        "src/measure/optest/nntest.c",
        "src/vision/coco.c",
        "src/vision/stored_options.c",
    ],
}
EDGES = ["-1", "0", "65536", "2147483647", "-2147483648", "4294967296", "1e30", "1e-30", "nan"]


def dictionary(target):
    """In libFuzzer's syntax: keywords, also as whole settings, and numbers at the edges."""
    words = {
        word
        for pattern in KEYWORD_SOURCES[target]
        for source in ROOT.glob(pattern)
        for word in re.findall(r'"([\w\[\]-]+)"', source.read_text())
    }
    forms = {
        "cfg": ["\n{}=2\n", "\n[{}]\n"],
        "nvinfer": ["\n{}=1\n"],
        "prototxt": [" {}: 2 ", " {} {{ }} "],
        "engine": ['"{}":2,'],
        "json": ['"{}":2,'],
    }
    entries = [form.format(word) for word in words for form in ["{}", *forms.get(target, [])]]
    binary = [struct.pack("<q", value) for value in (-1, 2**31 - 1, 2**63 - 1, -(2**63))]
    encoded = [entry.encode() for entry in entries + EDGES] + binary + [SEPARATOR]
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in e) + '"\n' for e in encoded)


def unsealed(engine_file):
    """The manifest without its sizes and checksums, and then the sections."""
    (manifest_bytes,) = struct.unpack_from("<I", engine_file, 12)
    offset = 32 + manifest_bytes
    manifest, sections = json.loads(engine_file[32:offset]), []
    for section in manifest["sections"]:
        size = section.pop("bytes")
        del section["xxh3"]
        sections.append(engine_file[offset : offset + size])
        offset += -(-size // 64) * 64
    return [json.dumps(manifest).encode(), *sections]


def read_beside(path, pattern, depth=1):
    """The first file that matches, in the folders up to `depth` above the path; or nothing."""
    for folder in path.parents[:depth]:
        for match in folder.glob(pattern):
            if match.is_file() and match.stat().st_size <= MAX_BYTES:
                return match.read_bytes()
    return b""


def inputs_from(path):
    """Gives each target that a file suits, with the files of an input."""
    data = path.read_bytes()
    if b"[property]" in data:
        model = read_beside(path, "net.cfg", 2) or read_beside(path, "net.[po]*", 2)
        yield "nvinfer", [data, model, read_beside(path, "labels.txt", 2)]
    elif path.suffix == ".cfg":
        yield "cfg", [data]
        yield "weights", [data, read_beside(path, "*.weights")]
    elif path.suffix == ".prototxt":
        yield "prototxt", [data]
        yield "caffemodel", [data, read_beside(path, "*.caffemodel")]
    elif path.suffix == ".kiln":
        yield "engine", [data]
        with contextlib.suppress(ValueError, KeyError, struct.error):
            yield "engine", unsealed(data)
    elif path.suffix in (".onnx", ".npy", ".json"):
        yield path.suffix[1:], [data]


def find(folders):
    """Gives a target and an input for each small file that it can use, in the folders or below."""
    for folder in folders:
        for path in folder.rglob("*"):
            if path.is_file() and path.stat().st_size <= MAX_BYTES:
                for target, files in inputs_from(path):
                    yield target, SEPARATOR.join(files)

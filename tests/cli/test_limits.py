"""Input past each limit in docs/limits.md is refused by name, and before it has cost much."""

import ctypes
import json
import struct
import zlib

import numpy as np
import pytest

import onnx_files
from caffe_files import field
from harness import DATA, restrict
from pictures import darknet_model, mirror_model, noise, save

NET = "[net]\nwidth=8\nheight=8\nchannels=3\n"
CONV = "[convolutional]\nbatch_normalize=1\nfilters=3\nsize=1\nactivation=leaky\n"
INPUT = 'input: "x" input_shape { dim: [1, 3, 8, 8] }\n'
RELU = 'layer { type: "ReLU" bottom: "x" top: "x" }\n'
ONE_THREAD = ["--device", "cpu", "--threads", 1]  # stacks count as memory
LAYERS, SETTINGS, MB = 100_000, 500_000, 1 << 20


def write(path, content, size=0):
    """Holes make up the size, so that a large file takes no time or space."""
    with path.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if size:
            file.truncate(size)
    return path


def caffe(kind, settings, dims="1, 3, 8, 8"):
    start = f'input: "x" input_shape {{ dim: [{dims}] }}\n'
    return start + f'layer {{ type: "{kind}" bottom: "x" top: "y" {settings} }}'


def onnx(nodes, dims=(1, 3)):
    return onnx_files.model(nodes, dims, output="x")


def nested_ifs(depth):
    """Each branch gives `y`; the constant `c` is true."""
    body = NODE
    for _ in range(depth):
        branch = field(1, "then_branch") + field(20, 5) + field(6, body + field(12, field(1, "y")))
        body = field(1, field(1, "c") + field(2, "y") + field(4, "If") + field(5, branch))
    return onnx(onnx_files.constant("c", np.ones(1)) + body)


def deep_convolution(depth):
    weights = onnx_files.constant("w", np.ones((1, 1, depth, 1, 1)))
    return onnx(weights + onnx_files.node("Conv", ["x", "w"], "y"), [1, 1, depth, 2, 2])


NODE = onnx_files.node("Relu", ["x"], "y")
PRIORS = "prior_box_param { min_size: 1 img_size: 9 }"
WINDOW = "convolution_param {{ num_output: 1 kernel_size: 2 {}: 16777217 }}"

# A file's name, a function that gives its content, and words of the refusal.
MODELS = [
    ("a.cfg", lambda: NET + "#" * 16 * MB, "16 MB"),
    ("a.prototxt", lambda: INPUT + "#" * 16 * MB, "16 MB"),
    ("a.txt", lambda: "[property]\n" + "#" * 16 * MB, "16 MB"),
    ("a.cfg", lambda: NET + CONV * (LAYERS + 1), "100000 layers"),
    ("a.prototxt", lambda: INPUT + RELU * (LAYERS + 1), "100000 layers"),
    ("a.onnx", lambda: onnx(NODE * 10 * LAYERS), "100000 layers"),
    ("a.onnx", lambda: onnx(field(1, field(5, b"") * LAYERS) * 21), "2000000 entries"),
    ("a.cfg", lambda: NET + "a=1\n" * 8 * SETTINGS, "500000 settings"),
    ("a.prototxt", lambda: INPUT + "a:1 " * 8 * SETTINGS, "500000 settings"),
    ("a.prototxt", lambda: INPUT + "a:[]" * 8 * SETTINGS, "500000 settings"),
    ("a.txt", lambda: "[property]\n" + "[class-attrs-1]\n" * 2 * SETTINGS, "100000 settings"),
    ("a.prototxt", lambda: "a {" * MB, "32 nested"),
    ("a.prototxt", lambda: caffe("ReLU", "", "1, 1, 1, 1, 1, 1, 1"), "6 dimensions"),
    ("a.onnx", lambda: onnx(b"", [1] * 7), "limit is 6"),
    ("a.cfg", lambda: NET + "[upsample]\nstride=4000", "2147483647 elements"),
    ("a.prototxt", lambda: caffe("ReLU", "", "1, 65536, 65536"), "2147483647 elements"),
    ("a.onnx", lambda: onnx(b"", [1, 1 << 40]), "2147483647 elements"),
    ("a.cfg", lambda: NET + "[conv]\nfilters=40000\n" * 3, "2147483648 seeded"),
    ("a.prototxt", lambda: caffe("PriorBox", PRIORS, "1, 1, 9000, 9000"), "generated"),
    ("a.cfg", lambda: NET + "[conv]\nfilters=16000000\nantialiasing=1", "generated"),
    ("a.prototxt", lambda: caffe("Pooling", "pooling_param { kernel_size: 16777217 }"), "16777216"),
    ("a.prototxt", lambda: caffe("Convolution", WINDOW.format("stride")), "16777216"),
    ("a.prototxt", lambda: caffe("Convolution", WINDOW.format("dilation")), "16777216"),
    ("a.prototxt", lambda: caffe("Convolution", WINDOW.format("pad")), "16777216"),
    ("a.cfg", lambda: NET + "[maxpool]\nsize=16777217", "16777216"),
    ("a.onnx", lambda: deep_convolution(65), "64 in depth"),
    ("a.cfg", lambda: NET + "[upsample]\nstride=3000\n[conv]\nsize=999", "5e+13 operations"),
    ("a.onnx", lambda: nested_ifs(9), "limit of 8"),
    ("a.onnx", lambda: nested_ifs(3000), "limit of 8"),
]


def refusal(kiln, *arguments, status=2):
    return kiln(*arguments, status=status, preexec_fn=restrict).stderr


@pytest.mark.parametrize(
    ("name", "content", "words"), MODELS, ids=[f"{m[0]} {m[2]}" for m in MODELS]
)
def test_model(kiln, tmp_path, name, content, words):
    message = refusal(kiln, "time", write(tmp_path / name, content()), *ONE_THREAD)
    assert name in message and "limit" in message and words in message


def test_side_files_may_be_links_beside_the_models_own(kiln, tmp_path):
    for folder in ("snapshot", "blobs"):
        (tmp_path / folder).mkdir()
    model, tree = tmp_path / "snapshot" / "a.cfg", tmp_path / "snapshot" / "a.tree"
    model.symlink_to(write(tmp_path / "blobs" / "1", "[net]\ninputs=1\n[softmax]\ntree=a.tree"))
    tree.symlink_to(write(tmp_path / "blobs" / "2", "root -1"))
    kiln("inspect", model)
    tree.unlink()
    tree.symlink_to(write(tmp_path / "2", "root -1"))
    assert "outside the model's folder" in refusal(kiln, "inspect", model)


def test_binary_models(kiln, tmp_path):
    prototxt = write(tmp_path / "a.prototxt", INPUT + RELU)
    stored = tmp_path / "a.caffemodel"
    assert "2 GiB" in refusal(kiln, "inspect", write(tmp_path / "a.onnx", onnx(b""), 2048 * MB))
    assert "2 GiB" in refusal(kiln, "inspect", prototxt, write(stored, field(1, "a"), 2048 * MB))
    write(stored, field(100, field(1, "a")) * 10 * LAYERS)
    assert "100000 layers" in refusal(kiln, "inspect", prototxt, stored)


def test_arrays(kiln, tmp_path):
    command = ["run", *mirror_model(tmp_path, 1, 1), "--output-dir", tmp_path, "--input"]
    for shape, words in [((1,) * 7, "limit is 6"), ((65536, 65536), "2147483647 elements")]:
        header = str({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
        start = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header
        assert words in refusal(kiln, *command, write(tmp_path / "x.npy", start, 4096 * MB))
    start = b"\x93NUMPY\x02\x00" + struct.pack("<I", 2000 * MB)
    assert "limit of 1 MiB" in refusal(kiln, *command, write(tmp_path / "x.npy", start, 4096 * MB))


def test_classes(kiln, tmp_path):
    classes = (1 << 20) + 1
    net = "[net] width=1 height=1 channels=1 [conv] filters={} [yolo] classes={}"
    files = darknet_model(tmp_path, net.format(classes + 5, classes), np.zeros((2, classes + 5)))
    picture = save(tmp_path / "a.png", noise(8, 8))
    assert "limit of 1048576" in refusal(kiln, "detect", *files, picture, *ONE_THREAD)


def engine_file(manifest, sections=b""):
    """With a header whose checksum is right."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    xxh3.restype = ctypes.c_uint64
    xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    manifest = manifest.encode() + b" " * (-(32 + len(manifest)) % 64)
    size = 32 + len(manifest) + len(sections)
    header = b"\x89KILN\r\n\x1a" + struct.pack("<IIQ", 1, len(manifest), size)
    checksum = xxh3(manifest, len(manifest), xxh3(header, len(header), 0))
    return header + struct.pack("<Q", checksum) + manifest + sections


def test_engine_files(kiln, tmp_path):
    def refusal_of(content):
        return refusal(kiln, "time", write(tmp_path / "a.kiln", content), *ONE_THREAD)

    assert "limit of 16 MiB" in refusal_of(engine_file("{}" + " " * 16 * MB))
    for values in ["1," * 7 * MB, ("[" * 900 + "]" * 900 + ",") * 8000]:
        assert "limit of 500000 values" in refusal_of(engine_file(f'{{"batches": [{values}1]}}'))
    whole = (DATA / "version1.kiln").read_bytes()
    end = 32 + struct.unpack_from("<I", whole, 12)[0]
    manifest = json.loads(whole[32:end]) | {"batches": list(range(1, 400_000))}
    assert "limit of 256" in refusal_of(engine_file(json.dumps(manifest), whole[end:]))


def test_text_and_json(kiln, tmp_path):
    huge = write(tmp_path / "huge.txt", "[", 1024 * MB + 1)
    assert "1 GB" in refusal(kiln, "classify", *mirror_model(tmp_path, 1, 1), huge)
    assert "1 GB" in refusal(kiln, "compare", huge, huge)
    deep = write(tmp_path / "deep.json", "[" * MB)
    assert "1000 levels" in refusal(kiln, "compare", deep, deep)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def test_pictures(kiln, tmp_path):
    def original(name, **options):
        return save(tmp_path / name, noise(8, 8), **options).read_bytes()

    png, jpeg, bmp = original("a.png"), original("a.jpg", progressive=True), original("a.bmp")
    header = png_chunk(b"IHDR", struct.pack(">II", 20000, 12501) + png[24:29])
    sizes = struct.pack(">BHH", 8, 8, 8), struct.pack(">BHH", 8, 20000, 12501)
    first_scan = jpeg.index(b"\xff\xda")
    scan = jpeg[first_scan : jpeg.index(b"\xff\xc4", first_scan)]
    cases = [
        (png[:8] + header + png[33:], 0, "250 million pixels"),
        (jpeg.replace(*sizes, 1), 0, "250 million pixels"),
        (bmp[:18] + struct.pack("<ii", 20000, 12501) + bmp[26:], 0, "250 million pixels"),
        (jpeg.replace(scan, scan * 201), 0, "200 scans"),
        (jpeg, 2048 * MB, "2 GB"),
    ]
    command = ["classify", *mirror_model(tmp_path, 1, 1), *ONE_THREAD]
    for content, size, words in cases:
        assert words in refusal(kiln, *command, write(tmp_path / "a.png", content, size), status=1)

    # Compressed metadata is passed over, whatever it would unpack to.
    bomb = png_chunk(b"zTXt", b"note\0\0" + zlib.compress(b"a" * 7 * MB)) * 500
    kiln(*command, write(tmp_path / "a.png", png[:33] + bomb + png[33:]), preexec_fn=restrict)

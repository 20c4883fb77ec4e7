"""Small models whose answers are known, and plain forms of the rules that turn them into boxes."""

import struct

import numpy as np
from PIL import Image

from harness import overlap

# The input of `head_model`, and the grid of its head.
HEIGHT, WIDTH, ROWS, COLUMNS = 32, 48, 4, 6


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def darknet_model(folder, sections, *arrays):
    """Sections are written with spaces for line breaks."""
    (folder / "net.cfg").write_text("\n".join(sections.split()))
    stored = b"".join(np.asarray(array, np.float32).tobytes() for array in arrays)
    (folder / "net.weights").write_bytes(struct.pack("<iiiq", 0, 2, 0, 0) + stored)
    return [folder / "net.cfg", folder / "net.weights"]


def head_model(folder, head, values, net=""):
    """A detector whose head is given `values`, [channel][row][column], whatever the picture."""
    depth, rows, _ = values.shape
    size = HEIGHT // rows
    body = f"[local] filters={depth} size={size} stride={size} activation=linear"
    start = f"[net] width={WIDTH} height={HEIGHT} channels=3 {net}"
    return darknet_model(
        folder, f"{start} {body} {head}", values, np.zeros(values.size * 3 * size**2)
    )


def mirror_model(folder, height, width, depth=3):
    """A Darknet classifier whose scores are its input."""
    count = depth * height * width
    start = f"[net] width={width} height={height} channels={depth}"
    layer = f"[connected] output={count} activation=linear"
    return darknet_model(folder, f"{start} {layer}", np.zeros(count), np.eye(count))


def mirrored(image, height, width):
    """The input that a `mirror_model` was given, from one entry in the JSON report."""
    scores = [best["score"] for best in sorted(image["top"], key=lambda best: best["class_id"])]
    return np.reshape(scores, (-1, height, width)).transpose(1, 2, 0)


def suppress(boxes, threshold, power=None):
    """Boxes are (class, score, left, top, right, bottom). `power` adds the distance penalty."""

    def measure(a, b):
        a, b = np.array(a[2:]), np.array(b[2:])
        distance = (((a[:2] + a[2:] - b[:2] - b[2:]) / 2) ** 2).sum()
        diagonal = ((np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])) ** 2).sum()
        return overlap(a, b) - (power is not None and (distance / diagonal) ** power)

    kept = []
    for box in sorted(boxes, key=lambda box: -box[1]):
        if not any(box[0] == other[0] and measure(box, other) > threshold for other in kept):
            kept.append(box)
    return kept


def corners(class_id, score, x, y, width, height):
    return (class_id, score, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def to_pixels(boxes, width, height):
    """From fractions of the picture; clipped, and without the boxes that leaves empty."""
    scaled = [
        (*box[:2], *(np.clip(box[2:], 0, 1) * [width, height, width, height])) for box in boxes
    ]
    return [box for box in scaled if box[4] > box[2] and box[5] > box[3]]


def reported(image):
    """The boxes of one entry in the JSON report."""
    return [
        (
            box["class_id"],
            box["score"],
            box["x"],
            box["y"],
            box["x"] + box["w"],
            box["y"] + box["h"],
        )
        for box in image["boxes"]
    ]


def assert_same_boxes(actual, expected):
    assert len(actual) == len(expected) > 0
    distances = np.abs(np.array(actual)[:, None] - np.array(expected)) * [1, 100, 1, 1, 1, 1]
    assert distances.max(2).min(0).max() < 0.02


def preprocessing_options(case):
    """What a corpus case was prepared with. A Darknet model says that itself."""
    if case["format"] == "darknet":
        return []
    stated = case["preprocess"]
    options = ["--mean", ",".join(map(str, np.ravel(stated["mean"]))), "--scale", stated["scale"]]
    if "crop_xywh" in stated:
        options += ["--crop", ",".join(map(str, stated["crop_xywh"]))]
    return [*options, "--channels", stated["channels"].lower()]

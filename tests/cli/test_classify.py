"""kiln classify, and through it the decoding and preprocessing that all picture commands share."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from caffe_files import blob
from harness import cases
from pictures import mirror_model, mirrored, noise, preprocessing_options, save

HEIGHT, WIDTH = 6, 8
FLATTEN = """input: "x" input_shape { dim: [1, 3, 6, 8] }
             layer { name: "y" type: "Flatten" bottom: "x" top: "y" }"""


@pytest.fixture
def seen(kiln, tmp_path):
    """Gives the input that each picture becomes, by default for a Darknet model."""

    def classify(*arguments, prototxt=None, device="cpu"):
        model = mirror_model(tmp_path, HEIGHT, WIDTH)
        if prototxt:
            model = [tmp_path / "net.prototxt"]
            model[0].write_text(prototxt)
        options = ["--top", 999, "--device", device, "--precision", "fp32", "--no-tune"]
        report = kiln.json("classify", *model, *arguments, *options, cwd=tmp_path)
        return [mirrored(image, HEIGHT, WIDTH) for image in report["images"]]

    return classify


def resize(pixels, height, width, aligned):
    """Bilinear, with corners or else centres aligned."""
    for axis, size in enumerate((height, width)):
        count = pixels.shape[axis]
        at = (
            np.linspace(0, count - 1, size)
            if aligned
            else (np.arange(size) + 0.5) * count / size - 0.5
        )
        pixels = np.apply_along_axis(
            lambda line, at=at: np.interp(at, np.arange(len(line)), line), axis, pixels
        )
    return pixels


SIZES = [(6, 8), (1, 1), (3, 5), (11, 15), (6, 500), (501, 9), (101, 200)]


@pytest.mark.parametrize("prototxt", [None, FLATTEN], ids=["darknet", "caffe"])
def test_stretching_follows_the_framework(seen, tmp_path, device, prototxt):
    pictures = [noise(*size) for size in SIZES]
    files = [save(tmp_path / f"{i}.png", pixels) for i, pixels in enumerate(pictures)]
    inputs = seen(*files, "--resize", "stretch", "--batch", 2, prototxt=prototxt, device=device)
    for actual, pixels in zip(inputs, pictures, strict=True):
        expected = resize(pixels, HEIGHT, WIDTH, aligned=not prototxt)
        np.testing.assert_allclose(
            actual[..., ::-1] if prototxt else 255 * actual, expected, atol=0.01
        )


def test_darknet_letterbox_is_grey_and_centred(seen, tmp_path, device):
    pixels = noise(7, 16)
    expected = np.full((HEIGHT, WIDTH, 3), 0.5)
    expected[1:4] = resize(pixels, 3, WIDTH, aligned=True) / 255
    (actual,) = seen(save(tmp_path / "a.png", pixels), "--resize", "letterbox", device=device)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("setting", ["mean", "scale"])
def test_one_channel_takes_one_value(kiln, tmp_path, setting):
    model = mirror_model(tmp_path, HEIGHT, WIDTH, depth=1)
    command = ["classify", *model, save(tmp_path / "a.png", noise(6, 8)), "--device", "cpu"]
    kiln(*command, f"--{setting}", "2,2,2")
    assert (
        f"{setting} must be one value" in kiln(*command, f"--{setting}", "1,2,3", status=2).stderr
    )


def test_lists_written_on_windows_find_their_pictures(kiln, tmp_path):
    model = mirror_model(tmp_path, HEIGHT, WIDTH)
    save(tmp_path / "in" / "a.png", noise(6, 8))
    (tmp_path / "list.txt").write_text("in\\a.png\r\n")
    (tmp_path / "val.txt").write_text("# Version 2\r\nin\\a.png 0 # was 1\r\n")
    report = kiln.json("classify", *model, tmp_path / "list.txt", "--device", "cpu")
    assert [image["file"] for image in report["images"]] == [str(tmp_path / "in" / "a.png")]
    assert kiln("eval", *model, "--images", tmp_path, "--device", "cpu").stdout.startswith(
        "1 picture:"
    )


def test_darknet_classifiers_crop_the_centre(seen, tmp_path):
    pixels = noise(6, 13)
    np.testing.assert_allclose(
        seen(save(tmp_path / "a.png", pixels))[0], pixels[:, 2:10] / 255, atol=1e-5
    )


def test_crop_mean_scale_and_channels(seen, tmp_path):
    pixels = noise(20, 20)
    options = ["--crop", "3,5,8,6", "--mean", "1,2,3", "--scale", "1/2,1,2", "--channels", "bgr"]
    (actual,) = seen(save(tmp_path / "a.png", pixels), *options)
    np.testing.assert_allclose(
        actual, (pixels[5:11, 3:11, ::-1] - [1, 2, 3]) * [0.5, 1, 2], atol=1e-3
    )


def test_a_training_prototxt_gives_its_mean_image_and_scale(seen, tmp_path):
    pixels, mean = noise(HEIGHT, WIDTH), noise(10, 10, seed=1).astype(np.float32)
    (tmp_path / "mean.binaryproto").write_bytes(blob(mean.transpose(2, 0, 1), legacy=True))
    data = """layer { type: "ImageData" top: "x" top: "label"
                      image_data_param { new_height: 6 new_width: 8 }
                      transform_param { scale: 2 mean_file: "elsewhere/mean.binaryproto" } }"""
    (actual,) = seen(save(tmp_path / "a.png", pixels), prototxt=data + FLATTEN.splitlines()[1])
    np.testing.assert_allclose(actual, 2 * (pixels[..., ::-1] - mean[2:8, 1:9]), atol=1e-3)


def test_a_mean_smaller_than_the_input_gives_its_averages(seen, tmp_path):
    pixels, mean = noise(HEIGHT, WIDTH), noise(2, 3, seed=1)
    options = ["--mean", save(tmp_path / "mean.ppm", mean), "--scale", 1]
    (actual,) = seen(save(tmp_path / "a.png", pixels), *options)
    np.testing.assert_allclose(actual, pixels - mean.mean((0, 1)), atol=1e-3)


def test_formats_are_told_by_content(seen, tmp_path):
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    colour = Image.fromarray(
        np.dstack([60 + 9 * rows, 200 - 7 * columns, 90 + rows]).astype(np.uint8)
    )
    grey = colour.convert("L")
    jpeg = {"format": "JPEG", "quality": 100, "subsampling": 0}
    translucent = colour.copy()
    translucent.putalpha(40)
    variants = [
        (colour, colour, jpeg | {"progressive": True}),
        (grey, grey, jpeg),
        (colour.convert("CMYK"), colour, jpeg),
        (colour.quantize(), colour, {"format": "PNG"}),
        (translucent, colour, {"format": "PNG"}),
        (Image.fromarray(np.array(grey, np.uint16) * 257), grey, {"format": "PNG"}),
        (colour, colour, {"format": "BMP"}),
        (colour.quantize(), colour, {"format": "BMP"}),
    ]
    for i, (stored, _, options) in enumerate(variants):
        stored.save(tmp_path / f"{i}.data", **options)
    for actual, (_, original, _) in zip(seen("."), variants, strict=True):
        np.testing.assert_allclose(255 * actual, np.array(original.convert("RGB")), atol=3.1)


# How an upright picture is stored under each of EXIF's orientations.
STORED_AS = [
    lambda a: a,
    np.fliplr,
    lambda a: np.rot90(a, 2),
    np.flipud,
    lambda a: a.swapaxes(0, 1),
    np.rot90,
    lambda a: np.rot90(a, 2).swapaxes(0, 1),
    lambda a: np.rot90(a, -1),
]


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_all_exif_orientations(seen, tmp_path, extension):
    pixels = noise(HEIGHT, WIDTH)
    for orientation, turn in enumerate(STORED_AS, 1):
        exif = Image.Exif()
        exif[0x112] = orientation
        save(
            tmp_path / "in" / f"{orientation}.{extension}",
            turn(pixels).copy(),
            exif=exif,
            quality=100,
            subsampling=0,
        )
    np.testing.assert_allclose(255 * np.array(seen("in")), [pixels] * 8, atol=4.1)


def test_unreadable_files_are_named_and_the_rest_finished(kiln, tmp_path):
    folder = tmp_path / "in"
    for name in ("good.png", "cut.jpg", "cut.png", "cut.bmp", "huge.png", "huge.jpg"):
        data = save(folder / name, noise(64, 64)).read_bytes()
        if name == "huge.png":
            header = data[12:16] + struct.pack(">II", 40000, 25000) + data[24:29]
            data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
        if name == "huge.jpg":
            data = data.replace(
                struct.pack(">BHH", 8, 64, 64), struct.pack(">BHH", 8, 40000, 25000), 1
            )
        (folder / name).write_bytes(data[: len(data) * 3 // 4] if name.startswith("cut") else data)
    (folder / "text.jpg").write_text("not a picture")
    result = kiln(
        "classify", *mirror_model(tmp_path, 2, 2), folder, "absent.jpg", "--device", "cpu", status=1
    )
    causes = {
        "cut.": ("truncated", 3),
        "huge.": ("limit", 2),
        "text.jpg": ("not a", 1),
        "absent.jpg": ("open", 1),
    }
    for name, (cause, count) in causes.items():
        assert sum(name in line and cause in line for line in result.stderr.splitlines()) == count
    assert [line for line in result.stdout.splitlines() if "x64" in line] == [
        f"{folder}/good.png (64x64)"
    ]


@pytest.mark.parametrize(
    ("name", "options", "end"),
    [("a.jpg", {}, 2), ("a.jpg", {"progressive": True}, 2), ("a.png", {}, 12)],
)
def test_a_picture_needs_all_its_pixels_but_no_end_marker(kiln, tmp_path, name, options, end):
    data = save(tmp_path / name, noise(24, 24), **options).read_bytes()
    (tmp_path / "cut").mkdir()
    for length in range(40, len(data) - end + 1):
        (tmp_path / "cut" / f"{length:04}{name}").write_bytes(data[:length])
    model = mirror_model(tmp_path, 3, 3)
    options = ["--top", 27, "--resize", "stretch", "--device", "cpu"]
    report = kiln.json("classify", *model, name, "cut", *options, cwd=tmp_path, status=1)
    whole, *accepted = report["images"]
    assert [image["file"] for image in accepted] == [f"cut/{len(data) - end:04}{name}"]
    assert accepted[0]["top"] == whole["top"]


def test_lists_and_labels_as_people_save_them(kiln, tmp_path):
    for name in ("a b.png", "a # b.png"):
        save(tmp_path / "фото" / name, np.uint8([[[10, 30, 20]]]))
    (tmp_path / "фото" / "list.txt").write_bytes(
        "\ufeff#All\r\na # b.png\r\n\r\n  фото/a b.png\t# again".encode()
    )
    (tmp_path / "names").write_bytes(
        "\ufeff# Colours\r\nrougé #1\r\n\r\n緑 # green\r\n#\r\n\r\n".encode()
    )
    model = [*mirror_model(tmp_path, 1, 1), "фото/list.txt", "--device", "cpu", "--labels", "names"]
    report = kiln.json("classify", *model, cwd=tmp_path)
    assert [[best["label"] for best in image["top"]] for image in report["images"]] == [
        ["緑", "#", "rougé #1"]
    ] * 2
    (tmp_path / "names").write_text("one\ntwo\n")
    message = kiln("classify", *model, cwd=tmp_path, status=2).stderr
    assert "3 classes" in message and "2 labels" in message


def test_an_engine_file_keeps_labels_and_preprocessing(kiln, tmp_path):
    picture = save(tmp_path / "a.png", np.uint8([[[10, 30, 20]]]))
    (tmp_path / "names").write_text("first\nsecond\nthird\n")
    options = ["--labels", "names", "--mean", "1,2,3", "--scale", 2, "--channels", "bgr"]
    kiln(
        "build",
        *mirror_model(tmp_path, 1, 1),
        *options,
        "--device",
        "cpu",
        "-o",
        "net.kiln",
        cwd=tmp_path,
    )
    (image,) = kiln.json("classify", tmp_path / "net.kiln", picture, "--device", "cpu")["images"]
    assert [(best["label"], best["score"]) for best in image["top"]] == [
        ("second", 56),
        ("first", 38),
        ("third", 14),
    ]


@pytest.mark.parametrize(
    "case", [case for case in cases("trained") if "top1" in case.record], ids=str
)
def test_recorded_classes(kiln, case):
    picture = case.path("input_image")
    report = kiln.json("classify", *case.files, picture, *preprocessing_options(case), "--no-tune")
    assert report["images"][0]["top"][0]["class_id"] == case["top1"]["class_id"]

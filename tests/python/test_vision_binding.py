"""Pictures through the binding give what the program gives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest

import kiln

OPTIONS = {"device": "cpu", "threads": 1}


@pytest.fixture(scope="module")
def pixels():
    return np.random.default_rng(1).integers(256, size=(45, 60, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def picture(pixels, tmp_path_factory):
    path = tmp_path_factory.mktemp("pictures") / "noise.png"
    PIL.Image.fromarray(pixels).save(path)
    return path


@pytest.fixture(scope="module")
def detector_files(find_case):
    return find_case("darknet-yolo-two-heads").files


def assert_same(results, records):
    assert results
    assert [item._asdict() for item in results] == [pytest.approx(r, abs=0.01) for r in records]


def test_detects_as_the_program_does(program, detector_files, picture):
    options = {"threshold": 0.3, "nms": 0.6, "resize": "letterbox", "crop": (3, 2, 50, 40)}
    flags = ["--threshold", 0.3, "--nms", 0.6, "--resize", "letterbox", "--crop", "3,2,50,40"]
    report = program.json("detect", *detector_files, picture, "--device", "cpu", *flags)
    boxes = kiln.Engine(*detector_files, **OPTIONS, **options).detect(picture)
    assert_same(boxes, report["images"][0]["boxes"])


def test_classifies_as_the_program_does(program, find_case, picture):
    files = find_case("darknet-old-header-classifier").files
    options = {"top": 2, "mean": (90, 120, 150), "scale": 0.02, "channels": "bgr"}
    flags = ["--top", 2, "--mean", "90,120,150", "--scale", 0.02, "--channels", "bgr"]
    report = program.json("classify", *files, picture, "--device", "cpu", *flags)
    classes = kiln.Engine(*files, **OPTIONS, **options).classify(picture)
    assert_same(classes, report["images"][0]["top"])


def test_an_engine_keeps_its_labels_and_preprocessing(
    program, detector_files, picture, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = [f"kind {label}" for label in kiln.Detector(*detector_files, **OPTIONS).labels]
    (tmp_path / "names").write_text("\n".join(names))
    engine = kiln.Engine(*detector_files, **OPTIONS, labels="names", mean=40, threshold=0.3)
    monkeypatch.chdir("/")
    engine.save(tmp_path / "net.kiln")
    report = program.json("detect", tmp_path / "net.kiln", picture, "--device", "cpu")
    boxes = engine.detect(picture)
    assert_same(boxes, report["images"][0]["boxes"])
    assert boxes[0].label in names
    direct = kiln.Detector(*detector_files, **OPTIONS, mean=40, threshold=0.3)(picture)
    assert [box.score for box in boxes] == [box.score for box in direct]


def test_a_models_file_is_neither_replaced_nor_read_once_rewritten(
    detector_files, picture, tmp_path
):
    model, weights = detector_files
    copy = tmp_path / weights.name
    copy.write_bytes(weights.read_bytes())
    engine = kiln.Engine(model, copy, **OPTIONS)
    with pytest.raises(kiln.Error, match="would be overwritten"):
        engine.save(copy)
    copy.write_bytes(b"")
    with pytest.raises(kiln.Error, match="rewritten"):
        engine.detect(picture)


def test_takes_paths_bytes_and_arrays(detector_files, picture, pixels):
    detect = kiln.Detector(*detector_files, batch=2, **OPTIONS)
    forms = [
        str(picture),
        picture.read_bytes(),
        pixels,
        np.asfortranarray(pixels),
        kiln.Image(pixels[..., ::-1], channels="bgr"),
    ]
    boxes = detect(picture)
    assert boxes
    assert detect(forms) == [boxes] * len(forms)
    assert detect(pixels[..., 0]) == detect(pixels[..., [0, 0, 0]])
    assert detect([]) == []


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "CMYK", "HSV"])
def test_takes_pillows_images_by_their_colours(detector_files, pixels, mode):
    detect = kiln.Detector(*detector_files, **OPTIONS)
    image = PIL.Image.fromarray(pixels).convert(mode)
    assert detect(image) == detect(np.asarray(image.convert("RGB")))


def test_describes_itself(detector_files):
    detect = kiln.Detector(*detector_files, batch=2, **OPTIONS)
    assert (detect.device, detect.batch, detect.labels[:2]) == ("cpu", 2, ["0", "1"])


def test_threads_share_a_detector(detector_files, pixels):
    detect = kiln.Detector(*detector_files, **OPTIONS)
    pictures = [np.roll(pixels, shift, axis=0) for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(detect, pictures)) == detect(pictures)


def test_refuses_what_is_no_picture(pixels, tmp_path):
    with pytest.raises(kiln.Error, match=r"absent\.jpg"):
        kiln.Image(tmp_path / "absent.jpg")
    with pytest.raises(kiln.Error):
        kiln.Image(b"<html>")
    with pytest.raises(TypeError, match="not NoneType"):
        kiln.Image(None)
    for wrong in (pixels / 255, pixels.transpose(2, 0, 1), pixels[0, 0]):
        with pytest.raises(ValueError, match="uint8 of shape HxWx3"):
            kiln.Image(wrong)

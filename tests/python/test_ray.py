"""kiln.ray on a real cluster of two nodes, which talks only over loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import kiln

# Ray reads these when it is imported. Without the first, it binds to the machine's outer address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
ray = pytest.importorskip("ray")
parquet = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("kiln.ray")

PICTURE_COUNT = 120
THRESHOLD = 0.4
KILN_RAY = [sys.executable, "-m", "kiln._ray_command"]


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        # Even with the dashboard and the statistics off, this server asks the clouds' metadata
        # addresses where it is. Ray Data does not need it.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **options: None)
        patch.setenv("PYTHONPATH", str(Path(kiln.__file__).parent.parent))
        patch.setenv("RAY_TMPDIR", folder)
        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(
                    num_cpus=1,
                    node_ip_address="127.0.0.1",
                    include_dashboard=False,
                    no_monitor=True,
                )
            ray.init(address=nodes.address)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    (folder / "more é").mkdir()
    random = np.random.default_rng(1)
    for i in range(PICTURE_COUNT):
        name = f"{i}.png" if i % 2 else f"more é/{i}.JPG"
        PIL.Image.fromarray(random.integers(256, size=(30, 40 + i, 3), dtype=np.uint8)).save(
            folder / name
        )
    (folder / "broken.jpg").write_text("<html>")
    (folder / "notes.txt").write_text("not a picture")
    return folder


def assert_every_picture_once(rows, folder, column, look):
    paths = [str(path) for path in folder.rglob("*.*") if path.suffix != ".txt"]
    assert sorted(row["path"] for row in rows) == sorted(paths)
    for row in rows:
        if row["path"].endswith("broken.jpg"):
            assert row["error"]
            assert row[column] is None
        else:
            image = kiln.Image(row["path"])
            assert (row["width"], row["height"], row["error"]) == (image.width, image.height, None)
            assert row[column] == [result._asdict() for result in look(image)]
    assert any(row[column] for row in rows)


def test_a_killed_worker_loses_and_repeats_nothing(cluster, pictures, find_case, tmp_path):
    class DiesOnce(kiln.ray.Detect):
        batches = 0

        def __call__(self, batch):
            result = super().__call__(batch)
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            self.batches += 1
            if self.batches == 2 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

    files = find_case("darknet-yolo-two-heads").files
    paths = [path for path in pictures.rglob("*.*") if path.suffix != ".txt"]
    items = [{"path": str(path), "bytes": path.read_bytes()} for path in paths]
    ray.data.DataContext.get_current().wait_for_min_actors_s = 300
    ray.data.from_items(items, override_num_blocks=16).map_batches(
        DiesOnce,
        fn_constructor_args=files,
        fn_constructor_kwargs={"threshold": THRESHOLD, "threads": 2},
        batch_format="pyarrow",
        batch_size=4,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_cpus=1,
    ).write_parquet(str(tmp_path / "out"), ray_remote_args={"num_cpus": 0})

    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    detector = kiln.Detector(*files, device="cpu", threads=1, threshold=THRESHOLD)
    rows = parquet.read_table(tmp_path / "out").to_pylist()
    assert_every_picture_once(rows, pictures, "boxes", detector)


def test_the_command_goes_from_a_folder_to_parquet(cluster, pictures, find_case, tmp_path):
    files = find_case("darknet-old-header-classifier").files
    command = [*KILN_RAY, "classify", *files, pictures, "--top", "2", "--scale", "1/128"]
    command += ["--output", tmp_path / "out", "--address", cluster.address]

    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert f"{PICTURE_COUNT} read, 1 unreadable" in result.stderr
    assert result.returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    classifier = kiln.Classifier(*files, device="cpu", threads=1, top=2, scale=1 / 128)
    rows = parquet.read_table(tmp_path / "out").to_pylist()
    assert_every_picture_once(rows, pictures, "top", classifier)

    again = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert again.returncode == 2
    assert "is there already" in again.stderr


def test_a_bad_option_is_refused_before_any_worker_starts(cluster, pictures, find_case, tmp_path):
    files = find_case("darknet-old-header-classifier").files
    command = [*KILN_RAY, "classify", *files, pictures, "--labels", "absent.names"]
    command += ["--output", tmp_path / "out", "--address", cluster.address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 2
    assert "absent.names" in result.stderr
    assert not any(tmp_path.iterdir())

"""A model's names are any text, and stay text."""

import numpy as np

from formulas import values
from nets import conv, input_layer, layer, save, write_net

HOSTILE = ['*/ #error "\n#include </etc/passwd>', "%s%n\\", "../../up"]


def test_names_do_not_reach_kernel_source(kiln, tmp_path, device):
    """Compiled kernels are cached by their source, so other names must add nothing to the cache."""
    x = save(tmp_path / "x.npy", values(1, 2, 3, 4))
    answers, cached = [], []
    for source, first, second in (["a", "b", "c"], HOSTILE):
        lines = input_layer(source), conv(first, source, 2), layer(second, "Softmax", first)
        model = write_net(tmp_path, *lines, weights={first: values(2, 2, 1, 1)})
        out = tmp_path / f"out{len(answers)}"
        options = ["--input", x, "--output-dir", out, "--device", device, "--no-tune"]
        kiln("run", *model, *options, env={"KILN_CACHE_DIR": tmp_path / "cache"})
        answers += [np.load(path) for path in out.iterdir()]
        cached.append(set((tmp_path / "cache").rglob("*")))
    np.testing.assert_array_equal(*answers)
    assert cached[0] == cached[1]
    assert bool(cached[0]) == (device not in ("cpu", "reference"))

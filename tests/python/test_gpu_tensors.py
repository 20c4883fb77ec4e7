"""kiln.Engine on other libraries' CUDA tensors."""

import pytest

import kiln
from binding import Lender, assert_close
from harness import targets


@pytest.fixture(scope="module")
def engine(case):
    if not any(target.device == "cuda:0" for target in targets()):
        pytest.skip("there is no CUDA device")
    return kiln.Engine(*case.files, device="cuda", precision="fp32", batch=(2, 4), tune=False)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def source(torch, x):
    return torch.from_numpy(x).cuda()


def assert_tensors_close(tensors, expected):
    assert_close({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, expected)


@pytest.mark.parametrize("form", [lambda tensor: tensor, Lender], ids=["torch", "dlpack"])
def test_waits_for_the_callers_stream(engine, case, torch, source, form):
    out = {name: tensor.zero_() for name, tensor in engine.run(source).items()}
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # The input is written late, on a stream that does not wait for the default one.
        late = torch.zeros_like(source)
        torch.cuda._sleep(200_000_000)
        late.copy_(source)
        engine.run(form(late), out=out)
    assert_tensors_close(out, case.expected())


def test_takes_any_form_of_tensor(engine, case, torch, source):
    unaligned = torch.cat([source.new_zeros(1), source.flatten()])[1:].view_as(source)
    channels_last = source.contiguous(memory_format=torch.channels_last)
    for form in (unaligned, channels_last, source.double(), source.clone().requires_grad_()):
        assert_tensors_close(engine.run(form), case.expected())


def test_pads_a_smaller_batch(engine, case, source):
    assert_tensors_close(engine.run(source[1:]), {k: v[1:] for k, v in case.expected().items()})


def test_a_result_outlives_the_next_run(engine, case, source):
    first = engine.run(source)
    engine.run(source * 0)
    assert_tensors_close(first, case.expected())


def test_gives_cupys_arrays_for_cupys(engine, case, x):
    outputs = engine.run(pytest.importorskip("cupy").asarray(x))
    assert_close({name: array.get() for name, array in outputs.items()}, case.expected())


def test_refuses_tensors_that_do_not_fit(engine, case, source):
    outputs = engine.run(source)
    for spoil, cause in (
        (lambda tensor: tensor.half(), "must be contiguous float32"),
        (lambda tensor: tensor[:1], "must be contiguous float32"),
        (lambda tensor: tensor.mT.contiguous().mT, "must be contiguous float32"),
        (lambda tensor: tensor.cpu(), "not in CUDA's memory"),
    ):
        with pytest.raises(ValueError, match=cause):
            engine.run(source, out={name: spoil(value) for name, value in outputs.items()})
    with pytest.raises(TypeError, match="pass `out`"):
        engine.run(Lender(source))
    with pytest.raises(ValueError, match="the engine is on cpu"):
        kiln.Engine(*case.files, device="cpu", batch=2).run(source)

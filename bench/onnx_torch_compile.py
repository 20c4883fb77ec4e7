"""Time torch.compile, in FP16 and as a CUDA graph, on the networks of onnx_exports.py."""

import contextlib
import multiprocessing
import time
from multiprocessing.connection import Connection, wait


def serve_torch(name: str, side: int, parent: Connection) -> None:
    """In a process of its own: compiles the network, and then times it whenever asked."""
    import torch

    from gpu_peers import STORAGES, graphed, median_us
    from torch_networks import NETWORKS

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    (storage,) = STORAGES["fp16"]
    network = NETWORKS[name](side).eval()
    network.to("cuda", storage.dtype, memory_format=storage.memory_format)
    x = storage.seeded(1, 3, side, side)
    compiled = torch.compile(network, dynamic=False)
    run = graphed(lambda: [compiled(x)])
    while True:
        parent.send(median_us(run))
        parent.recv()


def time_torch(names: list[str], side: int, patience: float = 3600) -> dict[str, float]:
    """Microseconds a run, for each network that compiles within `patience` seconds. All compile
    at once; they are timed one at a time, when nothing else is left on the GPU."""
    deadline = time.monotonic() + patience
    fresh = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    compiling, ready, times = {}, {}, {}
    for name in names:
        ours, theirs = multiprocessing.Pipe()
        compiling[ours] = fresh.Process(target=serve_torch, args=(name, side, theirs), name=name)
        compiling[ours].start()
        theirs.close()
    while compiling and (finished := wait(compiling, deadline - time.monotonic())):
        for pipe in [pipe for pipe in compiling if pipe in finished]:
            worker = compiling.pop(pipe)
            with contextlib.suppress(EOFError):  # it has printed why it failed
                print(f"{worker.name} compiled: {pipe.recv():.0f} us on a shared GPU", flush=True)
                ready[pipe] = worker
    for worker in compiling.values():
        worker.kill()
        worker.join()
    for pipe, worker in ready.items():
        pipe.send("time")
        times[worker.name] = pipe.recv()
        print(f"{worker.name:14}torch.compile {times[worker.name]:.0f} us", flush=True)
    for worker in ready.values():
        worker.kill()
    return times

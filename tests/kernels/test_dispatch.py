"""The ops inside torch's own machinery."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kernels
from tests.kernels.references import assert_right, random, sample_calls

each_op = pytest.mark.parametrize("op", kernels.VARIANTS)


class Calls(TorchDispatchMode):
    def __init__(self):
        self.ours = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "kernel_lab":
            self.ours.append((func, args))
        return func(*args, **kwargs or {})


def program(x, whole):
    distances = kernels.euclidean_dist(x, kernels.diff(x, 2, 0, prepend=x[:1]))
    matrix = kernels.diag(kernels.diag(distances, 1), -1, config={"BLOCK": 64})
    counts = kernels.histc(x, x.shape[0], -1.5, 2), kernels.histc(whole, 3)
    return matrix, *counts, kernels.gcd(whole, whole[0]), kernels.diff(whole, out=whole[1:].clone())


@each_op
def test_opcheck(device, op):
    args = sample_calls(op, device)[0]
    if op in ("diff", "diag", "euclidean_dist"):
        args = [x[:5].clone().requires_grad_() if torch.is_tensor(x) else x for x in args]
    with Calls() as calls:
        getattr(kernels, op)(*args)
    ((registered, args),) = calls.ours
    assert set(torch.library.opcheck(registered, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("backend", "dynamic"),
    [
        ("aot_eager", False),
        ("aot_eager", True),
        pytest.param("inductor", True, marks=pytest.mark.slow),
    ],
)
def test_compiles_to_one_graph(device, backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(program, fullgraph=True, dynamic=dynamic, backend=backend)
    for rows in (7, 9) if dynamic else (7,):
        x = random(5, rows, device=device).T.requires_grad_()
        whole = random(rows + 3, dtype=torch.int16, device=device)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 9 else "default"):
            got = compiled(x, whole)
        want = program(x, whole)
        torch.testing.assert_close(got, want, rtol=0, atol=0)
        torch.testing.assert_close(*(torch.autograd.grad(each[0].sum(), x) for each in (got, want)))


def test_meta_tensors_get_the_shapes():
    x, whole = random(7, 5), torch.arange(9)
    metas = program(x.to("meta"), whole.to("meta"))
    for meta, real in zip(metas, program(x, whole), strict=True):
        assert (meta.is_meta, meta.shape, meta.dtype) == (True, real.shape, real.dtype)


@each_op
def test_inference_mode(device, op):
    with torch.inference_mode():
        args = sample_calls(op, device)[0]
        assert_right(op, getattr(kernels, op)(*args), *args)


def test_torch_func(device):
    x = random(3, 6, device=device)

    def transformed(ops):
        return torch.func.jacrev(lambda row: ops.diag(ops.diff(row) ** 2))(x[0]), torch.vmap(
            ops.diff
        )(x)

    torch.testing.assert_close(transformed(kernels), transformed(torch))


@pytest.mark.gpu
@each_op
def test_a_cuda_graph_replays_on_new_data(op):
    """Capture runs on a side stream, and fails if the op waits for the GPU."""
    args = sample_calls(op, "cuda")[0]
    for variant in (None, *kernels.VARIANTS[op]):
        getattr(kernels, op)(*args, variant=variant)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = getattr(kernels, op)(*args, variant=variant)
        args[0].copy_(args[0].flip(0) * 2)
        graph.replay()
        assert_right(op, result, *args)


@pytest.mark.gpu
def test_a_repeated_launch_notices_a_misaligned_tensor():
    memory = random(4200, device="cuda")
    for start in 0, 0, 1, 1, 4:
        x = memory[start : start + 4096].view(64, 64)
        assert_right("diff", kernels.diff(x, 1, 0), x, 1, 0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_op
def test_a_second_gpu(op):
    for device in "cuda:0", "cuda:1":
        args = sample_calls(op, device)[0]
        result = getattr(kernels, op)(*args)
        assert result.device == args[0].device
        assert_right(op, result, *args)

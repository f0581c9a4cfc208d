"""The ops that do little arithmetic for each byte."""

import math
from collections.abc import Iterator

import torch

from lab.executor import span_of
from lab.perf.forecast.torch_kernels.ops import (
    HALVES,
    STREAMING,
    UNKNOWN,
    Kernel,
    Op,
    total_bytes,
)

_COPIES = "copy", "_to_copy", "clone"
_LONG_ROW_BYTES = 48 * 1024  # a softmax keeps a shorter row in shared memory
# In elements, from an H100's times for rows of 128 to 8,192.
NORM_ROW, COLUMN_SUM_ROW = 640, 400  # what each row costs beyond its own
MIN_GRADIENT_ROW, MIN_WEIGHTS_ROW = 400, 2560  # shorter ones leave threads or SMs idle


def unknown(op: Op) -> Iterator[Kernel]:
    yield op.kernel(UNKNOWN)


def streaming(op: Op) -> Iterator[Kernel]:
    yield op.kernel(STREAMING)


def elementwise(op: Op) -> Iterator[Kernel]:
    """torch vectorises only where all operands are alike, in layout and in dtype."""
    out, inputs = op.outputs[0], [x for x in op.inputs if x.dim() or x.dtype != torch.float64]
    axes = [axis for axis in range(-out.dim(), 0) if out.shape[axis] > 1]
    strides = [
        [x.stride(n) if -n <= x.dim() and x.shape[n] > 1 else 0 for n in axes] for x in inputs
    ]
    own = [out.stride(axis) for axis in axes]
    dtypes = {x.dtype for x in (*inputs, out) if x.dim()} - {torch.bool}
    is_narrowing = (
        op.name in _COPIES and dtypes - {out.dtype} == {torch.float32} and out.dtype in HALVES
    )
    if any(each[own.index(min(own))] * out.itemsize >= 32 for each in strides if own):
        family = "transposing"
    elif any(each != own for each in strides) or span_of(out) != out.numel():
        family = "strided" if len(dtypes) < 2 else "strided casting"
    else:
        family = STREAMING if len(dtypes) < 2 or is_narrowing else "casting"
    yield op.kernel(family, out.numel())


def masked_fill(op: Op) -> Iterator[Kernel]:
    if op.outputs[0] is not op.inputs[0]:
        yield Kernel(STREAMING, 0, *[total_bytes(op.outputs)] * 2)
    yield from elementwise(op)


def random(op: Op) -> Iterator[Kernel]:
    yield op.kernel("random", op.outputs[0].numel())


def reduction(op: Op) -> Iterator[Kernel]:
    x, dims = op.inputs[0], op.named.get("dim")
    axes = [dims] if isinstance(dims, int) else dims or range(x.dim())
    is_inner = x.numel() < 2 or any(x.stride(axis) == 1 for axis in axes)
    carries_pairs = op.name.startswith(("var", "std", "arg")) or len(op.outputs) > 1
    if carries_pairs or is_inner:
        yield op.kernel("reducing pairs" if carries_pairs else "reducing rows", x.numel())
    else:
        slowing = 1 + min(COLUMN_SUM_ROW / op.outputs[0].numel(), 3)
        yield op.kernel("reducing columns", x.numel() * slowing)


def softmax(op: Op) -> Iterator[Kernel]:
    x, length, inner = op.along()
    if inner > 1:
        yield op.kernel("softmax of columns", x.numel(), passes=3 / len(op.inputs))
    elif length <= 2048 and not op.inputs[1:]:  # a warp holds a row, padded to a power of two
        yield op.kernel(
            "softmax of short rows", x.numel() / length * 2 ** (length - 1).bit_length()
        )
    else:
        passes = 3 / len(op.inputs) if length * x.itemsize > _LONG_ROW_BYTES else 1
        yield op.kernel("softmax of long rows", x.numel(), passes)


def norm(op: Op) -> Iterator[Kernel]:
    count = op.inputs[0].numel()
    yield op.kernel("norm", count + NORM_ROW * count / math.prod(op.named["normalized_shape"]))


def norm_backward(op: Op) -> Iterator[Kernel]:
    (of_input, *of_weights), length = (
        op.named["output_mask"],
        math.prod(op.named["normalized_shape"]),
    )
    rows = op.inputs[0].numel() / length
    if of_input:  # a long row has left L1 by its second pass
        family = "norm's gradient" if length > 2048 else "short norm's gradient"
        yield op.kernel(family, rows * max(length, MIN_GRADIENT_ROW))
    if any(of_weights):  # blocks share out the columns, and only past 2^16 the rows too
        width = length if rows > 2**16 else max(length, MIN_WEIGHTS_ROW)
        yield op.kernel("norm's weights", rows * width)._replace(written=0)


def batch_norm(op: Op) -> Iterator[Kernel]:
    x, way = op.named["input"], "'s gradient" if op.name.endswith("backward") else ""
    if not op.named.get("training", op.named.get("train")):
        yield op.kernel("strided", x.numel())
    elif x.stride(1) == 1:
        yield op.kernel(f"batch norm{way}", x.numel(), launches=3)
    else:  # a block takes a channel, so a few leave SMs idle
        yield op.kernel(f"planar batch norm{way}", x.numel() * max(1, 192 / x.shape[1]), launches=3)


def pooling(op: Op) -> Iterator[Kernel]:
    way = "'s gradient" if op.name.endswith("backward") else ""
    yield op.kernel(f"pooling{way}", op.named["self"].numel())


def scan(op: Op) -> Iterator[Kernel]:
    x, length, inner = op.along()
    if length == x.numel():
        yield op.kernel("scanning a vector", length, launches=2)
    elif inner == 1:
        yield op.kernel("scanning rows", x.numel())
    else:  # a thread walks down each column
        yield op.kernel("scanning columns", length)


def sort(op: Op) -> Iterator[Kernel]:
    x, length, _ = op.along()
    if length <= 4096:
        yield op.kernel("sorting short rows", x.numel() * x.itemsize, launches=3)
    else:  # a pass for each byte of the key
        family = "sorting a vector" if length == x.numel() else "sorting long rows"
        yield op.kernel(family, x.numel() * x.itemsize, launches=4 + 2 * x.itemsize)


def top_k(op: Op) -> Iterator[Kernel]:
    x, length, _ = op.along()
    if length < 4096:
        yield op.kernel("selecting in short rows", x.numel() * x.itemsize, launches=2)
    else:
        yield op.kernel("selecting", x.numel() * x.itemsize, launches=6 + 4 * x.itemsize)


def gather(op: Op) -> Iterator[Kernel]:
    out, indices = op.outputs[0], op.inputs[1:]
    is_scattered = out.nbytes < 64 * max(index.numel() for index in indices)
    family = "gathering" if is_scattered else STREAMING
    yield Kernel(
        family,
        out.numel(),
        min(out.nbytes, total_bytes(op.inputs[:1])) + total_bytes(indices),
        out.nbytes,
    )


def scatter(op: Op) -> Iterator[Kernel]:
    target, *others = op.inputs
    if op.outputs[0] is not target:
        yield Kernel(STREAMING, 0, target.nbytes, target.nbytes)
    count = max(x.numel() for x in others)
    yield Kernel(
        "scattering", count, total_bytes(others), min(count, target.numel()) * target.itemsize
    )


def embedding_backward(op: Op) -> Iterator[Kernel]:
    yield Kernel(STREAMING, 0, 0, total_bytes(op.outputs))
    yield Kernel("scattering", op.inputs[0].numel(), total_bytes(op.inputs), 0, launches=16)


def picking(op: Op) -> Iterator[Kernel]:
    """A loss reads one value of each row."""
    yield op.kernel(STREAMING, passes=0, launches=2)

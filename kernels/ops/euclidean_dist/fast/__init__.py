"""What euclidean_dist launches when no variant is named, and for its gradient."""

import torch

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import replayed
from kernels.ops.euclidean_dist import direct_tiles, tensor_cores
from kernels.ops.euclidean_dist.fast import gradient, gradient_by_dot
from kernels.ops.euclidean_dist.tiles import Shape, shape_of

# By the size of an element: the work that repays the tensor cores' launches, and the pairs that
# take direct differences as long as the gradient's copies of one row take.
MIN_WORK = {2: 2**25, 4: 2**25, 8: 2**23}
MIN_GRADIENT_WORK, ROW_COST = {2: 2**27, 4: 3 * 2**26, 8: 3 * 2**25}, {2: 32, 4: 48, 8: 32}
WEIGHT_COST = 40  # the coordinates that take direct differences as long as a pair's weight does
SHORT_PIECE, LONG_PIECE, FEW_PAIRS = 512, 4096, 512 * 512


def launch(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    """Long rows are cut into pieces. A distance is the norm of its pieces', and as accurate."""
    depth = x1.shape[-1]
    if depth >= 4 * SHORT_PIECE and out.dim() == 2 and out.numel() <= FEW_PAIRS:
        length = SHORT_PIECE  # or most SMs would have no tile
    elif depth > 2 * LONG_PIECE and _suits_tensor_cores(x1, x2):
        length = LONG_PIECE  # or a product's rounding error would send every pair to repair
    else:
        _launch_fitted(x1, x2, out)
        return
    dtype = torch.promote_types(out.dtype, torch.float32)
    parts = out.new_empty(cdiv(depth, length), *out.shape, dtype=dtype)
    whole = depth // length if out.dim() == 2 else 0  # which go as one batch, if that axis is free
    if whole:
        pieces = (x.unfold(1, length, length).transpose(0, 1) for x in (x1, x2))
        _launch_fitted(*pieces, parts[:whole])
    for k in range(whole, len(parts)):
        _launch_fitted(*(x[..., k * length : (k + 1) * length] for x in (x1, x2)), parts[k])
    gradient.add_up(parts, out, as_norm=True)


def _suits_tensor_cores(x1: torch.Tensor, x2: torch.Tensor) -> bool:
    batches, n, m, depth, _ = shape_of(x1, x2)
    is_small = min(n, m, depth) <= 16 or batches * n * m * depth <= MIN_WORK[x1.element_size()]
    return not is_small and card_of(x1).capability >= 80  # Triton uses no older tensor cores


@replayed
def _launch_fitted(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    depth, sms, is_double = x1.shape[-1], card_of(out).sms, out.dtype == torch.float64
    if _suits_tensor_cores(x1, x2):
        longest, waves = (64, 2) if is_double else (128, 1)  # and 128 tiles will do for 132 SMs
        rows, cols = _fit_tile(out, 64 * longest, longest, 16, waves * sms * 9 // 10)
        tensor_cores.launch(x1, x2, out, BLOCK_ROWS=rows, BLOCK_COLS=cols, num_warps=4)
        return
    area = 1024 if is_double else 4096  # results, as the registers allow
    rows, cols = _fit_tile(out, area, 128 if 1 < out.shape[-1] <= 8 else 256, 8, 2 * sms)
    if rows * cols < area:  # it has registers to spare for more coordinates at a time
        step = min(power_of_two_from(depth), 2 * area // (rows * cols), 2048 // max(rows, cols))
        warps = 4
    else:  # in a narrow tile a thread holds the coordinates of many rows, and would spill them
        step = 1 if depth <= direct_tiles.STEP else direct_tiles.STEP
        rows, warps = (rows // 4, 1) if cols <= rows else (rows, 2)
    direct_tiles.launch(x1, x2, out, step, BLOCK_ROWS=rows, BLOCK_COLS=cols, num_warps=warps)


def _fit_tile(
    out: torch.Tensor, area: int, longest: int, shortest: int, programs: int
) -> tuple[int, int]:
    """A tile shaped like `out`, shrunk towards `shortest` a side until there are `programs`."""
    cols = min(power_of_two_from(out.shape[-1]), longest)
    rows = min(power_of_two_from(out.shape[-2]), longest, area // cols)
    while rows * cols > max(out.numel() // programs, shortest * shortest):
        rows, cols = (rows // 2, cols) if rows >= cols else (rows, cols // 2)
    return rows, cols


@replayed
def launch_gradient(of_x1: torch.Tensor, *tensors: torch.Tensor) -> None:
    """`tensors` are x1, x2, the distances and their gradient."""
    _pull(of_x1, tensors, shape_of(*tensors))


@replayed
def launch_gradients(of_x1: torch.Tensor, of_x2: torch.Tensor, *tensors: torch.Tensor) -> None:
    x1, x2, distances, grad = tensors
    _pull(of_x1, tensors, shape_of(*tensors))
    _pull(of_x2, (x2, x1, distances, grad), shape_of(x2, x1, distances.mT, grad.mT))


def _pull(out: torch.Tensor, tensors: tuple[torch.Tensor, ...], shape: Shape) -> None:
    (batches, n, m, depth, _), size = shape, out.element_size()
    work = batches * (n * m - ROW_COST[size] * (n + m)) * (depth + WEIGHT_COST)
    is_small = depth <= gradient.MAX_SHALLOW or work <= MIN_GRADIENT_WORK[size]
    way = gradient if is_small or card_of(out).capability < 80 else gradient_by_dot
    way.launch(out, tensors, shape)

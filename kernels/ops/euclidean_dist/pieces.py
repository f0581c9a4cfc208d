"""Long rows are cut into pieces. A distance is the norm of its pieces', and as accurate as they.

Few rows would leave most SMs without a tile, so their pieces are SHORT. Any rows need LONG ones,
since a product's rounding error grows with its length, until every pair has to be repaired.
"""

from collections.abc import Callable

import torch

from kernels.indexing import cdiv
from kernels.ops.euclidean_dist.shares import add_up

SHORT, LONG = 512, 4096
FEW_PAIRS = 512 * 512


def launch(
    launcher: Callable[..., None],
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    length: int,
) -> None:
    depth, dtype = x1.shape[-1], torch.promote_types(out.dtype, torch.float32)
    parts = out.new_empty(cdiv(depth, length), *out.shape, dtype=dtype)
    whole = depth // length if out.dim() == 2 else 0  # which go as one batch, if that axis is free
    if whole:
        launcher(*(x.unfold(1, length, length).transpose(0, 1) for x in (x1, x2)), parts[:whole])
    for k in range(whole, len(parts)):
        launcher(*(x[..., k * length : (k + 1) * length] for x in (x1, x2)), parts[k])
    add_up(parts, out, as_norm=True)

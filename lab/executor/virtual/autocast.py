"""CUDA's autocast, which torch applies only to real CUDA tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# The CPU's autocast does the rest. These are the ops that only CUDA's widens, or narrows.
_WIDENED = {
    *("acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "softplus", "rsqrt"),
    *("log", "log10", "log2", "log1p", "pow", "__pow__", "__rpow__", "reciprocal", "__rdiv__"),
    *("softmax", "log_softmax", "softmin", "logsumexp", "sum", "prod", "cumsum", "cumprod"),
    *("layer_norm", "group_norm", "rms_norm", "norm", "normalize", "renorm", "dist", "pdist"),
    *("cosine_similarity", "interpolate"),
}
_NARROWED = {"addmv", "addr", "mv", "einsum", "chain_matmul", "linalg_multi_dot"}


def call_on_card(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    enabled = torch.is_autocast_enabled("cuda")
    if not enabled and not torch.is_autocast_enabled("cpu"):
        return func(*args, **kwargs)
    name, narrow = getattr(func, "__name__", ""), torch.get_autocast_dtype("cuda")
    is_free = kwargs.get("dtype") is None and kwargs.get("out") is None
    if enabled and is_free and (name in _WIDENED or name in _NARROWED):
        dtype = torch.float32 if name in _WIDENED else narrow

        def cast(x: torch.Tensor) -> torch.Tensor:
            return x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x

        args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
    with torch.autocast("cpu", narrow, enabled):
        return func(*args, **kwargs)

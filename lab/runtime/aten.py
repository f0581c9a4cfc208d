"""What the lab knows about torch's ops, by their names and schemas."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from lab.executor import tensors_in

ALLOCATORS = {"empty", "empty_like", "empty_strided", "empty_permuted"}
ALLOCATORS |= {"new_empty", "new_empty_strided"}
RESIZERS = {"resize_", "resize_as_"}
CONSTANTS = {"zeros": 0, "new_zeros": 0, "zeros_like": 0, "ones": 1, "new_ones": 1, "ones_like": 1}
FILLS = {"full", "new_full", "full_like"}  # their value is their last argument
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
COMPARISONS = {"eq", "ne", "equal", "allclose"}
# These never read the values of their first argument.
OVERWRITERS = {"zero_", "fill_", "copy_", "uniform_", "normal_", "random_", "bernoulli_"}
OVERWRITERS |= {"exponential_", "geometric_", "cauchy_", "log_normal_"}
_SHAPE_READERS = {*CONSTANTS, *FILLS, *ALLOCATORS, "rand_like", "randn_like", "randint_like"}
_SHAPE_READERS |= {"is_same_size", "is_pinned"}

Args = Sequence[Any]
Kwargs = Mapping[str, Any]


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Inside, torch's ops are the lab's own, and no session hears of them."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def name_of(op: Any) -> str:
    return op.overloadpacket.__name__


def moves_no_values(op: Any) -> bool:
    is_reshaping = torch.Tag.inplace_view in op.tags or name_of(op) in ("_unsafe_view", "set_")
    return op.is_view or is_reshaping


def read_by(op: Any, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    outs = {each.name for each in op._schema.arguments if each.is_out}
    first = 1 if name_of(op) in OVERWRITERS or name_of(op) in _SHAPE_READERS else 0
    return tensors_in(args[first:], [x for key, x in kwargs.items() if key not in outs])


def named(op: Any, args: Args, kwargs: Kwargs) -> dict[str, Any]:
    return {**dict(zip((each.name for each in op._schema.arguments), args, strict=False)), **kwargs}


def written_by(op: Any, args: Args, kwargs: Kwargs) -> list[torch.Tensor]:
    given = named(op, args, kwargs)
    written = [each.name for each in op._schema.arguments if each.is_write]
    if "batch_norm" in op.name() and given.get("training"):  # its schema does not say so
        written += "running_mean", "running_var"
    return tensors_in([given.get(name) for name in written]) if written else []


def run(op: Any, args: Args, kwargs: Kwargs) -> Any:
    """The CPU multiplies matrices of halves far more slowly than their float32 copies."""
    is_product = name_of(op) in PRODUCTS and op._overloadname == "default"
    if is_product and {x.dtype for x in args} in ({torch.float16}, {torch.bfloat16}):
        return op(*(x.float() for x in args), **kwargs).to(args[0].dtype)
    return op(*args, **kwargs)


def bytes_made(op: Any, args: Args, kwargs: Kwargs) -> float:
    """By a factory, a product or a broadcast, whose result can be far larger than its inputs.

    Trying it on the meta device would import torch's compiler, taking seconds.
    """
    if "device" not in kwargs:
        return _bytes_of_growth(op, args)
    if kwargs["device"] == torch.device("meta"):
        return 0
    if name_of(op) == "arange":
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        return (stop - start) / (step or 1) * (kwargs.get("dtype") or torch.int64).itemsize
    shape = next((each for each in args if isinstance(each, list)), [])
    return math.prod(shape) * (kwargs.get("dtype") or torch.float32).itemsize


def _bytes_of_growth(op: Any, args: Args) -> float:
    inputs = [x for x in args if isinstance(x, torch.Tensor) and x.layout is torch.strided]
    if not inputs or any(x.is_nested for x in inputs):
        return 0
    if len(inputs) > 1 and name_of(op) in (*PRODUCTS, "_cdist_forward", "_euclidean_dist"):
        left, right = inputs[-2:]
        columns = right.shape[-1:] if name_of(op) in PRODUCTS else right.shape[-2:-1]
        shape = *left.shape[:-1], *columns
    elif torch.Tag.pointwise in op.tags:
        axes = itertools.zip_longest(*(x.shape[::-1] for x in inputs), fillvalue=1)
        shape = tuple(max(lengths) if all(lengths) else 0 for lengths in axes)
    else:
        return 0
    made = math.prod(shape) * max(x.itemsize for x in inputs)
    return made if made > max(x.untyped_storage().nbytes() for x in inputs) else 0

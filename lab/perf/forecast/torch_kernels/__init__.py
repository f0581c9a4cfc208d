"""Which of its CUDA kernels torch would run for an op, and how much each has to do."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from lab.executor import tensors_in
from lab.perf.forecast.torch_kernels import memory, products
from lab.perf.forecast.torch_kernels.ops import STREAMING, UNKNOWN, Kernel, Op
from lab.runtime import aten

# The families whose programs each keep to their own rows, so that they can share a kernel.
FUSABLE = {STREAMING, "strided", "strided casting", "casting", "transposing", "random", "norm"}
FUSABLE |= {"reducing rows", "reducing pairs", "softmax of short rows", "softmax of long rows"}
_LONG_FUNCTIONS = "gcd", "lcm", "special_", "igamma", "lgamma", "digamma", "polygamma", "i0"


def kernels_of(op: Any, args: aten.Args, kwargs: aten.Kwargs, result: Any) -> list[Kernel]:
    name = aten.name_of(op)
    outputs = tensors_in(result) or aten.written_by(op, args, kwargs)
    if name in aten.ALLOCATORS or aten.moves_no_values(op) or not any(x.numel() for x in outputs):
        return []
    call = Op(
        name.rstrip("_"), aten.named(op, args, kwargs), aten.read_by(op, args, kwargs), outputs
    )
    if any(x.layout is not torch.strided for x in (*call.inputs, *outputs)):
        return [Kernel(UNKNOWN, 0, 0, 0)]
    is_elementwise = torch.Tag.pointwise in op.tags or not call.inputs
    is_elementwise &= not call.name.startswith(_LONG_FUNCTIONS)
    return list(
        _MODELS.get(call.name, memory.elementwise if is_elementwise else memory.unknown)(call)
    )


_MODELS: dict[str, Callable[[Op], Iterator[Kernel]]] = {
    name: model
    for model, names in {
        memory.elementwise: """copy _to_copy clone where gelu gelu_backward silu_backward
            native_dropout_backward""",
        memory.masked_fill: "masked_fill",
        memory.streaming: """cat stack constant_pad_nd tril triu mv dot slice_backward
            select_backward""",
        memory.random: """rand randn randint rand_like randn_like uniform normal bernoulli
            native_dropout""",
        memory.reduction: """sum mean prod amax amin aminmax max min argmax argmin any all var std
            var_mean std_mean linalg_vector_norm norm count_nonzero""",
        memory.softmax: """_softmax _log_softmax _safe_softmax _softmax_backward_data
            _log_softmax_backward_data""",
        memory.norm: "native_layer_norm _fused_rms_norm",
        memory.norm_backward: "native_layer_norm_backward",
        memory.batch_norm: """native_batch_norm native_batch_norm_backward _native_batch_norm_legit
            _native_batch_norm_legit_no_training""",
        memory.pooling: "max_pool2d_with_indices max_pool2d_with_indices_backward",
        products.convolution: "convolution convolution_backward",
        memory.scan: "cumsum cumprod",
        memory.sort: "sort",
        memory.top_k: "topk",
        memory.gather: "embedding index_select index gather",
        memory.scatter: "index_add index_copy index_put scatter scatter_add scatter_reduce",
        memory.embedding_backward: "embedding_dense_backward",
        memory.picking: "nll_loss_forward nll_loss_backward",
        products.product: "mm bmm addmm baddbmm _int_mm",
        products.attention: """_scaled_dot_product_flash_attention_for_cpu
            _scaled_dot_product_flash_attention_for_cpu_backward""",
    }.items()
    for name in names.split()
}

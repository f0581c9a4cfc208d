"""Has Inductor write its kernels for the current card, and launches them as anyone's are.

All the private names of Inductor that the lab uses are here.
"""

import ast
import contextlib
import re
import types
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch._dynamo.exc import RestartAnalysis
from torch._dynamo.utils import detect_fake_mode
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from torch._inductor import codecache, compile_fx, scheduler
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import hints, triton_helpers, triton_heuristics
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils import _triton
from torch.utils._pytree import tree_map

from lab.executor import current_route, executing
from lab.ir.internals.functions import plain_kernel
from lab.runtime import aten
from lab.runtime.virtual import cuda
from lab.runtime.virtual.machine import current
from lab.runtime.virtual.moves import CARD, HOST
from lab.runtime.virtual.placement import holder_of, is_on_card, put_on_card, tensors_among

Call = Callable[..., Any]

# These would time or compute something on the card, or keep the virtual card's code on disk.
_OFF = """
    fx_graph_cache autotune_local_cache shape_padding joint_graph_constant_folding max_autotune
    max_autotune_gemm max_autotune_pointwise coordinate_descent_tuning triton.cudagraphs
    benchmark_harness
"""
_GUARDED = "__getitem__", "__setitem__", "__invert__", "contiguous", "copy_", "nonzero"
_OPTIONS = "enable_fp_fusion", "launch_cooperative_grid"
_LIFT = torch.ops.aten.lift_fresh_copy.default
_AUTOGRAD = {
    "enable_autograd_cache": False,
    "force_non_lazy_backward_lowering": True,
    "donated_buffer": False,  # a look keeps the graph
}


def compiled(
    original: Call, graph: Any, inputs: Any, config_patches: Any = None, **options: Any
) -> Call:
    """In place of compile_fx. `graph` is Dynamo's, from one graph break to the next."""
    config = (config_patches or {}) | dict.fromkeys(_OFF.split(), False)
    asked = torch._inductor.config.get_config_copy() | (config_patches or {})
    eager, run, said = graph.forward, None, ""
    if asked["max_autotune"] or asked["coordinate_descent_tuning"]:
        said = "Inductor's kernels are those of its default mode: max-autotune needs a real GPU."
    try:
        if any(map(_leaves_the_card, graph.graph.nodes)):
            raise NotImplementedError("it puts tensors on the CPU")
        with torch._inductor.config.patch(config), torch._functorch.config.patch(_AUTOGRAD):
            run = original(graph, inputs, inner_compile=_lowered, **options)
    except RestartAnalysis:
        raise
    except Exception as error:
        cause = str(getattr(error, "inner_exception", error)).partition("\n")[0]
        said = f"A compiled graph ran eagerly, since Inductor cannot compile it here: {cause}."

    def call(*args: Any) -> Any:
        machine, tensors = current(), list(tensors_among(args))
        is_on_host = machine and machine.strict and tensors and not any(map(is_on_card, tensors))
        with aten.unseen():
            is_on_gpu = any(x.is_cuda for x in tensors) and not (machine and machine.sandbox)
        if is_on_host or is_on_gpu:
            return eager(*args)
        session: Any = current_route().router
        if said:
            session.assume(said)
        if listener := getattr(session, "listener", None):
            listener.entered_compiled_code()
        return (run or eager)(*args)

    return call


def _leaves_the_card(node: torch.fx.Node) -> bool:
    named = (
        each for each in (*node.args, *node.kwargs.values()) if isinstance(each, str | torch.device)
    )
    return "cpu" in (getattr(node.target, "__name__", node.target), *map(str, named))


def _lowered(graph: Any, inputs: Any, **options: Any) -> Any:
    """One pass, forward or backward, as a graph of torch's own ops."""
    mode: Any = detect_fake_mode(inputs)

    def moved(value: Any) -> Any:
        if isinstance(value, torch.device):
            return CARD
        if isinstance(value, torch.Tensor):
            fake = value if isinstance(value, FakeTensor) else mode.from_tensor(value)
            with torch._subclasses.fake_tensor.in_kernel_invocation_manager(mode):
                return FakeTensor(mode, fake.detach(), CARD)
        return value

    with torch._C.DisableTorchFunction():
        graphs = [each for each in graph.modules() if isinstance(each, torch.fx.GraphModule)]
        for node in (node for each in graphs for node in each.graph.nodes):
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), moved)
            if "val" in node.meta:
                node.meta["val"] = tree_map(moved, node.meta["val"])
        for constant in graph.graph.find_nodes(op="call_function", target=_LIFT):
            with graph.graph.inserting_after(constant):
                copy = graph.graph.call_function(torch.ops.prims.device_put.default)
            constant.replace_all_uses_with(copy, propagate_meta=True)
            copy.args = constant, CARD
        for each in graphs:
            each.recompile()
        return compile_fx.compile_fx_inner(graph, [*map(moved, inputs)], **options)


def _without_guard(method: Call, *args: Any, **kwargs: Any) -> Any:
    """The method selects its tensor's device, which needs CUDA even for a fake."""
    fakes: Any = [x for x in tensors_among(args) if isinstance(x, FakeTensor) and x.is_cuda]
    for fake in fakes:
        fake.fake_device = HOST
    result = method(*args, **kwargs)
    for fake in (*fakes, result) if fakes and result is not None else fakes:
        fake.fake_device = CARD
    return result


def _module(original: Call, lowering: Any, code: Any) -> Any:
    """Inductor's code for a pass, with our own in place of the names that need CUDA."""
    key, path = codecache.PyCodeCache.write(code.value)
    lowering.cache_key, lowering.cache_path, lowering.cache_linemap = key, path, []
    for constant in lowering.constants.values():
        put_on_card(holder_of(constant))
    own = {
        "async_compile": types.SimpleNamespace(triton=_Kernel, wait=lambda scope: None),
        "empty_strided_cuda": _empty,
        "get_raw_stream": lambda index: 0,
        "guard": lambda index: torch.cuda.device(index) if current() else contextlib.nullcontext(),
        "reinterpret_tensor": _reinterpreted,
    }
    tree = ast.parse(re.sub(r"torch\.cuda\.(_DeviceGuard|set_device)", "guard", code.value))
    tree.body = [each for each in tree.body if _name_bound_by(each) not in own]
    module = types.ModuleType(f"inductor.{key}")
    vars(module).update(own, __file__=path)
    exec(compile(tree, path, "exec"), vars(module))
    vars(module).update(lowering.constants, device=_device)  # which its first lines have bound
    return module


def _name_bound_by(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.ImportFrom(names=[ast.alias(asname=name)]):
            return name
    return None


def _device(**named: Any) -> torch.device:
    """A backward pass may come after the machine has been left."""
    return CARD if current() else HOST


def _empty(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device=_device())


def _reinterpreted(x: torch.Tensor, size: Any, stride: Any, offset: int = 0) -> torch.Tensor:
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return x.as_strided(size, stride, x.storage_offset() + offset)


class _Kernel:
    """An autotuner over the block sizes that Inductor would time."""

    def __init__(self, name: str, source: str, device_str: str) -> None:
        made = getattr(codecache.PyCodeCache.load(source), name)
        self._meta, self._constants = made.inductor_meta, made.triton_meta["constants"]
        # Inductor copies a user's kernel, and a finding must name the line of the original.
        originals = map(plain_kernel, reversed(kernel_side_table.id_to_kernel.values()))
        kernel = next((each for each in originals if each.src == made.fn.src), made.fn)
        self._names = [each.name for each in kernel.params if not each.is_constexpr]
        self._names += self._meta.get("extra_launcher_args", ())
        self._tuner = triton.autotune(
            made.configs,
            key=[],
            restore_value=list(made.mutated_arg_names),
            reset_to_zero=made.reset_to_zero_arg_names,
        )(kernel)
        self._options = {
            name: made.triton_meta[name] for name in _OPTIONS if name in made.triton_meta
        }

    def run(self, *args: Any, stream: int) -> None:
        given = dict(zip(self._names, args, strict=True)) | self._constants

        def grid(meta: dict[str, Any]) -> tuple[int, int, int]:
            config = self._tuner.best_config
            return triton_heuristics.GridExpr.from_meta(self._meta, config).eval_slow(given)

        named = {name: given[name] for name in self._tuner.arg_names if name in given}
        with executing():
            self._tuner[grid](**named, **self._options, debug=True, sanitize_overflow=False)


_properties_of = hints.DeviceProperties.create.__wrapped__  # past its cache
WRAPPERS: list[tuple[Any, str, Call]] = [
    (GraphLowering, "_compile_to_module_lines", _module),
    (GraphLowering, "constant_name", lambda _, lowering, name, device: name),  # not a copy there
    (hints.DeviceProperties, "create", lambda _, at: _properties_of(hints.DeviceProperties, at)),
    (scheduler, "has_triton", lambda _: True),
    (_triton, "has_triton", lambda _: True),
    (_triton, "triton_hash_with_backend", lambda _: "virtual"),
    (triton_helpers, "set_driver_to_gpu", lambda _: None),
    (torch.cuda, "current_device", lambda _: 0),
    (torch.cuda, "get_device_properties", lambda *_, **__: cuda.properties()),
    (torch.cuda, "is_bf16_supported", lambda *_, **__: True),
    (FakeTensorMode.avoid_device_init, "fget", lambda *_: True),  # or constants go to a real GPU
    *((FakeTensor, name, _without_guard) for name in _GUARDED),
]

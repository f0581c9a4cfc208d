"""Sees each call of torch from Python, and makes tensors on the virtual card act as CUDA's do."""

import contextlib
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from lab.runtime.stand_ins import Expired
from lab.runtime.virtual import fused_ops, moves, placement
from lab.runtime.virtual.machine import Machine, caller, current, seen_by_caller, thread
from lab.runtime.virtual.moves import CARD, HOST, apparent_device, as_device, move
from lab.runtime.virtual.overrides import aten_overrides, is_custom_op
from lab.runtime.virtual.placement import holder_of, is_on_card, put_on_card, tensors_among
from lab.runtime.virtual.precision import call_on_card

Call = Callable[..., Any]

# These take tensors of both devices, and their results lie with the first.
_MIXERS = {
    *("copy_", "_foreach_copy_", "view_as", "expand_as", "reshape_as", "resize_as_", "new_tensor"),
    *("is_same_size", "is_set_to", "_has_compatible_shallow_copy_type", "__set__", "tensor_split"),
    *("ctc_loss", "_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "result_type"),
}
_CPU_LACKS = re.compile("not implemented for '|from the 'CPU' backend")
_INDEXERS = {"__getitem__", "__setitem__", "index_put", "index_put_"}  # take the host's indices


class _Calls(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling() or thread.is_compiling:
            # From inside a mode, Dynamo cannot follow this method, and would break the graph.
            return (torch.unflatten if func is Tensor.unflatten else func)(*args, **kwargs or {})
        machine, kwargs = current(), kwargs or {}
        if sandbox := thread.machine and thread.machine.sandbox:
            if any(issubclass(each, Expired) for each in types):
                sandbox.activate("it uses a tensor whose values were made up")
                with torch._C.DisableTorchFunctionSubclass():
                    return self.__torch_function__(func, (), args, kwargs)
            if sandbox.is_active and func in _SETTERS:
                sandbox.before_setting(args[0], _SETTERS[func])
        if machine is None or (func in _QUICK and not args[0].is_cuda):
            return func(*args, **kwargs)
        tensors = list(tensors_among((*args, *kwargs.values())))
        if sandbox and sandbox.is_active and any(x.is_meta and x.requires_grad for x in tensors):
            args, kwargs = sandbox.with_own_leaves((args, kwargs))
            tensors = list(tensors_among((*args, *kwargs.values())))
        if any(tensor.is_cuda for tensor in tensors):
            if func is not Tensor.cpu:
                machine.meet_real_gpu()
            return func(*args, **kwargs)
        outer, thread.unseen_on_card = thread.unseen_on_card, None
        try:
            if func in _SPECIAL and seen_by_caller():
                return _SPECIAL[func](machine, func, *args, **kwargs)
            return _compute(machine, func, args, kwargs, tensors)
        except RuntimeError as error:
            if _CPU_LACKS.search(str(error)) and any(map(is_on_card, tensors)):
                error.add_note(
                    "The virtual GPU runs torch's ops with their CPU code. If only CUDA's takes "
                    "this, convert the tensor first, or run it on a real GPU."
                )
            if "DefaultCPUAllocator" in str(error) and machine.strict:
                raise torch.OutOfMemoryError(
                    "CUDA out of memory. The virtual GPU keeps its tensors in this machine's "
                    "memory, which has no room for this one; use a smaller input."
                ) from error
            raise
        finally:
            thread.unseen_on_card = outer


_CALLS = _Calls()


def watching() -> AbstractContextManager[Any]:
    is_on = any(mode is _CALLS for mode in _get_current_function_mode_stack())
    return contextlib.nullcontext() if is_on else _CALLS


def run_backward(original: Call, roots: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
    """The engine runs within a call that is being handled, and makes tensors of its own."""
    places = [not isinstance(root, Tensor) or is_on_card(root) for root in roots]
    if (sandbox := thread.machine and thread.machine.sandbox) and sandbox.is_active:
        nodes = _nodes(roots)
        leaves = [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
        for leaf in leaves if kwargs.get("accumulate_grad") else ():
            sandbox.before_setting(leaf, "grad")
        if not sandbox.owns_graph(roots, nodes):
            args = True, *args[1:]  # keep the graph, which is the caller's
        grads = sandbox.adopt(grads)
    with watching():
        grads = tuple(
            moves.placed(grad, True) if on_card and grad is not None else grad
            for grad, on_card in zip(grads, places, strict=True)
        )
        # gradcheck copies its roots where no mode sees it, so the inputs have a say too.
        on_card = any(places) or any(map(is_on_card, tensors_among(args)))
        return _follow(original, (roots, grads, *args), kwargs, on_card)


def function_inputs(original: Call, args: Any) -> Any:
    """Of an autograd.Function, whose `apply` no mode sees."""
    sandbox = thread.machine and thread.machine.sandbox
    return original(sandbox.with_own_leaves(args) if sandbox and sandbox.is_active else args)


def with_function_inputs(original: Call) -> Any:
    """For an `apply` that calls no Python."""

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        own = args if thread.is_compiling else function_inputs(tuple, args)
        return original(function, *own, **kwargs)

    return classmethod(apply)


def _nodes(roots: Any) -> set[Any]:
    """Those of autograd's graph that a backward pass may reach."""
    edges = (
        torch.autograd.graph.get_gradient_edge(x) if isinstance(x, Tensor) else x
        for x in roots
        if getattr(x, "requires_grad", True)
    )
    waiting: list[Any] = [edge.node for edge in edges]
    seen = set(waiting)
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node} - seen
        waiting += earlier
        seen |= earlier
    return seen


def run_script(original: Call, *args: Any, **kwargs: Any) -> Any:
    """TorchScript calls no Python."""
    tensors, result = list(tensors_among((*args, *kwargs.values()))), original(*args, **kwargs)
    for holder in placement.new_holders(result, tensors) if any(map(is_on_card, tensors)) else ():
        put_on_card(holder)
    return result


def push_saving_hooks(original: Call, pack: Call, *rest: Any) -> Any:
    """A tensor is packed within a call that is being handled, and a checkpoint notes its device."""

    def watched_pack(tensor: Tensor) -> Any:
        with watching():
            return pack(tensor)

    return original(watched_pack, *rest)


def _compute(
    machine: Machine, func: Call, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]
) -> Any:
    places = [is_on_card(tensor) for tensor in tensors]
    on_card = any(places)
    if is_custom_op(func):
        result = _follow(func, args, kwargs, on_card)
    elif seen_by_caller() is None:  # the lab's own call: all that it needs is to keep the marks
        with fused_ops.as_on_cuda():  # as of a module that it was handed
            result = func(*args, **kwargs)
    else:
        name, device = getattr(func, "__name__", ""), _named_device(func, kwargs)
        if device is not None:
            real, on_card = moves.destination(machine, device)
            kwargs = {**kwargs, "device": real}
        elif func is torch.tensor:  # a list of the card's numbers is still a list
            on_card &= bool(args) and isinstance(args[0], Tensor)
        elif name in _MIXERS and places:
            on_card = places[0]
        elif machine.strict and on_card and not all(places):
            _check_same_device(name, tensors, places)
        if machine.strict and kwargs.get("generator") is not None:
            _check_generator(kwargs["generator"], on_card)
        with fused_ops.as_on_cuda():
            result = _run(machine, func, args, kwargs, on_card)
    if on_card:
        for holder in placement.new_holders(result, tensors):
            put_on_card(holder)
    elif machine.on_host and tensors and all(holder_of(x) in machine.on_host for x in tensors):
        machine.on_host.update(placement.new_holders(result, tensors))
    return result


def _run(machine: Machine, func: Call, args: Any, kwargs: dict[str, Any], on_card: bool) -> Any:
    if kwargs.get("pin_memory"):
        return placement.pin(func(*args, **{**kwargs, "pin_memory": False}))
    if on_card or (
        not machine.strict and (torch.is_autocast_enabled("cuda") or "out_dtype" in kwargs)
    ):
        func, args, kwargs = call_on_card, (func, args, kwargs), {}
    return _follow(func, args, kwargs, on_card) if aten_overrides() else func(*args, **kwargs)


def _follow(func: Call, args: Any, kwargs: dict[str, Any], on_card: bool) -> Any:
    """With the dispatch mode placing the tensors that torch makes on its own."""
    outer, thread.unseen_on_card = thread.unseen_on_card, on_card
    try:
        return func(*args, **kwargs)
    finally:
        thread.unseen_on_card = outer


def _named_device(func: Call, kwargs: dict[str, Any]) -> Any:
    """The mode behind `torch.set_default_device` lies below all others, and would come too late."""
    if (device := kwargs.get("device")) is not None or func not in _device_constructors():
        return device
    modes = _get_current_function_mode_stack()
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


def _check_same_device(name: str, tensors: list[Tensor], places: list[bool]) -> None:
    if name in _INDEXERS and places[0]:
        return
    on_host = [tensor for tensor, on_card in zip(tensors, places, strict=True) if not on_card]
    if any(tensor.dim() and tensor.is_cpu for tensor in on_host):  # a 0-d one counts as a number
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:0 and cpu! Move the CPU's tensors to the card with .cuda() before {name}."
        )


def _check_generator(generator: torch.Generator, on_card: bool) -> None:
    expected, found = "cuda" if on_card else "cpu", generator.device.type
    if found != expected:
        raise RuntimeError(f"Expected a '{expected}' device type for generator but found '{found}'")


def _asked(answer: Callable[[torch.device], Any]) -> Call:
    """A question about a tensor's device, which has this answer on the card."""

    def ask(machine: Machine, func: Call, tensor: Tensor) -> Any:
        # With nothing refused, torch's own Python has no use for the pretence.
        is_told = machine.strict or not caller(past_torch=False).startswith("torch.")
        device = apparent_device(machine, tensor) if is_told else HOST
        return answer(device) if device.type == "cuda" else func(tensor)

    return ask


def _to(machine: Machine, func: Call, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    other = kwargs.pop("other", None) if not args else args[0]
    if isinstance(other, Tensor):
        device = apparent_device(machine, other)
        return move(machine, tensor, device, other.dtype, *args[1:], **kwargs)
    if args and isinstance(args[0], str | int | torch.device):
        return move(machine, tensor, *args, **kwargs)
    if kwargs.get("device") is not None:
        return move(machine, tensor, kwargs.pop("device"), *args, **kwargs)
    return _compute(machine, func, (tensor, *args), kwargs, [tensor])


def _cuda(
    machine: Machine, _: Call, tensor: Tensor, device: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    return move(machine, tensor, "cuda" if device is None else device, None, *args, **kwargs)


def _as_tensor(machine: Machine, func: Call, data: Any, *args: Any, **kwargs: Any) -> Tensor:
    """It may share the memory of an array, or of a tensor on the other device."""
    device = args[1] if len(args) > 1 else _named_device(func, kwargs)
    if device is None:
        return _compute(machine, func, (data, *args), kwargs, list(tensors_among([data])))
    home = data.device if isinstance(data, Tensor) else HOST
    tensor = _compute(machine, func, (data, *args[:1]), {**kwargs, "device": home}, [])
    if isinstance(data, Tensor) and is_on_card(data):
        put_on_card(holder_of(tensor))
    return move(machine, tensor, device)


def _type(
    machine: Machine, func: Call, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any
) -> Any:
    if dtype is None:
        on_card = apparent_device(machine, tensor).type == "cuda"
        return func(tensor).replace("torch.", "torch.cuda.") if on_card else func(tensor)
    if isinstance(dtype, torch.dtype):
        return _compute(machine, func, (tensor, dtype, *args), kwargs, [tensor])
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    on_host = getattr(torch, name.rpartition(".")[2])
    return move(machine, tensor, "cuda" if ".cuda." in name else HOST, on_host.dtype)


def _parse_to(machine: Machine, func: Call, *args: Any, **kwargs: Any) -> Any:
    """How a module reads the arguments of its `to`."""
    first = args[0] if args else kwargs.get("device")
    if isinstance(first, Tensor):
        return apparent_device(machine, first), *func(*args, **kwargs)[1:]
    if isinstance(first, str | int | torch.device):
        kwargs.pop("device", None)
        return as_device(first), *func(HOST, *args[1:], **kwargs)[1:]
    return func(*args, **kwargs)


def _device(machine: Machine, func: Call, *args: Any, **kwargs: Any) -> torch.device:
    is_number = len(args) == 1 and isinstance(args[0], int)
    return as_device(args[0]) if is_number else func(*args, **kwargs)


def _to_numpy(machine: Machine, func: Call, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if machine.strict and is_on_card(tensor):
        if not kwargs.get("force"):
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        tensor = tensor.clone()
    return func(tensor, *args, **kwargs)


def _repr(machine: Machine, func: Call, tensor: Tensor, **kwargs: Any) -> str:
    if not is_on_card(tensor):
        return func(tensor, **kwargs)
    with watching():
        return torch._tensor_str._str(tensor, **kwargs)


def _format(machine: Machine, func: Call, tensor: Tensor, spec: str) -> str:
    return _repr(machine, repr, tensor) if tensor.dim() and not spec else func(tensor, spec)


def _pin_memory(machine: Machine, func: Call, tensor: Tensor, device: Any = None) -> Tensor:
    if machine.strict and is_on_card(tensor):
        raise RuntimeError("cannot pin a CUDA tensor; only dense CPU tensors can be pinned")
    return tensor if placement.is_pinned(tensor) else placement.pin(tensor.clone())


def _passed_on(machine: Machine, func: Call, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _getter(name: str) -> Call:
    return getattr(Tensor, name).__get__


_SETTERS = {getattr(Tensor, name).__set__: name for name in ("grad", "data")}
_QUICK = {
    *map(_getter, ("shape", "dtype", "ndim", "requires_grad", "is_meta", "layout")),
    *(Tensor.size, Tensor.stride, Tensor.numel, Tensor.dim, Tensor.data_ptr, Tensor.element_size),
    *(Tensor.storage_offset, Tensor.untyped_storage, Tensor.is_contiguous, Tensor.__len__),
}
_SPECIAL: dict[Call, Call] = {
    _getter("device"): _asked(lambda device: device),
    _getter("is_cuda"): _asked(lambda device: True),
    _getter("is_cpu"): _asked(lambda device: device is moves.CPU_AS_CARD),
    Tensor.get_device: _asked(lambda device: CARD.index),
    Tensor.to: _to,
    Tensor.type_as: _to,
    Tensor.type: _type,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda machine, _, tensor, **kwargs: move(machine, tensor, HOST, **kwargs),
    torch.as_tensor: _as_tensor,
    torch.asarray: _as_tensor,
    torch.device: _device,
    torch._C._nn._parse_to: _parse_to,
    Tensor.numpy: _to_numpy,
    Tensor.__array__: _to_numpy,
    Tensor.__repr__: _repr,
    Tensor.__format__: _format,
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: lambda machine, _, tensor, device=None: placement.is_pinned(tensor),
    Tensor.record_stream: lambda machine, _, tensor, stream: None,
    # A graph may span both devices, and its gradients are placed as they are made.
    **dict.fromkeys((Tensor.backward, torch.autograd.backward, torch.autograd.grad), _passed_on),
}

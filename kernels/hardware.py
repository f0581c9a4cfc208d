"""The card that a launcher is launching for. Without a GPU, the lab's executor stands in for it."""

import functools
import sys
from typing import Any, NamedTuple

import torch

from kernels import launches


class Card(NamedTuple):
    sms: int
    shared_bytes_per_program: int
    capability: int  # 90 for compute capability 9.0
    bus_bits: int


def executor() -> Any:
    from lab import executor  # only now, so that CUDA tensors need no lab

    return executor


def card_of(x: torch.Tensor) -> Card:
    """A real GPU is asked once. The card that the lab stands in for may change between calls."""
    if not x.is_cuda or (launches.are_intercepted() and "lab.executor" in sys.modules):
        return executor().current_card(x.device)
    return _installed(x.get_device())


@functools.cache
def _installed(device: int) -> Card:
    gpu: Any = torch.cuda.get_device_properties(device)  # torch's stubs lack a field
    capability, shared_bytes = 10 * gpu.major + gpu.minor, gpu.shared_memory_per_block_optin
    return Card(gpu.multi_processor_count, shared_bytes, capability, gpu.memory_bus_width)


def has_wide_bus(x: torch.Tensor) -> bool:
    """Whether its card's memory, as the H200's, needs more loads in flight than the H100's."""
    return card_of(x).bus_bits > 5120

"""What a launcher needs to know about the card. The CPU executor launches as an H100 would."""

import functools
from typing import Any

import torch


@functools.cache
def multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 132
    return torch.cuda.get_device_properties(device).multi_processor_count


@functools.cache
def shared_bytes(device: torch.device) -> int:
    """The most shared memory that one program may have."""
    if device.type != "cuda":
        return 227 * 1024
    card: Any = torch.cuda.get_device_properties(device)  # torch's stubs lack this field
    return card.shared_memory_per_block_optin


@functools.cache
def has_fp64_tensor_cores(device: torch.device) -> bool:
    """True of the A100, H100 and B200. Other cards do fp64 at a 64th of fp32's speed."""
    if device.type != "cuda":
        return True
    return torch.cuda.get_device_capability(device) in ((8, 0), (9, 0), (10, 0))

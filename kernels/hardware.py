"""What a launcher needs to know about the card."""

import functools

import torch

_H100_MULTIPROCESSORS = 132


@functools.cache
def multiprocessors(device: torch.device) -> int:
    """How many SMs there are to fill. The CPU executor launches the grids that an H100 would."""
    if device.type != "cuda":
        return _H100_MULTIPROCESSORS
    return torch.cuda.get_device_properties(device).multi_processor_count

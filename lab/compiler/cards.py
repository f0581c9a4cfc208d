"""The GPUs that a kernel can be compiled for, and the sizes that bound what runs on them."""

from dataclasses import dataclass

import torch

KIB = 1024
WARP_SIZE = 32
REGISTERS_PER_SM = 64 * KIB
MAX_WARPS_PER_PROGRAM = 32
RESERVED_SHARED_BYTES = KIB  # the driver takes this much shared memory from each program


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 90 for compute capability 9.0
    sms: int
    warps_per_sm: int
    programs_per_sm: int
    shared_bytes_per_sm: int

    @property
    def shared_bytes_per_program(self) -> int:
        return self.shared_bytes_per_sm - RESERVED_SHARED_BYTES


CARDS = {
    card.name: card
    for card in (
        Card("H100", 90, 132, 64, 32, 228 * KIB),  # the SXM model
        Card("A100", 80, 108, 64, 32, 164 * KIB),
        Card("L4", 89, 58, 48, 24, 100 * KIB),
        Card("RTX 4090", 89, 128, 48, 24, 100 * KIB),
    )
}
DEFAULT_CARD = "H100"


def find_card(card: str | Card) -> Card:
    if isinstance(card, Card):
        return card
    if isinstance(card, str) and card.upper() in CARDS:
        return CARDS[card.upper()]
    raise ValueError(f"there is no card {card!r}; try one of {', '.join(CARDS)}")


def installed_card(device: torch.device) -> Card:
    """The card behind a CUDA device, as its driver describes it."""
    properties = torch.cuda.get_device_properties(device)
    capability = 10 * properties.major + properties.minor
    return Card(
        name=properties.name,
        capability=capability,
        sms=properties.multi_processor_count,
        warps_per_sm=properties.max_threads_per_multi_processor // WARP_SIZE,
        # The one limit that torch does not pass on.
        programs_per_sm={75: 16, 86: 16, 87: 16, 89: 24}.get(capability, 32),
        shared_bytes_per_sm=properties.shared_memory_per_multiprocessor,
    )

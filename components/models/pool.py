"""CycleGAN's image pool: a history of generated images, so that a discriminator does not forget earlier fakes."""

import torch
from torch import Tensor, nn

_SWAP_PROBABILITY = 0.5


class Pool(nn.Module):
    """Stores and returns new images until it is full. Then it swaps each, with probability ½, for a stored one.

    Its state is on the device and it never branches on a tensor's value, so that a CUDA graph can capture it.
    A size of 0 turns it off.
    """

    images: Tensor
    """The stored images, (size, C, H, W)."""
    seen: Tensor
    """How many images it has been given."""

    def __init__(self, size: int, channels: int, crop: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, channels, *crop))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def forward(self, fakes: Tensor) -> Tensor:
        """Return the detached images (N, C, H, W) that the discriminator trains on in place of `fakes`."""
        fakes = fakes.detach()
        size = len(self.images)
        count = len(fakes)
        if size == 0:
            return fakes
        if count > size:
            return torch.cat([self.forward(part) for part in fakes.split(size)])

        device = fakes.device
        filling = self.seen < size
        next_slots = (self.seen + torch.arange(count, device=device)) % size
        random_slots = torch.rand(size, device=device).topk(count).indices  # No slot is chosen twice.
        slots = torch.where(filling, next_slots, random_slots)
        swap = (torch.rand(count, 1, 1, 1, device=device) < _SWAP_PROBABILITY) & ~filling

        stored = self.images.index_select(0, slots)
        self.images.index_copy_(0, slots, torch.where(swap | filling, fakes, stored))
        self.seen += count
        return torch.where(swap, stored, fakes)

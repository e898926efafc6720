"""A history of generated images, so that a critic does not forget the generator's earlier faults."""

import torch
from torch import Tensor, nn


class Pool(nn.Module):
    """Passes images through until it is full. Then each image, with probability ½, is swapped for a stored one.

    It lives on the device and takes no branch on a tensor. With a size of 0 it is off.
    """

    images: Tensor
    seen: Tensor

    def __init__(self, size: int, channels: int, crop: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, channels, *crop))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def forward(self, fresh: Tensor) -> Tensor:
        fresh, size = fresh.detach(), len(self.images)
        if size == 0:
            return fresh
        if len(fresh) > size:
            return torch.cat([self.forward(part) for part in fresh.split(size)])
        count, device = len(fresh), fresh.device
        filling = self.seen < size
        in_order = (self.seen + torch.arange(count, device=device)) % size
        slots = torch.where(filling, in_order, torch.rand(size, device=device).topk(count).indices)
        swap = (torch.rand(count, 1, 1, 1, device=device) < 0.5) & ~filling
        stored = self.images.index_select(0, slots)
        self.images.index_copy_(0, slots, torch.where(swap | filling, fresh, stored))
        self.seen += count
        return torch.where(swap, stored, fresh)

import torch
from torch import Tensor, nn


class Scse(nn.Module):
    """Concurrent spatial and channel squeeze-and-excitation, with the two gates summed."""

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(width, width // reduction, 1)
        self.excite = nn.Conv2d(width // reduction, width, 1)
        self.spatial = nn.Conv2d(width, 1, 1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        channel = self.excite(self.squeeze(maps.mean((2, 3), keepdim=True)).relu())
        return maps * (torch.sigmoid(channel) + torch.sigmoid(self.spatial(maps)))

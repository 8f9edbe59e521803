"""The volume paper's residual 3D U-Net."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (64, 128, 256, 512, 1024)


def _stage(input_width: int, width: int) -> nn.Sequential:
    stage = nn.Sequential()
    for channels in (input_width, width):
        stage.extend([nn.Conv3d(channels, width, 3, padding=1), nn.ReLU(), nn.BatchNorm3d(width)])
    return stage


class VolumePaperNet(nn.Module):
    """A stack (batch, 1, z, y, x) in, and one out. Sides must divide by 16."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_stage(*io) for io in pairwise((1, *_WIDTHS)))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(*io, 2, stride=2) for io in pairwise(_WIDTHS[::-1])
        )
        self.decoder = nn.ModuleList(_stage(2 * width, width) for width in _WIDTHS[-2::-1])
        self.head = nn.Conv3d(_WIDTHS[0], 1, 1)

    def forward(self, stack: Tensor) -> Tensor:
        maps, skips = self.encoder[0](stack), []
        for stage in list(self.encoder)[1:]:
            skips.append(maps)
            maps = stage(functional.max_pool3d(maps, 2))
        for enlarge, stage in zip(self.enlarge, self.decoder, strict=True):
            maps = stage(torch.cat([skips.pop(), enlarge(maps)], dim=1))
        restored: Tensor = stack + self.head(maps)
        return restored

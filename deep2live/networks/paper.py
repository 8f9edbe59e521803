"""The DEEP² paper's scSE-UNet, and its plain ablation."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from deep2live.networks.scse import Scse

_DOWN_WIDTHS = (64, 128, 256, 512, 512)
_UP_WIDTHS = (256, 128, 64, 64)


def _stage(input_width: int, width: int) -> nn.Sequential:
    stage = nn.Sequential()
    for channels in (input_width, width):
        stage.extend([nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()])
    return stage


class PaperNet(nn.Module):
    """Frames (batch, pattern, y, x) in, one image out. Sides must divide by 16.

    Layers are registered in the order that data meets them, as in the authors' checkpoints.
    """

    def __init__(self, pattern_count: int = 32, *, with_scse: bool = True) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_stage(*io) for io in pairwise((pattern_count, *_DOWN_WIDTHS)))
        self.decoder = nn.ModuleList(
            _stage(2 * skip, width).append(Scse(width, 16) if with_scse else nn.Identity())
            for skip, width in zip(_DOWN_WIDTHS[-2::-1], _UP_WIDTHS, strict=True)
        )
        self.head = nn.Conv2d(_UP_WIDTHS[-1], 1, 1)

    def forward(self, frames: Tensor) -> Tensor:
        maps, skips = self.encoder[0](frames), []
        for stage in list(self.encoder)[1:]:
            skips.append(maps)
            maps = stage(functional.max_pool2d(maps, 2))
        for stage in self.decoder:
            maps = functional.interpolate(
                maps, scale_factor=2.0, mode="bilinear", align_corners=True
            )
            maps = stage(torch.cat([skips.pop(), maps], dim=1))
        return functional.relu(self.head(maps))

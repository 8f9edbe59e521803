"""The small scSE-UNet that cleans the front end's maps."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from deep2live.networks.scse import Scse

BASE_FEATURE = 8  # the smoothed least-squares image, on which the network predicts a residual
# Multiples of 16 fill the CPU's vector registers and the GPU's tensor cores.
_WIDTHS = (32, 48, 64, 96)
_ENCODER_DEPTHS = (0, 2, 2, 2)
_DECODER_DEPTHS = (1, 2, 1, 0)
_DOUBT_WIDTH = 32


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(maps + self.conv(maps))


class _Entry(nn.Conv2d):
    """In two parts, because a CPU would pad 24 channels to 32."""

    def forward(self, input: Tensor) -> Tensor:
        first = functional.conv2d(input[:, :16], self.weight[:, :16], self.bias, padding=1)
        return first + functional.conv2d(input[:, 16:], self.weight[:, 16:], padding=1)


class _Head(nn.Conv2d):
    """Four positions at a time, because a CPU would pad 4 outputs to 16."""

    def forward(self, input: Tensor) -> Tensor:
        shifted = [
            functional.pad(self.weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)
        ]
        assert self.bias is not None
        weight, bias = torch.stack(shifted, 1).flatten(0, 1), torch.stack([self.bias] * 4, 1)
        return functional.pixel_shuffle(functional.conv2d(input, weight, bias.flatten(), 2, 1), 2)


class _Doubt(nn.Module):
    """Reads the logarithm of each pixel's expected error off the finished network's maps."""

    def __init__(self) -> None:
        super().__init__()
        self.from_inputs = nn.Conv2d(16, _DOUBT_WIDTH, 2, stride=2)
        self.from_fine = nn.Conv2d(_WIDTHS[0], _DOUBT_WIDTH, 2, stride=2)
        self.from_coarse = nn.Conv2d(_WIDTHS[1], _DOUBT_WIDTH, 1)
        self.mix = nn.Conv2d(_DOUBT_WIDTH, _DOUBT_WIDTH, 1)
        self.out = nn.Conv2d(_DOUBT_WIDTH, 16, 1)
        assert self.out.bias is not None
        nn.init.constant_(self.out.bias, -3.5)

    def forward(self, features: Tensor, fine: Tensor, coarse: Tensor) -> Tensor:
        # Detached, so that judging the image takes nothing from making it.
        maps = self.from_fine(fine.detach()) + self.from_coarse(coarse.detach())
        maps = functional.relu(maps + self.from_inputs(features[:, -16:]))
        return functional.pixel_shuffle(self.out(functional.relu(self.mix(maps))), 4)


class LiveNet(nn.Module):
    """Half-resolution maps (batch, feature, y / 2, x / 2) in, (batch, 2, y, x) out.

    The outputs are the image and the logarithm of its expected error. Models of format version 1
    have the image alone.
    """

    def __init__(self, input_channels: int, *, with_doubt: bool) -> None:
        super().__init__()
        entries: list[nn.Conv2d] = [_Entry(input_channels, _WIDTHS[0], 3, padding=1)]
        entries += [nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(_WIDTHS)]
        self.encoder = nn.ModuleList(
            nn.Sequential(entry, nn.ReLU(), *(_Residual(width) for _ in range(depth)))
            for entry, width, depth in zip(entries, _WIDTHS, _ENCODER_DEPTHS, strict=True)
        )
        # A gate on the finest level would cost a third more training time.
        self.decoder = nn.ModuleList(
            nn.Sequential(
                *(_Residual(width) for _ in range(depth)),
                nn.Identity() if width == _WIDTHS[0] else Scse(width, reduction=4),
            )
            for width, depth in zip(_WIDTHS, _DECODER_DEPTHS, strict=True)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(_WIDTHS)
        )
        self.head = _Head(_WIDTHS[0], 4, 3, padding=1)
        nn.init.zeros_(self.head.weight)
        self.doubt = _Doubt() if with_doubt else None

    def forward(self, features: Tensor) -> Tensor:
        maps, skips = features, []
        for stage in self.encoder:
            maps = stage(maps)
            skips.append(maps)
        maps = self.decoder[-1](maps)
        for level in reversed(range(len(self.narrow))):
            coarse = maps
            upsampled = functional.interpolate(self.narrow[level](maps), scale_factor=2.0)
            maps = self.decoder[level](upsampled + skips[level])
        base = features[:, BASE_FEATURE : BASE_FEATURE + 1]
        image = functional.pixel_shuffle(self.head(maps) + base, 2)
        if self.doubt is None:
            return image
        return torch.cat([image, self.doubt(features, maps, coarse)], 1)

"""The small 3D U-Net that cleans the volume front end's maps."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (32, 48, 64)
# Each letter is a residual convolution: p within the planes, z across them.
_ENCODER = ("zp", "pzp", "pzp")
_DECODER = ("p", "p")
_DOUBT_WIDTH = 32
_DOUBT_GAIN = 16


class _InPlane(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, maps: Tensor, batch: int) -> Tensor:
        return functional.relu(maps + self.conv(maps))


class _AcrossPlanes(nn.Module):
    """A 3 x 1 x 1 convolution, written as a 2D one, which CPUs run several times faster."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, (3, 1), padding=(1, 0), bias=False)

    def forward(self, maps: Tensor, batch: int) -> Tensor:
        _, width, rows, columns = maps.shape
        sheets = maps.reshape(batch, -1, width, rows * columns).transpose(1, 2)
        sheets = functional.relu(sheets + self.conv(sheets))
        return sheets.transpose(1, 2).reshape(-1, width, rows, columns)


class _Stage(nn.ModuleList):
    def __init__(self, layout: str, width: int) -> None:
        super().__init__({"p": _InPlane, "z": _AcrossPlanes}[letter](width) for letter in layout)

    def forward(self, maps: Tensor, batch: int) -> Tensor:
        for layer in self:
            maps = layer(maps, batch)
        return maps


class _Doubt(nn.Module):
    """Reads the expected error of each 2 x 2 x 2 voxels off the finished network's maps."""

    def __init__(self, input_channels: int) -> None:
        super().__init__()
        self.from_inputs = nn.Conv2d(input_channels, _DOUBT_WIDTH, 1, bias=False)
        self.from_fine = nn.Conv2d(_WIDTHS[0], _DOUBT_WIDTH, 1, bias=False)
        self.out = nn.Conv2d(_DOUBT_WIDTH, 8, 1, bias=False)
        nn.init.constant_(self.out.weight, 0.05 / _DOUBT_GAIN)
        for entry in (self.from_inputs, self.from_fine):
            nn.init.normal_(entry.weight, std=0.1 / _DOUBT_GAIN)

    def forward(self, features: Tensor, fine: Tensor) -> Tensor:
        # Detached, so that judging the stack takes nothing from making it.
        maps = self.from_fine(fine.detach()) + self.from_inputs(features)
        # The gain lets this small branch learn at the low rate that suits the rest.
        error: Tensor = self.out((_DOUBT_GAIN * maps).abs()).abs()
        return _DOUBT_GAIN * error


class VolumeNet(nn.Module):
    """(batch, z / 2, feature, y / 2, x / 2) in, (batch, 2, z, y, x) out.

    The outputs are the ballistic light and its expected error. Models of format version 1 have
    the light alone.

    It has no biases, so twice the input gives exactly twice the output. Nothing is pooled over
    the whole input, so a voxel does not depend on the tile that it falls in.
    """

    def __init__(self, input_channels: int, *, with_doubt: bool) -> None:
        super().__init__()
        self.entries = nn.ModuleList(
            [nn.Conv2d(input_channels, _WIDTHS[0], 3, padding=1, bias=False)]
            + [nn.Conv2d(*widths, 2, stride=2, bias=False) for widths in pairwise(_WIDTHS)]
        )
        self.encoder = nn.ModuleList(map(_Stage, _ENCODER, _WIDTHS, strict=True))
        self.decoder = nn.ModuleList(map(_Stage, _DECODER, _WIDTHS[:-1], strict=True))
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1, bias=False) for fine, coarse in pairwise(_WIDTHS)
        )
        self.head = nn.Conv2d(_WIDTHS[0], 8, 3, padding=1, bias=False)
        self.doubt = _Doubt(input_channels) if with_doubt else None

    def forward(self, features: Tensor) -> Tensor:
        batch, _, _, rows, columns = features.shape
        maps, skips = features.flatten(0, 1), []
        for entry, stage in zip(self.entries, self.encoder, strict=True):
            maps = stage(functional.relu(entry(maps)), batch)
            skips.append(maps)
        for level in reversed(range(len(self.narrow))):
            upsampled = functional.interpolate(self.narrow[level](maps), scale_factor=2.0)
            maps = self.decoder[level](upsampled + skips[level], batch)
        outputs = [self.head(maps)]
        if self.doubt is not None:
            outputs.append(self.doubt(features.flatten(0, 1), maps))
        shape = batch, 1, -1, 2 * rows, 2 * columns
        return torch.cat([functional.pixel_shuffle(out, 2).reshape(shape) for out in outputs], 1)

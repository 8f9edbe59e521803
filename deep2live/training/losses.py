"""The paper's four losses, and the two that the shipped models are trained with."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_FLOOR = 1e-3  # keeps logarithms finite on black pixels


def kl(image: Tensor, truth: Tensor) -> Tensor:
    """The generalised divergence. Without its linear terms it is unbounded below."""
    positive, truth = image.relu() + _FLOOR, truth + _FLOOR
    return (truth * torch.log(truth / positive) - truth + positive + (-image).relu()).mean()


def rmsle(image: Tensor, truth: Tensor) -> Tensor:
    logarithm = torch.log1p(image.abs()) * image.sign()
    return functional.mse_loss(logarithm, torch.log1p(truth)).sqrt()


def psnr_ssim(image: Tensor, truth: Tensor) -> Tensor:
    """Log error per image, so that easy and hard bursts both teach, plus a structural term."""
    peak = truth.amax((1, 2, 3), keepdim=True).clamp(min=0.5)
    image, truth = image / peak, truth / peak
    error = image - truth

    def local(images: Tensor) -> Tensor:
        return functional.avg_pool2d(images, 8)

    image_mean, truth_mean = local(image), local(truth)
    bias_squared, error_squared = (image_mean - truth_mean) ** 2, local(error**2)
    mean_energy = image_mean**2 + truth_mean**2
    variance = local(image**2 + truth**2) - mean_energy
    luminance = 1 - bias_squared / (mean_energy + 0.01**2)
    structure = 1 - (error_squared - bias_squared) / (variance + 0.03**2)
    # Counting the local bias twice keeps the brightness of a cell in proportion.
    mse = (error_squared + bias_squared).mean((1, 2, 3))
    return torch.log(mse + 1.5e-5).mean() + 4 * (1 - luminance * structure).mean()


def faint_and_bright(volume: Tensor, truth: Tensor) -> Tensor:
    """Log error per stack: as it is, with bright shafts weighted down, and that error's slope.

    The weights come from the result and not from the truth, which would bias it towards dark.
    """
    axes = tuple(range(1, truth.ndim))
    peak = truth.amax(axes, keepdim=True).clamp(min=3)
    error = (volume - truth) / peak
    faint_error = error / (1 + 10 * volume.detach().relu() / peak)
    slope = faint_error.diff(dim=-1)[..., 1:, :] ** 2 + faint_error.diff(dim=-2)[..., 1:] ** 2
    terms = [(error**2, 1e-5), (faint_error**2, 1e-5), (slope, 1e-6)]
    return torch.stack([torch.log(term.mean(axes) + floor) for term, floor in terms]).mean()


def doubt(deviation: Tensor, error: Tensor) -> Tensor:
    """Least when `deviation` squared is the mean of `error` squared, for whatever it can see.

    The first term weighs every pixel alike. The second weighs the few that hold most of an
    image's error, which decide the verdict on it.
    """
    axes = tuple(range(1, error.ndim))
    typical = error.square().mean(axes, keepdim=True) + 1e-6
    claimed, found = deviation.square() / typical + 0.003, error.square() / typical + 0.003
    return (0.3 * (found / claimed + claimed.log()) + claimed - found * claimed.log()).mean()


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "psnr-ssim": psnr_ssim,
    "faint-and-bright": faint_and_bright,
    "kl": kl,
    "mse": functional.mse_loss,
    "rmsle": rmsle,
    "smooth-l1": functional.smooth_l1_loss,
}

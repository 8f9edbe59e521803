"""Adam as in the paper, or Muon on the hidden convolutions, which learns faster."""

from typing import Any

import torch
from torch import Tensor, nn

_WEIGHT_DECAY = 0.1
_MOMENTUM = 0.95
_ADAM_STEP_RMS = 0.2  # Muon's steps are scaled to it, so that one learning rate suits both
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 5


class Optimiser:
    def __init__(self, network: nn.Module, learning_rate: float, *, muon: bool) -> None:
        self._network, self._learning_rate = network, learning_rate
        named = dict(network.named_parameters())
        self._filters = [
            weight
            for name, weight in named.items()
            if muon and weight.ndim == 4 and min(weight.shape[:2]) >= 20 and "excite" not in name
        ]
        rest = [weight for weight in named.values() if all(weight is not f for f in self._filters)]
        # A CUDA graph replays fixed numbers, so the rate is a tensor.
        self._rate = torch.zeros((), device=rest[0].device)
        self._adam = torch.optim.Adam(rest, betas=(0.9, 0.99), capturable=self._rate.is_cuda)
        self._momenta = [torch.zeros_like(weight) for weight in self._filters]

    def schedule(self, progress: float) -> None:
        """The rate warms up, holds, then falls to zero at `progress` 1."""
        share = min(0.05 + progress / 0.01, 1, (1 - progress) / 0.75)
        self._adam.param_groups[0]["lr"] = self._rate.fill_(self._learning_rate * share)

    @torch.no_grad()
    def step(self) -> None:
        """Apply the gradients."""
        nn.utils.clip_grad_norm_(self._network.parameters(), 5.0)
        for weight in self._network.parameters():
            assert weight.grad is not None
            weight.grad.nan_to_num_(0, 0, 0)  # one freak example must not ruin every weight
        self._adam.step()
        for weight, momentum in zip(self._filters, self._momenta, strict=True):
            assert weight.grad is not None
            ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            step = _orthogonalised(ahead.flatten(1))
            step *= _ADAM_STEP_RMS * max(step.shape) ** 0.5
            weight.sub_(self._rate * (step.view_as(weight) + _WEIGHT_DECAY * weight))
        self._network.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "momenta": self._momenta}

    def restore(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With every singular value brought near to 1.

    torch's own Muon does this in bfloat16, which is four times as slow on a CPU without it.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix

"""Adam as in the paper, or Muon on the hidden convolutions, which learns faster."""

import torch
from torch import nn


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
        self._parts: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, betas=(0.9, 0.99))]
        # Muon takes matrices only. These share their memory with the channels-last filters.
        self._matrices = [w.detach().permute(0, 2, 3, 1).view(len(w), -1) for w in self._filters]
        if muon:
            self._parts.append(
                torch.optim.Muon(self._matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, progress: float) -> None:
        """Apply the gradients. The rate warms up, holds, then falls to zero at `progress` 1."""
        rate = self._learning_rate * min(0.05 + progress / 0.01, 1, (1 - progress) / 0.75)
        if not nn.utils.clip_grad_norm_(self._network.parameters(), 5.0).isfinite():
            self._network.zero_grad()  # one freak example must not ruin every weight
            return
        for matrix, weight in zip(self._matrices, self._filters, strict=True):
            assert weight.grad is not None
            matrix.grad = weight.grad.permute(0, 2, 3, 1).reshape(matrix.shape)
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()
        self._network.zero_grad()

    def state(self) -> list[dict[str, object]]:
        return [part.state_dict() for part in self._parts]

    def restore(self, state: list[dict[str, object]]) -> None:
        for part, saved in zip(self._parts, state, strict=True):
            part.load_state_dict(saved)

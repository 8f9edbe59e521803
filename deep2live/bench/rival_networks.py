"""The papers' networks as their authors run them: torch, in float32."""

from collections.abc import Callable
from functools import partial

import torch

from deep2live import networks
from deep2live.arrays import Floats


def in_both_layouts(architecture: str, inputs: Floats, device: str) -> list[Callable[[], object]]:
    """Either memory layout can be the faster one."""
    if device == "cuda" and not torch.cuda.is_available():
        return []

    @torch.inference_mode()
    def run(network: torch.nn.Module) -> object:
        return network(torch.from_numpy(inputs)[None].to(device)).cpu()

    usual, other = (networks.build(architecture, len(inputs)).eval().to(device) for _ in range(2))
    return [partial(run, usual), partial(run, networks.channels_last(other))]

"""The networks as torch modules. Only training and the torch back end import this package."""

import torch
from torch import nn

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.networks.live import LiveNet
from deep2live.networks.paper import PaperNet
from deep2live.networks.volume import VolumeNet
from deep2live.networks.volume_paper import VolumePaperNet


def build(
    architecture: str, input_channels: int, weights: dict[str, Array] | None = None
) -> nn.Module:
    """A new network, or the one that these weights are from."""
    with_doubt = weights is None or any(name.startswith("doubt.") for name in weights)
    network: nn.Module
    match architecture:
        case "live":
            network = LiveNet(input_channels, with_doubt=with_doubt)
        case "volume":
            network = VolumeNet(input_channels, with_doubt=with_doubt)
        case "volume-paper":
            network = VolumePaperNet()
        case _:
            network = PaperNet(input_channels, with_scse=architecture == "paper")
    if weights is not None:
        for name, tensor in learnt_tensors(network).items():
            if name not in weights or weights[name].shape != tensor.shape:
                raise InputError(f"The model lacks a fitting {name}. Train or import it again.")
            tensor.copy_(torch.tensor(weights[name]))
    return network


def take_over(network: nn.Module, earlier: nn.Module) -> None:
    """Start from an earlier network. Inputs that it lacked start with no weight."""
    tensors = learnt_tensors(network)
    for name, learnt in learnt_tensors(earlier).items():
        tensors[name].zero_()[tuple(map(slice, learnt.shape))] = learnt


def channels_last(network: nn.Module) -> nn.Module:
    """The layout in which convolutions are quickest. Their inputs follow it by themselves."""
    is_3d = isinstance(network, VolumePaperNet)
    layout = torch.channels_last_3d if is_3d else torch.channels_last
    return network.to(memory_format=layout)


def learnt_tensors(network: nn.Module) -> dict[str, torch.Tensor]:
    """Weights and batch-norm statistics in layer order, sharing the network's memory."""
    return {name: t for name, t in network.state_dict().items() if t.is_floating_point()}

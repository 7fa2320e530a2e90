"""The networks, split where time enters: the encoder runs once for a whole clip."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from geodgs.model.config import ModelConfig
from geodgs.model.unet import SparseUNet, VoxelPyramid


class Encoding(nn.Module):
    """The values themselves, then their sines and cosines at frequencies 2^k."""

    frequencies: Tensor

    def __init__(self, inputs: int, octaves: int) -> None:
        super().__init__()
        self.width = inputs * (1 + 2 * octaves)
        self.register_buffer("frequencies", 2.0 ** torch.arange(octaves), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        angles = (values[..., None] * self.frequencies).flatten(-2)
        return torch.cat([values, angles.sin(), angles.cos()], dim=-1)


def _mlp(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Encoder(nn.Module):
    """The geometry branch, the identity branch and their fusion."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.feature_width
        self.encoding = Encoding(3, config.position_octaves)
        self.width = width + self.encoding.width
        self.unet_in_bfloat16 = False
        self.identity = _mlp(3, width, width)
        self.fusion = _mlp(width * (1 + config.geometry_branch), width, width, width)
        self.geometry = (
            SparseUNet(self.encoding.width, config.unet_widths, width, config.stem_size)
            if config.geometry_branch
            else None
        )

    def forward(
        self,
        sites: Tensor,
        site_voxels: Tensor | None,
        centres: Tensor,
        pyramid: VoxelPyramid | None,
    ) -> Tensor:
        """(S, width) features for (S, 3) sites. Without `site_voxels`, they are the centres."""
        features = self.identity(sites)
        if self.geometry is not None:
            with torch.autocast(sites.device.type, torch.bfloat16, self.unet_in_bfloat16):
                geometry = self.geometry(self.encoding(centres), pyramid).float()
            if site_voxels is not None:
                geometry = geometry.index_select(0, site_voxels)
            features = torch.cat([geometry, features], dim=1)
        return torch.cat([self.fusion(features), self.encoding(sites)], dim=1)


class Decoder(nn.Module):
    """An MLP on a site's features and the time, which both enter again half way."""

    def __init__(self, config: ModelConfig, inputs: int, at_rest: tuple[float, ...]) -> None:
        super().__init__()
        width = config.decoder_width
        self.encoding = Encoding(1, config.time_octaves)
        self.from_site = nn.Linear(inputs, 2 * width, bias=False)
        self.from_time = nn.Linear(self.encoding.width, 2 * width)
        self.hidden = nn.ModuleList(
            nn.Linear(width, width) for _ in range(config.decoder_layers - 1)
        )
        self.head = nn.Linear(width, len(at_rest))
        with torch.no_grad():
            self.head.weight.zero_()
            self.head.bias.copy_(torch.tensor(at_rest))

    def forward(self, features: Tensor, t: Tensor) -> Tensor:
        """(outputs, S), at a time from 0 to 1 given as a tensor of one element."""
        first, skip = (self.from_site(features) + self.from_time(self.encoding(t))).chunk(2, dim=1)
        hidden = first.relu()
        for i, layer in enumerate(self.hidden):
            hidden = layer(hidden)
            hidden = (hidden + skip if i == len(self.hidden) // 2 else hidden).relu_()
        return torch.addmm(self.head.bias[:, None], self.head.weight, hidden.T)

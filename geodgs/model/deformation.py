"""The deformation field: from canonical Gaussians and a time to moved Gaussians."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from geodgs.geometry.rotations import IDENTITY
from geodgs.kernels.fused import Lookup
from geodgs.model import motion, voxels
from geodgs.model.config import ModelConfig
from geodgs.model.networks import Decoder, Encoder
from geodgs.model.unet import VoxelPyramid

_RIGID_NEIGHBOURS = 6


class Deformed(NamedTuple):
    """The Gaussians' geometry at one time, with what the losses on motion need."""

    position: Tensor
    rotation: Tensor
    log_scale: Tensor
    shifts: Tensor | None = None  # (3, S): Δx of each site
    stretches: Tensor | None = None  # (3, S): Δs
    nodes: Tensor | None = None  # as `motion.node_table` returns them


class Deformation(nn.Module):
    """The decoder runs on sites: the Gaussians themselves, or the centres of their voxels."""

    voxel_size: Tensor  # (1,)
    coords: Tensor  # (V, 3) occupied voxels; none before the first `bind`
    binding: Tensor  # (K, N): the voxels that each Gaussian listens to

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.on_nodes = config, config.motion == "nodes"
        self.encoder = Encoder(config)
        self.decoder = Decoder(config, self.encoder.width, (0.0,) * 6 + IDENTITY[config.rotation])
        if self.on_nodes:
            self.influence = nn.Linear(self.encoder.width, 2, bias=False)
            nn.init.zeros_(self.influence.weight)
        self.register_buffer("voxel_size", torch.tensor([config.voxel_size]))
        self.register_buffer("coords", torch.zeros((0, 3), dtype=torch.int32))
        self.register_buffer("binding", torch.zeros((1, 0), dtype=torch.int32))

    @property
    def is_bound(self) -> bool:
        return len(self.coords) > 0

    @torch.no_grad()
    def bind(self, gaussians: Mapping[str, Tensor]) -> None:
        """Voxelises the Gaussians. Call whenever some were added or removed."""
        points = gaussians["position"].T
        if self.on_nodes:
            # Anchors wander off the surface, so things that touch can get nodes of their own.
            points = points + gaussians["anchor_offset"].T
            if not self.is_bound:
                self.voxel_size.fill_(voxels.size_for_count(points, self.config.nodes))
        self.coords, own = voxels.voxelise(points, self.voxel_size)
        binding = own[:, None]
        if self.on_nodes:
            count = self.config.nodes_per_gaussian
            binding = voxels.nearest_voxels(points / self.voxel_size, own, self.coords, count)
        self.binding = binding.T.int().contiguous()
        self.index_voxels()

    def index_voxels(self) -> None:
        """Derives from the stored voxels all that is not stored."""
        config = self.config
        self.centres = ((self.coords + 0.5) * self.voxel_size).T.contiguous()
        self.pyramid = None
        if config.geometry_branch:
            self.pyramid = VoxelPyramid(self.coords, len(config.unet_widths), config.stem_size)
        if self.on_nodes:
            nearest = voxels.voxel_neighbours(self.coords, 1 + _RIGID_NEIGHBOURS)
            self.neighbours = nearest[:, 1:].T.int().contiguous()

    def encode(self, gaussians: Mapping[str, Tensor]) -> Tensor:
        """The sites' features, which do not depend on time."""
        centres = self.centres.T
        if self.on_nodes:
            return self.encoder(centres, None, centres, self.pyramid)
        return self.encoder(
            gaussians["position"].detach().T, self.binding[0], centres, self.pyramid
        )

    def forward(
        self, gaussians: Mapping[str, Tensor], features: Tensor, decoded: Tensor
    ) -> Deformed:
        """`decoded` is the decoder's output, or a mix of its outputs at several times."""
        canonical = gaussians["position"], gaussians["rotation"], gaussians["log_scale"]
        if not self.on_nodes:
            position, rotation, log_scale = motion.move_each(*canonical, decoded)
            return Deformed(position, rotation, log_scale, decoded[:3], decoded[3:6])
        influence = self.influence.weight @ features.T
        (nodes,) = motion.node_table(self.centres, decoded, influence, self.voxel_size)
        lookup = Lookup(nodes.T, self.binding)
        position, rotation, log_scale = motion.follow_nodes(
            *canonical, gaussians["anchor_offset"], lookup
        )
        return Deformed(position, rotation, log_scale, decoded[:3], decoded[3:6], nodes)

    def strain(self, nodes: Tensor) -> Tensor:
        """Zero, near enough, where neighbouring nodes move as one rigid body."""
        return motion.node_strain(nodes, Lookup(nodes.T, self.neighbours))[0].mean()

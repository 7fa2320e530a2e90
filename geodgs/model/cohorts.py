"""Gaussians that come and go. A cohort is those born at one frame, and lives for a few frames.

A cohort's canonical space is the world at its birth, and its voxels are its nodes. A node moves by
a spline of its own, with a knot at each frame, plus what the geometry-aware field decodes.
Frames count the training frames here, so a held-out frame lies halfway between two.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from geodgs.geometry.rotations import IDENTITY
from geodgs.kernels.fused import Lookup, Rows, fused
from geodgs.limits import require_within
from geodgs.model import motion
from geodgs.model.config import ModelConfig
from geodgs.model.networks import Decoder, Encoder
from geodgs.model.unet import VoxelPyramid

# The rows that every layer's table begins with.
SPLAT_ROWS = {"position": 3, "rotation": 6, "log_scale": 3, "opacity_logit": 1, "sh_dc": 3}
# A lifespan is a bell over time: its middle, in frames from birth, and the log of its width.
ROWS = SPLAT_ROWS | {"anchor_offset": 3, "life_middle": 1, "life_log_width": 1}
GRID_REACH = 200  # voxels from a cohort's middle, at most
_APART = 512  # voxels between cohorts, as the U-Net sees them
_COHORTS_IN_A_ROW = 1000
_NETWORK_UNIT = 1 / 24  # a voxel, in the networks' input
_MOTION_ROWS = 12  # Δx, Δs and Δr


class Alive(NamedTuple):
    """The cohorts that are alive at one time are neighbours in every table."""

    gaussians: slice
    nodes: slice


@fused
def _faded(logit: Rows, middle: Rows, log_width: Rows, age: Rows, *, reach: int) -> list[Rows]:
    spread = (age[0] - middle[0]) * (-log_width[0]).exp()
    taper = (1 - ((age[0] / reach) ** 2) ** 2).clamp_min(0)
    opacity = logit[0].sigmoid() * (-0.5 * spread**2).exp() * taper
    return [[((opacity + 1e-9) / (1 - opacity + 1e-6)).log()]]


@fused
def _node_motion(knot: Rows, decoded: Rows, age: Rows, voxel_size: Rows) -> list[Rows]:
    """As `node_table` takes it, with even influences. The field's part is nothing at birth."""
    zero = 0 * age[0]
    change = [age[0] * x for x in decoded] or [zero] * _MOTION_ROWS
    shift = [k + voxel_size[0] * x for k, x in zip(knot, change[:3], strict=True)]
    turn = [rest + x for rest, x in zip(IDENTITY["6d"], change[6:], strict=True)]
    return [[*shift, *change[3:6], *turn], [zero, zero]]


class Cohorts(nn.Module):
    table: Tensor  # (ROWS, N), in order of birth
    pixel_size: Tensor  # (1, N): of a pixel at each Gaussian's first distance
    binding: Tensor  # (K, N): the nodes that each follows
    born: Tensor  # (N,)
    centres: Tensor  # (3, V), in order of birth
    voxel_size: Tensor  # (1, V)
    coords: Tensor  # (3, V), in the cohort's own grid
    node_born: Tensor  # (V,)
    knots: Tensor  # (3, V * (2 * reach + 1)): each node's shifts, from `reach` frames before birth

    def __init__(self, config: ModelConfig, tensors: Mapping[str, Tensor], has_field: bool) -> None:
        """Raises KeyError, RuntimeError or ValueError if the tensors do not fit together."""
        super().__init__()
        self.config, self.reach = config, config.lifespan_reach
        count, nodes = tensors["born"].numel(), tensors["node_born"].numel()
        floats = {"table": (sum(ROWS.values()), count), "pixel_size": (1, count)}
        floats |= {"centres": (3, nodes), "voxel_size": (1, nodes)}
        floats["knots"] = 3, nodes * (2 * self.reach + 1)
        integers = {"binding": (config.nodes_per_gaussian, count), "born": (count,)}
        integers |= {"coords": (3, nodes), "node_born": (nodes,)}
        for dtype, shapes in (torch.float32, floats), (torch.int32, integers):
            for name, shape in shapes.items():
                self.register_buffer(name, tensors[name].to(dtype).reshape(shape).contiguous())
        self._born, self._node_born, binding = (
            rows.cpu().long().numpy() for rows in (self.born, self.node_born, self.binding)
        )
        # Kernels follow the binding unchecked.
        is_bound = count and binding.min() >= 0 and binding.max() < nodes
        if not (is_bound and (self._node_born[binding] == self._born).all()):
            raise ValueError("Gaussians are bound to nodes of other cohorts")
        if any((np.diff(born, prepend=0) < 0).any() for born in (self._born, self._node_born)):
            raise ValueError("the cohorts are out of order")
        if not (self.voxel_size > 0).all() or (self.coords.long().abs() > GRID_REACH).any():
            raise ValueError("a voxel has no size, or lies outside its grid")
        require_within(int(self._born[-1]), "frames", "a layer of the model")
        self.encoder = Encoder(config) if has_field else None
        self.decoder = self.encoder and Decoder(config, self.encoder.width, (0.0,) * _MOTION_ROWS)

    @cached_property
    def _pyramid(self) -> VoxelPyramid | None:
        config, born = self.config, self.node_born
        if not config.geometry_branch:
            return None
        places = torch.stack([born % _COHORTS_IN_A_ROW, born // _COHORTS_IN_A_ROW, 0 * born])
        coords = (self.coords + _APART * places).T
        return VoxelPyramid(coords, len(config.unet_widths), config.stem_size)

    def encode(self) -> Tensor | None:
        """The nodes' features, which do not depend on time."""
        sites = self.coords.T * _NETWORK_UNIT
        return None if self.encoder is None else self.encoder(sites, None, sites, self._pyramid)

    def born_in(self, first: int, last: int) -> Alive:
        tables = self._born, self._node_born
        return Alive(*(slice(*born.searchsorted([first, last + 1]).tolist()) for born in tables))

    def alive(self, frame: float) -> Alive:
        return self.born_in(math.floor(frame) - self.reach + 1, math.ceil(frame) + self.reach - 1)

    def knot_columns(self, nodes: slice, frame: int) -> Tensor:
        age = (frame - self.node_born[nodes]).clamp(-self.reach, self.reach)
        own = torch.arange(nodes.start, nodes.stop, device=age.device)
        return own * (2 * self.reach + 1) + age + self.reach

    def deform(
        self,
        alive: Alive,
        frame: float,
        t: Tensor,
        table: Tensor,
        knots: Tensor,
        features: Tensor | None,
    ) -> Sequence[Tensor]:
        """SPLAT_ROWS at that time, from the table, shifts and features of the living alone."""
        nodes, own = alive.nodes, alive.gaussians
        *canonical, logit, colour, anchor, middle, width = table.split(list(ROWS.values()))
        size, node_age = self.voxel_size[:, nodes], frame - self.node_born[None, nodes].float()
        decoded = self.decoder(features, t) if self.decoder else knots[:0]
        moves, influence = _node_motion(knots, decoded, node_age / self.reach, size)
        (rigid,) = motion.node_table(self.centres[:, nodes], moves, influence, size)
        lookup = Lookup(rigid.T, self.binding[:, own] - nodes.start)
        age = frame - self.born[None, own].float()
        (logit,) = _faded(logit, middle, width, age, reach=self.reach)
        return *motion.follow_nodes(*canonical, anchor, lookup), logit, colour

    @cached_property
    def lane_starts(self) -> np.ndarray:
        """Cohorts take turns in lanes of slots, so that there are as many splats at every time.

        A cohort has its lane from half a frame before its first knot until as long after its last.
        """
        lanes = 2 * self.reach + 1
        sizes = np.bincount(self._born, minlength=math.ceil((self._born[-1] + 1) / lanes) * lanes)
        return np.cumsum([0, *sizes.reshape(-1, lanes).max(0)])

    def slots(self, gaussians: slice) -> np.ndarray:
        """For whole cohorts."""
        born = self._born[gaussians]
        places = np.arange(len(born)) - born.searchsorted(born)
        return self.lane_starts[born % (2 * self.reach + 1)] + places

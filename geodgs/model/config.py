"""The shape of a model. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from geodgs.io.files import Record
from geodgs.limits import require_within
from geodgs.render.looks import LOOKS, Look, Order, Target


class ModelConfig(Record):
    sh_degree: Annotated[int, Field(ge=0, le=3)] = 3
    rotation: Literal["6d", "quaternion"] = "6d"
    appearance: Target = "viewer"  # the one that the geometry is trained with
    blender_order: Order = LOOKS["blender"].order

    # Where the decoder runs: on every Gaussian, on voxel nodes that Gaussians follow, or nowhere.
    motion: Literal["gaussians", "nodes", "none"] = "gaussians"
    voxel_size: PositiveFloat = 0.005  # for "gaussians"
    nodes: PositiveInt = 1000  # for "nodes": the voxel size is chosen to give about this many
    nodes_per_gaussian: Annotated[int, Field(ge=1, le=8)] = 4

    # A video's frames are each fitted so closely that, between them, a cubic beats the decoder.
    interpolate_motion: bool = False

    geometry_branch: bool = True
    unet_widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)] = (32, 64, 128)
    stem_size: Literal[3, 5] = 5
    feature_width: PositiveInt = 64
    decoder_width: PositiveInt = 256
    decoder_layers: Annotated[int, Field(ge=2)] = 5
    position_octaves: PositiveInt = 10
    time_octaves: PositiveInt = 6

    def look(self, target: Target) -> Look:
        """The rules that this model's appearance for `target` is fitted to."""
        look = LOOKS[target]
        return look.replace(order=self.blender_order) if target == "blender" else look


def require_small_network(config: ModelConfig, owner: object) -> None:
    """From a generous estimate, since counting the weights would take building them."""
    inputs = config.feature_width + 6 * config.position_octaves + 2 * config.time_octaves
    width = max(config.decoder_width, inputs, 256)
    convolutions = sum(200 * max(channels, 32) ** 2 for channels in config.unet_widths)
    require_within((config.decoder_layers + 8) * width**2 + convolutions, "weights", owner)

"""The shape of a model. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from geodgs.io.files import Record
from geodgs.limits import require_within
from geodgs.render.looks import LOOKS, Look, Order, Target

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(Record, use_attribute_docstrings=True):
    """One part's settings. Their docstrings, and the class's as a heading, are docs/settings.md."""


class ModelConfig(Settings):
    """Model"""

    sh_degree: Annotated[int, Field(ge=0, le=3)] = 3
    """The degree of the spherical harmonics, from 0 to 3."""
    rotation: Literal["6d", "quaternion"] = "6d"
    """How rotations are stored and decoded."""
    appearance: Target = "viewer"
    """The target that the geometry is trained with."""
    blender_order: Order = LOOKS["blender"].order
    """What the `blender` appearance sorts splats by."""
    motion: Literal["gaussians", "nodes", "none"] = "gaussians"
    """Where the decoder runs: on each Gaussian, on voxel nodes that they follow, or nowhere."""
    voxel_size: PositiveFloat = 0.005
    """For `motion=gaussians`, in units where the cameras are 4 from the subject."""
    nodes: PositiveInt = 1000
    """For `motion=nodes`: the voxel size is chosen to give about this many."""
    nodes_per_gaussian: Annotated[int, Field(ge=1, le=8)] = 4
    """How many nodes each Gaussian blends, from 1 to 8."""
    lifespan_reach: Annotated[int, Field(ge=0, le=16)] = 0
    """For video: a moving Gaussian lives for up to this many frames to each side of its birth.
    With 0, one set of Gaussians lasts for the whole clip, and is trained as a dataset's is."""
    interpolate_motion: bool = False
    """Plays a cubic between training frames. Gaussians with lifespans always do."""
    geometry_branch: bool = True
    """Whether there is a U-Net."""
    unet_widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)] = (32, 64, 128)
    """The channels at each of the U-Net's levels."""
    stem_size: Literal[3, 5] = 5
    """The width of the U-Net's first kernel, in voxels."""
    feature_width: PositiveInt = 64
    """The channels of each branch and of their fusion."""
    decoder_width: PositiveInt = 256
    """The channels of the decoder's layers."""
    decoder_layers: Annotated[int, Field(ge=2)] = 5
    """The depth of the decoder."""
    position_octaves: PositiveInt = 10
    """Frequencies in the encoding of position."""
    time_octaves: PositiveInt = 6
    """Frequencies in the encoding of time. For video, the presets go by the number of frames."""

    def of_model(self) -> "ModelConfig":
        """These settings alone, out of a whole recipe."""
        return ModelConfig(**self.model_dump(include=set(ModelConfig.model_fields)))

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

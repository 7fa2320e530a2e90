"""What a recipe says about video alone."""

import math
from typing import Annotated

from pydantic import Field, PositiveFloat

from geodgs.model.config import Settings, Share

_Area = Annotated[float, Field(ge=1)]


class FootageSettings(Settings):
    """Video"""

    subject_until: Share = 0.3
    """Until this moment, a step draws the subject alone, in its own box."""
    others_from: Share = 0.55
    """At this moment, other moving Gaussians are born where the error is still large. 1: never."""
    others_above: PositiveFloat = 0.04
    """The error, as a share of white, above which they are born."""
    subject_pixels: _Area = 8
    """Pixels of the subject for each of its living Gaussians."""
    background_pixels: _Area = 10
    """Pixels of ordinary texture for each static Gaussian. A blank wall gets a quarter as many."""
    others_pixels: _Area = 12
    """Pixels for each of the others' living Gaussians, where the error is twice `others_above`."""
    coarse_pixels: Annotated[int, Field(ge=100)] | None = None
    """A step draws about this many pixels at most, evenly spread. Beyond this size, the background
    and the others get no more Gaussians. With null, there is no limit."""

    def coarseness(self, width: int, height: int) -> float:
        """How many of a picture's pixels stand for one of `coarse_pixels`."""
        return max(width * height / (self.coarse_pixels or math.inf), 1)

    def stride(self, width: int, height: int) -> int:
        return min(round(self.coarseness(width, height) ** 0.5), width, height)


# Of the other parts' settings, those that have an effect on a video.
SHARED_SETTINGS = {
    *("steps", "seed", "second_appearance", "shuffle_from", "views_per_encoding", "decay_power"),
    *("sh_degree", "appearance", "blender_order", "motion", "lifespan_reach", "nodes_per_gaussian"),
    *("geometry_branch", "unet_widths", "stem_size", "feature_width", "decoder_width"),
    *("decoder_layers", "position_octaves", "time_octaves", "random_background"),
    *("ssim_weight", "grey_ssim", "squared_weight", "rotation_rate", "scale_rate", "colour_rate"),
    *("network_rate", "pose_rate", "exposure_rate", "attribute_decay"),
}

"""Training recipes. The defaults are the paper's; the other presets list what they change."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from geodgs.capture import Capture
from geodgs.errors import GeodgsError
from geodgs.io.files import validate
from geodgs.limits import require_within
from geodgs.model.config import ModelConfig, require_small_network

Share = Annotated[float, Field(ge=0, le=1)]


class TrainConfig(ModelConfig):
    """Moments in training are shares of `steps`, so a shorter run keeps the recipe's shape."""

    steps: PositiveInt = 40_000
    seed: NonNegativeInt = 0
    warm_up: Share = 0.075  # static
    window_until: Share = 0  # frames join outwards from the middle of the clip until then
    coarse_until: Share = 0  # half resolution
    sh_degree_every: Share = 0.025
    second_appearance: Share = 0.02  # further steps, which fit the other target

    # Cycles orders splats along each ray, and averages many rays in a pixel. From these moments,
    # training shuffles the splats whose order that can change, and takes four samples a pixel.
    shuffle_from: Share = 1
    supersample_from: Share = 1

    ssim_weight: Share = 0.2
    grey_ssim: bool = False  # on the mean of the channels, for a third of the cost
    # From that moment, and for the second appearance, this times the squared error replaces L1.
    # By then what is left is a few large errors at edges. Any earlier, it slows the motion's fit.
    squared_weight: NonNegativeFloat = 0
    squared_from: Share = 1
    motion_weight: NonNegativeFloat = 0.01
    # On Δs². Unchecked, Δs and the canonical scales drift apart until a long run breaks down.
    stretch_weight: NonNegativeFloat = 0
    rigidity_weight: NonNegativeFloat = 0  # for nodes
    outline_weight: NonNegativeFloat = 0  # for pictures with alpha, until growth ends
    in_gamut: bool = False  # no splat is much brighter than white: it would glow in new views
    random_background: bool = False  # otherwise white
    crop_to_subject: bool = False

    # Adam's rates. Each falls to the given share of itself, as exp(-progress ^ decay_power).
    position_rate: PositiveFloat = 1.6e-4  # times the scene's extent
    position_decay: Share = 0.01
    network_rate: PositiveFloat = 8e-4
    network_decay: Share = 0.002
    rotation_rate: PositiveFloat = 1e-3
    scale_rate: PositiveFloat = 5e-3
    opacity_rate: PositiveFloat = 0.05
    colour_rate: PositiveFloat = 2.5e-3
    sh_rate: PositiveFloat = 1.25e-4
    anchor_rate: PositiveFloat = 1e-3
    shift_rate: PositiveFloat = 6e-5  # for the second appearance; times the scene's extent
    turn_rate: NonNegativeFloat = 0  # for the second appearance
    sh_rate_gain: PositiveFloat = 1  # for the second appearance
    stretch_rate: PositiveFloat = 0.03  # for the second appearance
    pose_rate: NonNegativeFloat = 0
    exposure_rate: NonNegativeFloat = 0
    attribute_decay: Share = 1
    decay_power: PositiveFloat = 1
    soap: bool = False  # for the decoder, in place of Adam
    views_per_encoding: PositiveInt = 1  # steps that share one pass through the U-Net

    # For video: steps on optical-flow tracks alone, before the first picture is rendered.
    track_steps: NonNegativeFloat = 0
    track_depth_weight: NonNegativeFloat = 0.02
    track_rigidity_weight: NonNegativeFloat = 0.2

    random_seeds: PositiveInt | None = 150_000  # None: seed from the alpha masks
    budget: PositiveInt | None = None  # Gaussians for a subject of 20,000 px; None: no limit
    density_space: Literal["deformed", "canonical"] = "deformed"
    density_every: PositiveInt = 100
    grow_from: Share = 0.015
    grow_pause: tuple[Share, Share] = (0.075, 0.125)
    grow_until: Share = 0.375
    prune_until: Share = 1  # voxels follow the Gaussians until then, too
    gradient_threshold: NonNegativeFloat = 2e-4
    error_power: Share = 0  # ranks parents by gradient (0), by the error they paint (1), or between
    split: Literal["sample", "longest_axis"] = "sample"
    split_above: PositiveFloat = 0.01  # times the scene's extent
    prune_above: PositiveFloat = 0.1  # likewise
    # Likewise. Huge splats gather behind a surface, and Cycles shows them through it.
    largest_sigma: PositiveFloat | None = None
    recycle: Share = 0  # of the Gaussians, the least useful, that each round of growth replaces
    # A child keeps its parent's second moment in Adam. From zero, which Adam no longer corrects
    # for, its steps are up to six times too long, and it is soon split again for the error.
    inherit_step_size: bool = False
    opacity_resets: tuple[Share, ...] = (0.0125, 0.2, 0.3)

    rasterizer: Literal["geodgs", "inria"] = "geodgs"
    mixed_precision: bool = True  # on a GPU
    compile: bool = False  # torch.compile for the decoder

    def settings(self) -> dict[str, Any]:
        """As JSON values, by the flat names that `--set` takes."""
        return self.model_dump(mode="json")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], origin: object) -> "TrainConfig":
        config = validate(cls, settings, origin)
        require_within(config.steps * (1 + config.track_steps), "steps", origin)
        require_within(config.random_seeds or 0, "Gaussians", origin)
        require_small_network(config, origin)
        return config


_FAST: dict[str, Any] = {
    "appearance": "blender",
    "motion": "nodes",
    "unet_widths": (16, 24, 32),
    "stem_size": 3,
    "feature_width": 32,
    "decoder_width": 128,
    "decoder_layers": 4,
    "position_octaves": 5,
    "warm_up": 0.02,
    "window_until": 0.3,
    "coarse_until": 0.3,
    "sh_degree_every": 0.2,
    "second_appearance": 0.15,
    "squared_weight": 60,
    "squared_from": 0.93,
    "turn_rate": 0.015,
    "sh_rate_gain": 4,
    "shuffle_from": 0.5,
    "supersample_from": 0.8,
    "motion_weight": 0.001,
    "stretch_weight": 0.003,
    "rigidity_weight": 0.01,
    "outline_weight": 1,
    "soap": True,
    "error_power": 0.5,
    "random_background": True,
    "crop_to_subject": True,
    "position_rate": 2e-4,
    "network_rate": 2e-3,
    "network_decay": 0.02,
    "rotation_rate": 4e-3,
    "scale_rate": 1e-2,
    "colour_rate": 1e-2,
    "sh_rate": 5e-4,
    "attribute_decay": 0.2,
    "decay_power": 2.5,
    "views_per_encoding": 8,
    "random_seeds": None,
    "density_every": 200,
    "grow_pause": (0, 0),
    "grow_until": 0.65,
    "prune_until": 0.65,
    "gradient_threshold": 0,
    "split_above": 0.002,
    "prune_above": 0.5,
    "recycle": 0.1,
    "opacity_resets": (),
}

# A draft has too few rounds of growth for long steps to do harm, and scores less with these.
_LONG = _FAST | {"sh_degree": 2, "sh_degree_every": 0.02, "inherit_step_size": True}

_VIDEO: dict[str, Any] = {
    "sh_degree": 1,
    "sh_degree_every": 0.2,
    "warm_up": 0,
    "window_until": 0,
    "second_appearance": 0.05,
    "squared_weight": 0,
    "turn_rate": 0,
    "sh_rate_gain": 1,
    "shuffle_from": 0.3,
    "supersample_from": 1,  # few splats are smaller than a pixel of real footage
    "motion_weight": 0.01,
    "rigidity_weight": 0.003,
    "error_power": 0.7,
    "split": "longest_axis",
    "interpolate_motion": True,
    "in_gamut": True,
    "largest_sigma": 0.05,
    "grey_ssim": True,
    "recycle": 0.05,
    "inherit_step_size": False,
    "outline_weight": 0.1,
    "network_rate": 1.5e-3,
    "pose_rate": 3e-5,
    "exposure_rate": 3e-4,
    "density_every": 150,
}

# What changes for one camera's video. Every pixel counts there, so a step costs several times more.
VIDEO_PRESETS: dict[str, dict[str, Any]] = {
    "draft": _VIDEO | {"steps": 1500, "track_steps": 0.6, "budget": 12_000},
    "standard": _VIDEO | {"steps": 5000, "track_steps": 0.4, "budget": 28_000},
    "high": _VIDEO | {"steps": 20_000, "track_steps": 0.2, "budget": 60_000},
    "paper": {},
}

PRESETS: dict[str, dict[str, Any]] = {
    "draft": _FAST | {"steps": 4200, "budget": 16_000, "sh_degree": 1, "nodes": 450},
    "standard": _LONG | {"steps": 21_000, "budget": 25_000, "nodes": 700, "second_appearance": 0.3},
    "high": _LONG | {"steps": 36_000, "budget": 30_000, "nodes": 900, "second_appearance": 0.2},
    "paper": {},
}
DEFAULT_PRESET = "standard"
_SHORT_RUN = 5000  # steps; the fast presets state the network's rate for up to this many


def make_config(
    preset: str, overrides: Mapping[str, Any], capture: Capture | None = None
) -> TrainConfig:
    """The preset as it suits the capture, with the user's settings on top."""
    if preset not in PRESETS:
        raise GeodgsError(f"there is no preset {preset!r}: choose from {', '.join(PRESETS)}")
    if unknown := overrides.keys() - TrainConfig.model_fields.keys():
        raise GeodgsError(f"there is no setting {min(unknown)!r}")
    values = dict(PRESETS[preset])
    if capture is not None and capture.is_sequence:
        frequencies = {"time_octaves": min(len(capture.frames).bit_length(), 9)}
        values |= VIDEO_PRESETS[preset] and VIDEO_PRESETS[preset] | frequencies
    if capture is not None and capture.frames[0].time == capture.frames[-1].time:
        values |= {"motion": "none", "window_until": 0}
    if overrides.get("rasterizer") == "inria":
        values["appearance"] = "viewer"  # it has only the classic screen filter
    if overrides.get("appearance", values.get("appearance")) == "viewer":
        values |= {"shuffle_from": 1, "supersample_from": 1}
    config = TrainConfig.from_settings(values | dict(overrides), "bad setting")
    if config.largest_sigma and "largest_sigma" not in overrides:
        # With fewer steps than a draft, small splats cannot spread over what has no seeds.
        haste = max(VIDEO_PRESETS["draft"]["steps"] / config.steps, 1)
        config = config.replace(largest_sigma=config.largest_sigma * haste)
    if preset == "paper" or "network_rate" in overrides:
        return config
    # At a short run's rate, a long one would grow its Gaussians under motion that never settles.
    calm = min(_SHORT_RUN / config.steps, 1) ** 0.6
    to_same_final_rate = min(config.network_decay / calm, 1)
    decay = overrides.get("network_decay", to_same_final_rate)
    return config.replace(network_rate=config.network_rate * calm, network_decay=decay)


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """From `name=value` words. A value is JSON, or else plain text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise GeodgsError(f"--set takes NAME=VALUE, not {assignment!r}")
        try:
            settings[name] = json.loads(text)
        except ValueError:
            settings[name] = text
    return settings

"""The presets. `paper` is every setting's default, and the others list what they change."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from geodgs.capture import Capture

type Values = dict[str, Any]

_FAST: Values = {
    # Model
    "motion": "nodes",
    "unet_widths": (16, 24, 32),
    "stem_size": 3,
    "feature_width": 32,
    "decoder_width": 128,
    "decoder_layers": 4,
    "position_octaves": 5,
    # Schedule
    "warm_up": 0.02,
    "window_until": 0.3,
    "coarse_until": 0.3,
    "sh_degree_every": 0.2,
    "second_appearance": 0.15,
    "shuffle_from": 0.5,
    "supersample_from": 0.8,
    "random_background": True,
    "crop_to_subject": True,
    "views_per_encoding": 8,
    "decay_power": 2.5,
    "density_every": 200,
    "grow_pause": (0, 0),
    "grow_until": 0.65,
    "prune_until": 0.65,
    "opacity_resets": (),
    # Losses
    "squared_weight": 60,
    "motion_weight": 0.001,
    "stretch_weight": 0.003,
    "rigidity_weight": 0.01,
    "outline_weight": 1,
    # Optimiser
    "soap": True,
    "position_rate": 2e-4,
    "rotation_rate": 4e-3,
    "scale_rate": 1e-2,
    "colour_rate": 1e-2,
    "attribute_decay": 0.2,
    "turn_rate": 0.015,
    "sh_rate_gain": 4,
    # Seeds and density
    "random_seeds": None,
    "gradient_threshold": 0,
    "error_power": 0.5,
    "split_above": 0.002,
    "prune_above": 0.5,
    "recycle": 0.1,
}

# With one view a moment and no harmonics yet, the deformation would imitate what gloss does.
# A draft has too few rounds of growth for long steps to do harm, and scores less with these.
_LONG: Values = {"sh_degree": 2, "sh_degree_every": 0.02, "inherit_step_size": True}

_SIZES: dict[str, Values] = {
    "draft": {"steps": 4200, "budget": 16_000, "nodes": 450, "sh_degree": 1},
    "standard": _LONG
    | {"steps": 11_200, "budget": 22_000, "nodes": 600}
    | {"views_per_encoding": 16, "penalties_take_turns": True},
    "high": _LONG | {"steps": 36_000, "budget": 30_000, "nodes": 900, "second_appearance": 0.2},
}

_VIDEO: Values = {
    # Model
    "lifespan_reach": 3,
    "motion": "nodes",
    "appearance": "blender",
    "sh_degree": 0,
    "unet_widths": (8, 16),
    "stem_size": 3,
    "feature_width": 16,
    "decoder_width": 48,
    "decoder_layers": 2,
    "position_octaves": 3,
    # Schedule
    "random_background": True,
    "shuffle_from": 0,
    "second_appearance": 0.06,
    "decay_power": 4,
    "coarse_pixels": 960 * 540,
    # Losses
    "ssim_weight": 0,
    "grey_ssim": True,
    # Optimiser. Seeds start near their places, and each gets few steps.
    "rotation_rate": 0.03,
    "scale_rate": 0.06,
    "colour_rate": 0.04,
    "network_rate": 3e-3,
    "attribute_decay": 0.1,
}

_FINE_VIDEO: Values = {"squared_weight": 15, "others_from": 0.5, "others_above": 0.02}

# Here the steps are for each frame.
_VIDEO_SIZES: dict[str, Values] = {
    "draft": {"steps": 18},
    "standard": _FINE_VIDEO
    | {"steps": 32, "subject_pixels": 5, "background_pixels": 5, "others_pixels": 7},
    "high": _FINE_VIDEO
    | {"steps": 120, "subject_pixels": 4, "background_pixels": 4, "others_pixels": 6}
    | {"ssim_weight": 0.2, "coarse_pixels": 1920 * 1080},
}
_FEWEST_FRAMES = 30  # a shorter clip gets as many steps, which its static layer needs

_RIG: Values = {"subject_until": 0, "exposure_rate": 1e-3, "coarse_pixels": None}
# For each moment, times the root of the number of cameras.
_RIG_STEPS = {"draft": 5, "standard": 11, "high": 40}
_FEWEST_MOMENTS = 15

_STILL: Values = {"motion": "none", "window_until": 0}
_PAPER_WITH_MASKS: Values = {"outline_weight": 0.1}

PRESETS = (*_SIZES, "paper")
DEFAULT_PRESET = "standard"


def _network_rates(short_run_rate: float, steps: int, asked: Mapping[str, Any]) -> Values:
    """A longer run starts slower, and ends at the same rate.

    At a short run's rate, it would grow its Gaussians under motion that never settles.
    """
    factor = 1 if "network_rate" in asked else min(5000 / steps, 1) ** 0.6
    return {"network_rate": short_run_rate * factor, "network_decay": min(0.02 / factor, 1)}


def for_pictures(preset: str, asked: Mapping[str, Any]) -> Values:
    """For a dataset. Some values follow from what the user `asked` for."""
    if preset == "paper":
        return {}
    steps = asked.get("steps", _SIZES[preset]["steps"])
    # Inria's rasterizer has only the classic screen filter.
    appearance = "viewer" if asked.get("rasterizer") == "inria" else "blender"
    return _FAST | _SIZES[preset] | _network_rates(2e-3, steps, asked) | {"appearance": appearance}


def for_video(preset: str, asked: Mapping[str, Any], frames: int) -> Values:
    """For one camera's video."""
    has_lifespans = asked.get("lifespan_reach", asked.get("rasterizer") != "inria")
    if preset == "paper" or not has_lifespans:
        return for_pictures(preset, asked)
    own = {
        "steps": _VIDEO_SIZES[preset]["steps"] * max(frames, _FEWEST_FRAMES),
        "time_octaves": min(frames.bit_length(), 9),
        "views_per_encoding": 4 * frames,  # a pass through the U-Net takes every frame's nodes
    }
    return _VIDEO | _VIDEO_SIZES[preset] | own


def for_rig(preset: str, asked: Mapping[str, Any], moments: int, cameras: int) -> Values:
    values = for_video(preset, asked, moments)
    if "lifespan_reach" not in values:
        return values
    steps = round(_RIG_STEPS[preset] * cameras**0.5) * max(moments, _FEWEST_MOMENTS)
    return values | _RIG | {"steps": steps, "views_per_encoding": 4 * moments * cameras}


def is_video(capture: Capture) -> bool:
    """Whether one camera took the training pictures one after another, moving little between."""
    pairs = pairwise(image.frame for image in capture.train)
    in_turn = all(a.camera_id == b.camera_id and a.time < b.time for a, b in pairs)
    return in_turn and capture.is_sequence


def for_capture(preset: str, asked: Mapping[str, Any], capture: Capture) -> Values:
    if capture.rig:
        cameras = {image.frame.camera_id for image in capture.train}
        values = for_rig(preset, asked, len(capture.rig.moments), len(cameras))
    elif is_video(capture):
        values = for_video(preset, asked, len(capture.train))
    else:
        values = for_pictures(preset, asked)
    if preset == "paper" and capture.train[0].subject:
        values |= _PAPER_WITH_MASKS
    return values | (_STILL if capture.frames[0].time == capture.frames[-1].time else {})

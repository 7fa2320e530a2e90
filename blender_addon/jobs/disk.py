"""How much disk a training will take, roughly."""

from typing import Any

import bpy

from .request import BAKE_FORMAT, chosen_frames

# What the trainer makes of footage: for each pixel of a frame, and for each of a coarse one.
_SUBJECT_BORN, _OTHERS_BORN, _STATIC_SPLATS = 0.006, 0.02, 0.5
_LANES = 9  # a bake has a frame's births this many times over
_MOST_TRAINED = 300
_IN_RUN, _IN_BAKE = 150, {"ply": 68, "usd": 56}  # bytes for each splat
_PLATE, _DECODED = 1.8, 5  # bytes for each pixel
_PROXY, _DECODED_IN_MEMORY = 300_000, 2e9  # bytes


def disk_bytes(settings: bpy.types.PropertyGroup, facts: dict[str, Any]) -> int:
    """For the run and its bake, which each hold the plate."""
    is_rig, width, height = facts["kind"] == "rig", facts["width"], facts["height"]
    shrink = min(1, (settings.max_size or (1280 if is_rig else 1920)) / max(width, height))
    pixels, cameras = width * height * shrink**2, facts["cameras"] if is_rig else 1
    coarse = pixels if is_rig or settings.quality == "high" else min(pixels, 960 * 540)
    static, born = coarse * _STATIC_SPLATS, pixels * _SUBJECT_BORN + coarse * _OTHERS_BORN
    stored = len(chosen_frames(settings, facts["frames"]))
    baked = stored * facts["seconds"] * facts["fps"] / facts["frames"]  # a bake fills any gaps
    trained, plates = min(stored, _MOST_TRAINED), cameras * pixels * _PLATE
    run = _IN_RUN * (static + trained * born) + stored * plates
    moving = born * _LANES * _IN_BAKE[BAKE_FORMAT]
    bake = static * _IN_BAKE["ply"] + baked * (plates + _PROXY + moving)
    decoded = cameras * trained * pixels * _DECODED  # gone before the bake is made
    return round(run + max(bake, decoded if decoded > _DECODED_IN_MEMORY else 0))

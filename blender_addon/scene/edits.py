"""A sequence's clean-up and grade, as the file that `geodgs-export --edits` takes."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import bpy
import numpy as np

from ..io.bake import Bake
from ..nodes.look import STOPS
from . import rig, timing
from .playback import layer_of
from .probe import probing


def edits_file(scene: bpy.types.Scene, root: bpy.types.Object, bake: Bake) -> dict[str, Any]:
    layers: dict[str, dict[str, Any]] = {}
    for item in rig.layers(root):
        layer = layer_of(item, bake)
        layers[layer.name] = {"erased": [*_spans(scene, item, bake)]}
        if layer.subject_count is None:
            layers[layer.name]["grade"] = _grade(item)
        else:
            background = next(iter(rig.parts(root, "static")), item)
            layers |= {"subject": {"grade": _grade(item)}, "others": {"grade": _grade(background)}}
            if layer.name == "splats":
                layers["static"] = layers["others"]
    return {"format": "geodgs-edits", "version": 1, "run": bake.run, "layers": layers}


def _grade(item: bpy.types.Object) -> dict[str, Any]:
    stops = sum(item[name] * np.array(weights) for name, weights in STOPS.items())
    gain = np.exp2(stops).tolist()
    return {"gain": gain, "hue": item["hue"] / math.tau, "saturation": item["saturation"]}


def _spans(scene: bpy.types.Scene, item: bpy.types.Object, bake: Bake) -> Iterator[dict[str, Any]]:
    """Blender has to judge every splat anyway, so the exporter gets only the verdicts."""
    root = item.parent
    frames, times = [scene.frame_current], [0]
    if item[rig.ROLE] == "moving":
        # A volume may be keyed, so each time is read on the scene frame that shows it best.
        start, end = timing.frame_range(root, bake)
        shown = np.array([timing.source_frame(root, frame) - 1 for frame in range(start, end + 1)])
        frames, times = [start + int(abs(shown - t).argmin()) for t in bake.times], bake.times
    seconds = (frame.time or 0 for frame in bake.frames[: len(times)])
    limits = [None, *((a + b) / 2 for a, b in pairwise(seconds)), None]
    with probing(item) as probe:
        since = np.where(probe.read(frames[0], times[0]).is_erased, 0, -1)
        for place in range(1, len(times) + 1):
            is_erased = np.zeros(len(since), bool)
            if place < len(times):
                is_erased = probe.read(frames[place], times[place]).is_erased
            ending = np.flatnonzero((since >= 0) & ~is_erased)
            for first in np.unique(since[ending]):
                rows = ending[since[ending] == first].tolist()
                yield {"start": limits[first], "end": limits[place], "rows": rows}
            since = np.where(is_erased, np.where(since < 0, place, since), -1)

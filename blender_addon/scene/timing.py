"""Keys on a sequence's Source Frame: freezes, ramps, and the running total of a keyed Speed."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import bpy
from bpy_extras.anim_utils import action_get_channelbag_for_slot

from ..io.bake import Bake

_SOURCE, _SPEED = "source_frame", "speed"
_SUMMED = "geodgs_summed_speed"  # the speeds that Source Frame's keys were made from
ORBIT, ORBIT_CENTRE = "orbit", "orbit_centre"
_INSTANT = 1 / 64  # frames, to measure a slope over
_LONGEST = 100_000  # frames


@dataclass(frozen=True)
class Key:
    frame: float
    value: float
    slope_in: float = 0
    slope_out: float = 0
    interpolation: str = "BEZIER"


def curves(root: bpy.types.Object, *controls: str) -> list[bpy.types.FCurve]:
    animation, paths = root.animation_data, [f'["{control}"]' for control in controls]
    bag = animation and action_get_channelbag_for_slot(animation.action, animation.action_slot)
    return [c for c in bag.fcurves if c.data_path in paths and c.keyframe_points] if bag else []


def source_frame(root: bpy.types.Object, frame: float) -> float:
    """From 1, and before At the Ends applies."""
    keyed = [curve.evaluate(frame) for curve in curves(root, _SOURCE) if not curve.mute]
    chosen = keyed[0] if keyed else root[_SOURCE]
    return float(chosen if chosen > 0 else (frame - root["start_frame"]) * root[_SPEED] + 1)


def frame_range(root: bpy.types.Object, bake: Bake) -> tuple[int, int]:
    """The scene frames of one play: to the bake's end, or else to the last key."""
    start = root["start_frame"]
    if not (keyed := curves(root, _SOURCE, ORBIT)):
        return start, start + round((bake.length - 1) / root[_SPEED])
    end = max(start, *(math.ceil(curve.range()[1]) for curve in keyed))
    value, speed = source_frame(root, end), source_frame(root, end + 1) - source_frame(root, end)
    if speed > 1e-3:
        end += max(0, round((bake.length - value) / speed))
    return start, min(end, start + _LONGEST)


def freeze(root: bpy.types.Object, frame: int, length: int) -> None:
    """Hold the picture for `length` more frames. All that was to follow comes that much later."""
    before, now, after = _split(root, frame)
    held = replace(now, slope_out=0), replace(now, frame=frame + length, slope_in=0)
    later = (replace(key, frame=key.frame + length) for key in after)
    _retime(root, [*before, *held, *later])
    _shift(curves(root, ORBIT, ORBIT_CENTRE), length, since=frame)


def ramp(root: bpy.types.Object, frame: int, length: int, speed: float) -> None:
    """Reach `speed` evenly in `length` frames, and keep it. Later keys are replaced."""
    before, now, _ = _split(root, frame)
    value = now.value + length * (now.slope_in + speed) / 2
    now = replace(now, slope_out=now.slope_in, interpolation="BEZIER")
    _retime(root, [*before, now, Key(frame + length, value, speed, speed)])


def delay(root: bpy.types.Object, frames: int) -> None:
    root["start_frame"] += frames
    _shift(curves(root, _SOURCE, _SPEED, ORBIT, ORBIT_CENTRE), frames)
    root.update_tag()


def follow_keyed_speed(root: bpy.types.Object) -> None:
    """A driver cannot add up a changing speed, so Source Frame gets keys that do."""
    keyed, start = curves(root, _SPEED), root["start_frame"]
    if not keyed:
        if root.pop(_SUMMED, None) is not None:
            _remove(root, _SOURCE)
            root[_SOURCE] = 0.0
        return
    frames = range(start, min(max(start, math.ceil(keyed[0].range()[1])), start + _LONGEST) + 1)
    speeds = [max(0.0, keyed[0].evaluate(frame)) for frame in frames]
    if list(root.get(_SUMMED, ())) != [start, *speeds]:
        root[_SUMMED] = [float(start), *speeds]
        keys = [Key(start, 1, speeds[0], speeds[0])]
        for frame, (old, new) in zip(frames[1:], pairwise(speeds), strict=True):
            keys.append(Key(frame, keys[-1].value + (old + new) / 2, new, new))
        _write(root, keys)


def _split(root: bpy.types.Object, frame: int) -> tuple[list[Key], Key, list[Key]]:
    """The keys before this frame, one for it, and those after, which all give today's timing."""

    def key_at(time: float, interpolation: str) -> Key:
        low, value, high = (source_frame(root, time + i * _INSTANT) for i in (-1, 0, 1))
        slopes = (round((b - a) / _INSTANT, 2) for a, b in pairwise((low, value, high)))
        return Key(time, value, *slopes, interpolation)  # type: ignore[call-arg, arg-type]

    follow_keyed_speed(root)
    points = [point for curve in curves(root, _SOURCE) for point in curve.keyframe_points]
    kinds = {p.co.x: p.interpolation for p in points} or {root["start_frame"]: "BEZIER"}
    frame = max(frame, root["start_frame"])
    kind = next((kinds[time] for time in reversed(kinds) if time <= frame), "BEZIER")
    keys = [key_at(*pair) for pair in kinds.items()]
    before, after = [k for k in keys if k.frame < frame], [k for k in keys if k.frame > frame]
    return before, key_at(frame, kind), after


def _retime(root: bpy.types.Object, keys: list[Key]) -> None:
    if root.pop(_SUMMED, None) is not None:  # Source Frame takes over from Speed's keys
        _remove(root, _SPEED)
    _write(root, keys)


def _write(root: bpy.types.Object, keys: list[Key]) -> None:
    _remove(root, _SOURCE)
    root.keyframe_insert(f'["{_SOURCE}"]', frame=keys[0].frame)
    [curve] = curves(root, _SOURCE)
    curve.extrapolation = "LINEAR"
    curve.keyframe_points.add(len(keys) - 1)
    # With handles a third of the way along, an even change of speed is exact.
    thirds = [1, *((b.frame - a.frame) / 3 for a, b in pairwise(keys)), 1]
    for point, key, (left, right) in zip(
        curve.keyframe_points, keys, pairwise(thirds), strict=True
    ):
        point.handle_left_type = point.handle_right_type = "FREE"
        point.co, point.interpolation = (key.frame, key.value), key.interpolation
        point.handle_left = key.frame - left, key.value - left * key.slope_in
        point.handle_right = key.frame + right, key.value + right * key.slope_out
    curve.update()
    root.update_tag()


def _remove(root: bpy.types.Object, control: str) -> None:
    for curve in curves(root, control):
        animation = root.animation_data
        bag = action_get_channelbag_for_slot(animation.action, animation.action_slot)
        bag.fcurves.remove(curve)


def _shift(chosen: list[bpy.types.FCurve], frames: int, since: float = -math.inf) -> None:
    for curve in chosen:
        for point in curve.keyframe_points:
            if point.co.x >= since:
                for place in point.co, point.handle_left, point.handle_right:
                    place.x += frames
        curve.update()

"""A sequence's parent object: its controls, and drivers that follow them.

The controls are custom properties and the drivers are simple expressions, so both work in a
Blender that has neither the add-on nor permission to run scripts.
"""

import math
from collections.abc import Sequence

import bpy

from ..io.bake import Bake

ROLE = "geodgs_role"
UPRIGHT_X_ROTATION = {"+Z": 0.0, "-Y": -math.pi / 2, "+Y": math.pi / 2}
HOLD, LOOP, PING_PONG = range(3)
_ENDS = [
    ("HOLD", "Hold", "Stay on the first and last frames"),
    ("LOOP", "Loop", "Start again"),
    ("PING_PONG", "Ping-Pong", "Play backwards, then forwards again"),
]


def new_root(bake: Bake, start_frame: int, up: str) -> bpy.types.Object:
    root = bpy.data.objects.new(bake.name, None)
    root[ROLE], root["frame_count"] = "root", len(bake.frames)
    root.empty_display_type = "ARROWS"
    root.rotation_euler.x = UPRIGHT_X_ROTATION[up]

    def control(name: str, value: object, description: str, **limits: object) -> None:
        root[name] = value
        root.id_properties_ui(name).update(description=description, default=value, **limits)

    control("start_frame", start_frame, "Scene frame that shows the first frame")
    control("speed", 1.0, "Frames played for each scene frame", min=0.001, soft_max=4.0)
    control("ends", HOLD, "What plays before the start and after the end", items=_ENDS)
    share = {"min": 0.0, "max": 1.0, "subtype": "FACTOR"}
    control("density", 1.0, "Share of the splats that the viewport draws", **share)
    control("crop", False, "Hide the splats outside the crop box")
    return root


def adopt(
    child: bpy.types.Object, role: str, root: bpy.types.Object, collection: bpy.types.Collection
) -> bpy.types.Object:
    child[ROLE], child.parent = role, root
    collection.objects.link(child)
    return child


def parts(root: bpy.types.Object, *roles: str) -> list[bpy.types.Object]:
    return [child for child in root.children if child.get(ROLE) in roles]


def roots(scene: bpy.types.Scene) -> list[bpy.types.Object]:
    return [item for item in scene.objects if item.get(ROLE) == "root"]


def active_root(context: bpy.types.Context) -> bpy.types.Object | None:
    """The sequence that the active object belongs to, or else the scene's only one."""
    item = context.active_object
    while item is not None and item.get(ROLE) != "root":
        item = item.parent
    if item is None and len(found := roots(context.scene)) == 1:
        return found[0]
    return item


def scene_fps(scene: bpy.types.Scene) -> float:
    return float(scene.render.fps / scene.render.fps_base)


def drive(
    owner: bpy.types.bpy_struct,
    path: str,
    root: bpy.types.Object,
    expression: str,
    index: int = -1,
    **controls: str,
) -> bpy.types.FCurve:
    """`controls` maps the expression's variables to the root's controls."""
    curve = owner.driver_add(path, index)
    for modifier in list(curve.modifiers):
        curve.modifiers.remove(modifier)
    curve.keyframe_points.clear()
    for name, control in controls.items():
        variable = curve.driver.variables.new()
        variable.name = name
        variable.targets[0].id, variable.targets[0].data_path = root, f'["{control}"]'
    curve.driver.expression = expression
    return curve


def play(
    owner: bpy.types.bpy_struct,
    path: str,
    root: bpy.types.Object,
    bake: Bake,
    values: Sequence[float],
    *,
    smooth: bool,
    index: int = -1,
) -> None:
    """Drive a property through one value for each of the bake's frames, on the root's timing."""
    controls = {"s": "start_frame", "v": "speed", "e": "ends"}
    curve = drive(owner, path, root, _elapsed(bake.length), index, **controls)
    times = [frame.index - bake.frames[0].index for frame in bake.frames]
    curve.extrapolation = "CONSTANT"
    keys = curve.keyframe_points
    keys.add(len(times))
    for i, (key, time, value) in enumerate(zip(keys, times, values, strict=True)):
        # Stepping halfway between frames keeps a centred motion blur shutter inside one file.
        key.co = (time if smooth else time - 0.5, value)
        # Files hold across a gap, so all else must; USD poses glide across it.
        is_held = not bake.usd and i + 1 < len(times) and times[i + 1] - time > 1
        key.interpolation = "LINEAR" if smooth and not is_held else "CONSTANT"
    curve.update()


def _elapsed(length: int) -> str:
    t, turn = "(frame-s)*v", max(length - 1, 1)
    loop = f"{t}-{length}*floor(({t}+0.5)/{length})"
    ping_pong = f"abs({t}-{2 * turn}*floor({t}/{2 * turn}+0.5))"
    return f"{t} if e=={HOLD} else {loop} if e=={LOOP} else {ping_pong}"

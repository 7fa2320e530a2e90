"""A sequence's parent object: its controls, and drivers that follow them.

The controls are custom properties and the drivers are simple expressions, so both work in a
Blender that has neither the add-on nor permission to run scripts.
"""

import math
from collections.abc import Sequence

import bpy

from ..io.bake import Bake

ROLE = "geodgs_role"
TIME = "geodgs_time"  # the bake's frames since its first, before At the Ends applies
UPRIGHT_X_ROTATION = {"+Z": 0.0, "-Y": -math.pi / 2, "+Y": math.pi / 2}
SHARE = {"min": 0.0, "max": 1.0, "subtype": "FACTOR"}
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
    add_control(root, "start_frame", start_frame, "Scene frame that shows the first frame")
    return root


def add_control(
    owner: bpy.types.Object, name: str, default: object, description: str, **limits: object
) -> None:
    """One that is already there keeps its value."""
    if name not in owner:
        owner[name] = default
        owner.id_properties_ui(name).update(description=description, default=default, **limits)


def add_controls(root: bpy.types.Object) -> None:
    add_control(root, "speed", 1.0, "Frames played for each scene frame", min=0.001, soft_max=4.0)
    about = "The frame to show, from 1: key it to retime. 0 follows Start Frame and Speed"
    add_control(root, "source_frame", 0.0, about, min=0.0, step=100, precision=2)
    about = "Splats and camera stay on the footage's nearest frame, and do not glide"
    add_control(root, "whole_frames", False, about)
    add_control(root, "ends", HOLD, "What plays before the start and after the end", items=_ENDS)
    add_control(root, "density", 1.0, "Share of the splats that the viewport draws", **SHARE)
    add_control(root, "crop", False, "Hide the splats outside the crop box")
    add_control(root, TIME, 0.0, "Follows the controls")
    gliding = "f-1 if f>0 else (frame-s)*v"
    # Time still runs while the shutter is open, so that CG is blurred as the footage is.
    stepping = "round(f-1 if f>0 else (round(frame)-s)*v)+frame-round(frame)"
    controls = {"f": "source_frame", "s": "start_frame", "v": "speed", "w": "whole_frames"}
    drive(root, f'["{TIME}"]', root, f"{stepping} if w else {gliding}", -1, **controls)


def adopt(
    child: bpy.types.Object, role: str, root: bpy.types.Object, collection: bpy.types.Collection
) -> bpy.types.Object:
    child[ROLE], child.parent = role, root
    collection.objects.link(child)
    return child


def move_to(item: bpy.types.Object, *collections: bpy.types.Collection) -> None:
    for collection in {*collections} - {*item.users_collection}:
        collection.objects.link(item)
    for collection in {*item.users_collection} - {*collections}:
        collection.objects.unlink(item)


def new_collection(name: str, role: str, parent: bpy.types.Collection) -> bpy.types.Collection:
    collection = bpy.data.collections.new(name)
    collection[ROLE] = role
    parent.children.link(collection)
    return collection


def home(root: bpy.types.Object) -> bpy.types.Collection:
    return root.users_collection[0]


def parts(root: bpy.types.Object, *roles: str) -> list[bpy.types.Object]:
    """A deleted object lives on while a modifier refers to it, but in no collection."""
    return [c for c in root.children if c.get(ROLE) in roles and c.users_collection]


def layers(root: bpy.types.Object) -> list[bpy.types.Object]:
    return parts(root, "moving") + parts(root, "static")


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


def select_only(view_layer: bpy.types.ViewLayer, item: bpy.types.Object) -> None:
    view_layer.update()
    for selected in view_layer.objects.selected[:]:
        selected.select_set(False)
    item.select_set(True)
    view_layer.objects.active = item


def scene_fps(scene: bpy.types.Scene) -> float:
    return float(scene.render.fps / scene.render.fps_base)


def new_driver(owner: bpy.types.bpy_struct, path: str, index: int = -1) -> bpy.types.FCurve:
    """In place of any that is there."""
    owner.driver_remove(path, index)
    curve = owner.driver_add(path, index)
    for modifier in list(curve.modifiers):
        curve.modifiers.remove(modifier)
    curve.keyframe_points.clear()
    return curve


def add_variable(
    driver: bpy.types.Driver, name: str, source: bpy.types.ID, path: str
) -> bpy.types.DriverTarget:
    variable = driver.variables.new()
    variable.name, target = name, variable.targets[0]
    target.id_type, target.id, target.data_path = source.id_type, source, path
    return target


def drive(
    owner: bpy.types.bpy_struct,
    path: str,
    root: bpy.types.Object,
    expression: str,
    index: int = -1,
    **controls: str,
) -> bpy.types.FCurve:
    """`controls` maps the expression's variables to the root's controls."""
    curve = new_driver(owner, path, index)
    for name, control in controls.items():
        add_variable(curve.driver, name, root, f'["{control}"]')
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
    curve = new_driver(owner, path, index)
    follow_time(curve.driver, root, bake)
    curve.extrapolation = "CONSTANT"
    keys, times = curve.keyframe_points, bake.times
    keys.add(len(times))
    for i, (key, time, value) in enumerate(zip(keys, times, values, strict=True)):
        # Stepping halfway between frames keeps a centred motion blur shutter inside one file.
        key.co = (time if smooth else time - 0.5, value)
        # Files hold across a gap, so all else must; USD poses glide across it.
        is_held = not bake.usd and i + 1 < len(times) and times[i + 1] - time > 1
        key.interpolation = "LINEAR" if smooth and not is_held else "CONSTANT"
    curve.update()


def follow_time(driver: bpy.types.Driver, root: bpy.types.Object, bake: Bake) -> None:
    while driver.variables:
        driver.variables.remove(driver.variables[0])
    add_variable(driver, "t", root, f'["{TIME}"]')
    add_variable(driver, "e", root, '["ends"]')
    length, turn = bake.length, max(bake.length - 1, 1)
    loop = f"t-{length}*floor((t+0.5)/{length})"
    ping_pong = f"abs(t-{2 * turn}*floor(t/{2 * turn}+0.5))"
    driver.expression = f"t if e=={HOLD} else {loop} if e=={LOOP} else {ping_pong}"

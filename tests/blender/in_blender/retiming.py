"""Source Frame, Freeze, Ramp and Bullet Time."""

from pathlib import Path

import bpy
import numpy as np
from scenarios import shown
from shots import set_up
from steps import error_of, import_bake, render, set_controls, start_with_addon


def key(root, control, **values):
    for frame, value in values.items():
        root[control] = value
        root.keyframe_insert(f'["{control}"]', frame=int(frame[1:]))


def retime_in_each_way(bake_dir, blend):
    """One sequence for each way, named after it. Returns where each one's shot ends."""
    start_with_addon()
    scene, ends = bpy.context.scene, {}

    def at(frame, operator, **options):
        scene.frame_set(frame)
        operator(**options)

    def sequence(title, **controls):
        yield import_bake(bake_dir, controls, title=title, start_frame=1)
        bpy.ops.geodgs.set_up_shot()
        ends[title] = scene.frame_end

    for root in sequence("keyed"):
        key(root, "source_frame", f1=9.0, f9=1.0)
    for _ in sequence("frozen", start_frame=2, speed=2.0):
        at(6, bpy.ops.geodgs.freeze, length=2)
        at(3, bpy.ops.geodgs.freeze, length=1)
    for _ in sequence("ramped"):
        at(3, bpy.ops.geodgs.ramp, length=4, speed=0.25)
        at(5, bpy.ops.geodgs.freeze, length=2)
    for root in sequence("slowed"):
        key(root, "speed", f3=1.0, f7=0.25)
    root = import_bake(bake_dir, title="cleared", start_frame=1)
    root.animation_data_clear()
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    return ends


def bullet_time(bake_dir, blend):
    """Of a sequence that was moved and tilted, first with its background and then without."""
    root, scene = set_up(bake_dir), bpy.context.scene
    root.location, root.rotation_euler.x = (5, 0, 0), 0.2
    scene.frame_set(3)
    bpy.ops.geodgs.bullet_time(length=40, angle=3)
    scene.frame_set(20)
    result = {"refusal": error_of(bpy.ops.geodgs.bullet_time), "camera": scene.camera.name}
    for frame in 3, 14:  # on the path, and off it
        scene.render.resolution_percentage = 52  # an odd width
        result[str(frame)] = render(Path(blend).with_name(str(frame)), frame, 4)
    bpy.data.objects["ball static"].hide_render = True
    scene.frame_set(44)
    bpy.ops.geodgs.bullet_time(length=40, angle=3)
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    return result | {"end": scene.frame_end}


def slow_motion(folder, bake_dir, footage):
    """The plate alone at a quarter of the speed, and where the camera is meanwhile."""
    pictures, places = {}, []
    for mode, source in ("splats", None), ("original", footage):
        root = set_up(bake_dir, source, view="Standard")
        set_controls(root, speed=0.25)
        for child in root.children:
            child.hide_render = child.type != "CAMERA"
        for frame in 1, 2, 4:
            pictures[f"{mode} {frame}"] = render(Path(folder, f"{mode}{frame}"), frame, 1)
        places.append(shown([1, 2, 4, 4.25])["toy camera"])
    np.save(Path(folder, "camera.npy"), places)
    return pictures | {"camera": str(Path(folder, "camera.npy"))}

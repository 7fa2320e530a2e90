"""The .blend files in tests/fixtures: saving one, and reading back all that it holds."""

from pathlib import Path

import bpy
from scenarios import DATA_KINDS, centres
from steps import addon, import_bake, open_without_addon, render, start_with_addon


def save(blend, panel, controls):
    """Beside the fixture bakes."""
    start_with_addon()
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    import_bake("//bake-usd", controls, title="usd")
    root = import_bake("//bake-ply", title="ply")
    bpy.ops.geodgs.set_up_shot()
    root.geodgs.mode, root.geodgs.footage = "ORIGINAL", panel["source"]
    settings = bpy.context.scene.geodgs
    settings.solved_clip = bpy.data.movieclips.load(bpy.path.abspath(panel["source"]))
    settings.solved_clip.filepath = panel["source"]
    settings.mask = bpy.data.masks.new("subject")
    for name, value in panel.items():
        setattr(settings, name, value)
    bpy.ops.wm.save_mainfile(compress=True)
    return _names()


def _names():
    kinds = *DATA_KINDS, "images", "materials", "masks", "movieclips"
    names = {f"{kind}/{item.name}" for kind in kinds for item in getattr(bpy.data, kind)}
    return sorted(names - {"images/Viewer Node"})  # Blender's own, which comes and goes


def _controls(root):
    return {name: value for name, value in root.items() if name != "geodgs"}


def _look(blend, frames):
    scene, positions = bpy.context.scene, {}
    result = {"names": _names(), "controls": _controls(bpy.data.objects["usd"])}
    for frame in frames:
        scene.frame_set(frame)
        for name in "usd subject", "ply moving", "ply static":
            positions.setdefault(name, []).append(centres(bpy.data.objects[name]).tolist())
    for item in scene.objects:
        item.hide_render = item.type == "POINTCLOUD"
    return result | {"positions": positions, "plate": render(Path(blend).with_name("plate"), 1, 1)}


def open_bare(blend, frames, save_as):
    open_without_addon(blend)
    bpy.ops.wm.save_as_mainfile(filepath=save_as, copy=True)
    return _look(blend, frames)


def open_with_addon(blend, frames, panel):
    start_with_addon()
    bpy.ops.wm.open_mainfile(filepath=blend)
    settings, root = bpy.context.scene.geodgs, bpy.data.objects["ply"]
    result = _look(blend, frames) | {
        "panel": {name: getattr(settings, name) for name in panel},
        "pointers": [settings.solved_clip.name, settings.mask.name],
        "shot": [root.geodgs.mode, root.geodgs.footage],
        "problems": dict(addon("scene.bake_links").problems),
    }
    bpy.ops.geodgs.set_up_shot()
    return result | {"view_layers": [layer.name for layer in bpy.context.scene.view_layers]}

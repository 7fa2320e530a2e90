"""Clean-up, and the exports that it reaches."""

import json
from pathlib import Path
from unittest.mock import MagicMock

import bpy
import numpy as np
from jobs import fill_in, outcome, wait
from mathutils import Matrix
from scenarios import centres
from steps import addon, error_of, import_bake, open_without_addon, start_with_addon


def set_filters(layer, **values):
    for name, value in values.items():
        modifier = layer.modifiers["geodgs Clean-up"]
        addon("nodes.tree").set_input(modifier, name.replace("_", " ").title(), value)
    layer.update_tag()


def add_volume(action, shape, location, scale):
    bpy.ops.geodgs.add_volume(action=action, shape=shape)
    volume = bpy.context.object
    volume.location, volume.scale = location, scale
    return volume


def lasso(corners):
    """Seen from above, at these places on the ground. Only a window can aim a real view."""
    region = MagicMock(type="WINDOW", width=200, height=100)
    context = MagicMock(scene=bpy.context.scene, **{"area.regions": [region]})
    context.area.spaces.active.region_3d.perspective_matrix = Matrix.Scale(0.1, 4)
    stroke = MagicMock(path=[MagicMock(loc=(100 + 10 * x, 50 + 5 * y)) for x, y in corners])
    root = addon("scene.rig").active_root(bpy.context)
    addon("ui.cleanup_operators").GEODGS_OT_lasso.act_on(stroke, context, root)


def use_each_tool(bake_dir, folder):
    """After each step, saves a .blend of its name."""
    start_with_addon()
    root, blends = import_bake(bake_dir), {}
    [layer] = addon("scene.rig").layers(root)

    def save(name):
        blends[name] = str(Path(folder, f"{name}.blend"))
        bpy.ops.wm.save_as_mainfile(filepath=blends[name], copy=True)

    add_volume("KEEP", "BOX", (-1, 0, 0), (0.5, 1, 2)).rotation_euler.z = np.pi / 2
    add_volume("KEEP", "SPHERE", (1, 0, 0), (1, 0.8, 1))
    add_volume("ERASE", "SPHERE", (1, 0, 0), (0.5, 0.5, 0.5))
    save("volumes")
    bpy.ops.object.delete()
    for name in "Keep box", "Keep sphere":
        bpy.ops.geodgs.remove_volume(name=name)
    refusal = error_of(bpy.ops.geodgs.add_volume, shape="SELECTED")
    bpy.ops.mesh.primitive_torus_add(
        major_radius=1, minor_radius=0.5, minor_segments=32, location=(0.3, 0, 0)
    )
    torus = bpy.context.object
    bpy.ops.geodgs.add_volume(action="ERASE", shape="SELECTED")
    save("torus")
    torus.data.flip_normals()
    bpy.ops.geodgs.add_volume(action="KEEP", shape="SELECTED")
    save("inside-out torus")
    bpy.ops.object.delete()
    set_filters(layer, min_opacity=0.3, min_size=0.02, max_size=0.08)
    save("filters")
    set_filters(layer, min_opacity=0.0, min_size=0.0, max_size=0.0)
    lasso([(0, 0), (2, 0), (0, 2)])
    lasso([(-1, -1), (-1, 3), (-3, 3), (-3, -1)])
    save("lasso")
    bpy.ops.ed.undo_push()
    bpy.ops.geodgs.restore_lassoed("EXEC_DEFAULT", True)
    save("restored")
    bpy.ops.ed.undo()
    save("undone")
    return {"blends": blends, "refusal": refusal, "scenes": len(bpy.data.scenes)}


def left_in(blends, layer, frames):
    """For each file, the centres of the splats that are left at each frame."""
    result = {}
    for name, blend in blends.items():
        open_without_addon(blend)
        for frame in frames:
            bpy.context.scene.frame_set(frame)
            result.setdefault(name, []).append(centres(bpy.data.objects[layer]).tolist())
    return result


def edits_of_slots(bake_dir, path):
    """The lasso in frame 2, and a keyed volume in a sequence that starts late."""
    start_with_addon()
    scene, root = bpy.context.scene, import_bake(bake_dir, start_frame=11)
    root.geodgs.layer = "MOVING"
    scene.frame_set(12)
    lasso([(-9, 0.5), (9, 0.5), (9, 1.5), (-9, 1.5)])
    box = add_volume("ERASE", "BOX", (0, 9, 0), (9, 0.5, 9))
    for frame, y in (11, 9), (12, 2), (14, 2), (15, 9):
        box.location.y = y
        box.keyframe_insert("location", frame=frame)
    edits = addon("scene.edits").edits_file(scene, root, addon("scene.bake_links").bake_of(root))
    Path(path).write_text(json.dumps(edits))
    left = []
    for frame in range(11, 16):
        scene.frame_set(frame)
        left.append(centres(bpy.data.objects["run moving"])[:, 1].round().tolist())
    return left


def export(python, bake_dir, elsewhere):
    start_with_addon()
    fill_in(python)
    root = import_bake(bake_dir)
    root.geodgs.layer, root.geodgs.export_format = "STATIC", "ply"
    add_volume("ERASE", "BOX", (1000, 0, 0), (1000, 1000, 1000))
    addon("scene.rig").parts(root, "moving")[0]["saturation"] = 0.0
    result = {"refusal": error_of(bpy.ops.geodgs.export)}
    root.geodgs.run = elsewhere
    bpy.ops.geodgs.export()
    result["export"] = outcome(wait()[0])
    root.geodgs.clean_plate = True
    bpy.ops.geodgs.set_up_shot()
    result["clean plate"] = outcome(wait()[0])
    tree = addon("scene.compositor").scene_tree(bpy.context.scene)
    return result | {"plates": [n.image.filepath for n in tree.nodes if n.type == "IMAGE"]}

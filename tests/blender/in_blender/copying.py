"""Copies of a sequence, made in each way that Blender offers."""

import bpy
from erasing import add_volume, lasso
from scenarios import shown
from shots import set_up
from steps import addon, set_controls, start_with_addon


def copy_in_each_way(bake_dir, blend):
    """Each copy starts a frame later than the last. The original is then deleted."""
    root, rig, layer = set_up(bake_dir), addon("scene.rig"), bpy.context.view_layer
    root.geodgs.layer = "MOVING"
    add_volume("ERASE", "BOX", (0, 0, 1.4), (9, 9, 1))  # the ball's upper half
    lasso([(-9, 0), (9, 0), (9, 9), (-9, 9)])  # and its far half
    rig.select_only(layer, root)
    bpy.ops.geodgs.duplicate(delay=1)
    for start, chosen in enumerate(([], root.children_recursive), start=3):
        rig.select_only(layer, root)
        for item in chosen:
            item.select_set(item.visible_get())
        bpy.ops.object.duplicate()
        layer.update()
        set_controls(layer.objects.active, start_frame=start)
    bpy.ops.geodgs.restore_lassoed()
    rig.parts(layer.objects.active, "volume")[0].location.z = 9
    result = {"together": shown([4]), "problems": dict(addon("scene.bake_links").problems)}
    collections = [rig.home(root), *rig.home(root).children_recursive]
    bpy.data.batch_remove([*collections, *rig.home(root).all_objects])
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    bpy.ops.wm.read_homefile(use_empty=True)  # or 4.5 updates the compositor as it shuts down
    return result


def update_and_copy(blend, frames):
    """A file from an earlier release."""
    start_with_addon()
    bpy.ops.wm.open_mainfile(filepath=blend)
    root, before = bpy.data.objects["usd"], shown(frames)
    addon("scene.rig").select_only(bpy.context.view_layer, root)
    bpy.ops.geodgs.duplicate(delay=1)
    after = shown(frames)
    set_controls(root, source_frame=2.0)
    return before, after, shown(frames)

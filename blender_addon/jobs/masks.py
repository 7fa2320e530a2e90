"""One of Blender's own Masks, as the folder of pictures that the trainer takes."""

from pathlib import Path

import bpy

from ..nodes.tree import IS_BLENDER_4
from ..scene.compositor import output_socket, scene_tree
from .job import Job, Steps

_LONGER_SIDE = 1920


def write_masks(
    job: Job, mask_name: str, frames: dict[int, int], size: tuple[int, int], folder: Path
) -> Steps:
    """`frames` maps each source index to the scene frame that the mask was drawn on."""
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("mask_" + 6 * "[0-9]" + ".png"):
        stale.unlink()
    for done, (index, frame) in enumerate(frames.items()):
        job.begin("Drawing masks", done / len(frames))
        yield
        _write_mask(bpy.data.masks[mask_name], frame, size, folder / f"mask_{index:06d}.png")


def _write_mask(mask: bpy.types.Mask, frame: int, size: tuple[int, int], path: Path) -> None:
    """In a scene that lasts for this call only, so that no save or undo ever meets it."""
    scene = bpy.data.scenes.new("geodgs Mask")
    tree = scene_tree(scene)
    try:
        tree.nodes.clear()
        node = tree.nodes.new("CompositorNodeMask")
        node.mask = mask
        tree.links.new(node.outputs[0], output_socket(tree))
        render, shrink = scene.render, min(1, _LONGER_SIDE / max(size))
        render.resolution_x, render.resolution_y = (round(side * shrink) for side in size)
        render.engine, render.compositor_device, render.dither_intensity = "CYCLES", "CPU", 0
        render.image_settings.color_mode = "BW"
        scene.view_settings.view_transform, scene.frame_current = "Raw", frame
        bpy.ops.render.render(scene=scene.name)
        result = next(image for image in bpy.data.images if image.type == "RENDER_RESULT")
        result.save_render(str(path), scene=scene)
    finally:
        bpy.data.scenes.remove(scene)
        if not IS_BLENDER_4:
            bpy.data.node_groups.remove(tree)

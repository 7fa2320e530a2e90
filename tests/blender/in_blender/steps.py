"""The steps of `Blender.install` and `Blender.render_bake` that run inside Blender."""

import importlib
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np

EXTENSION = "bl_ext.user_default.geodgs"
OUTPUT_SETTINGS = ("resolution_x", "resolution_y", "pixel_aspect_x", "pixel_aspect_y")


def install(source, archive):
    scripts = Path(bpy.utils.system_resource("SCRIPTS"))
    tool = [sys.executable, scripts / "addons_core/bl_pkg/cli/blender_ext.py"]
    subprocess.run(
        [*tool, "build", "--source-dir", source, "--output-filepath", archive], check=True
    )
    subprocess.run([*tool, "validate", archive], check=True)
    bpy.ops.extensions.package_install_files(filepath=archive, repo="user_default")


def start_with_addon():
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.preferences.addon_enable(module=EXTENSION)


def open_without_addon(blend):
    bpy.ops.wm.open_mainfile(filepath=blend)
    assert "geodgs" not in dir(bpy.ops)


def stage_shots(bake_dir, shots, blend):
    start_with_addon()
    bakes = importlib.import_module(f"{EXTENSION}.bake")
    cameras = importlib.import_module(f"{EXTENSION}.camera")
    scene = bpy.context.scene
    # Starting at the first index makes scene frames equal run frames.
    first_index = bakes.read_bake(Path(bake_dir)).frames[0].index
    bpy.ops.geodgs.import_bake(filepath=bake_dir, start_frame=first_index, add_camera=False)
    splats = bpy.context.object
    staged = []
    for index, entry in shots:
        camera = bakes.parse_camera(entry)
        camera_object = cameras.new_camera("shot", camera)
        camera_object.parent = splats
        scene.collection.objects.link(camera_object)
        cameras.match_output(scene.render, camera)
        output = {name: getattr(scene.render, name) for name in OUTPUT_SETTINGS}
        staged.append({"frame": index, "camera": camera_object.name, "output": output})
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    return staged


def render_shots(blend, shots, samples):
    open_without_addon(blend)
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.cycles.samples = samples
    scene.cycles.use_adaptive_sampling = scene.cycles.use_denoising = False
    scene.view_settings.view_transform = "Standard"
    scene.render.film_transparent = True
    scene.render.dither_intensity = 0.0
    settings = scene.render.image_settings
    settings.file_format, settings.color_mode, settings.color_depth = "PNG", "RGBA", "16"
    arrays = []
    for number, shot in enumerate(shots):
        scene.frame_set(shot["frame"])
        scene.camera = scene.objects[shot["camera"]]
        for name, value in shot["output"].items():
            setattr(scene.render, name, value)
        bpy.ops.render.render()
        png = Path(blend).with_name(f"{number}.png")
        bpy.data.images["Render Result"].save_render(str(png))
        np.save(png.with_suffix(".npy"), stored_pixels(png))
        arrays.append(str(png.with_suffix(".npy")))
    return arrays


def stored_pixels(png):
    """Read a 16-bit PNG's own values: Pillow would cut them to 8 bits."""
    image = bpy.data.images.load(str(png))
    image.colorspace_settings.name = "Non-Color"
    image.alpha_mode = "CHANNEL_PACKED"
    width, height = image.size
    pixels = np.empty((height, width, 4), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    bpy.data.images.remove(image)
    return pixels[::-1]

"""What the scenarios share, and the parts of `Blender`'s methods that run inside Blender."""

import importlib
import subprocess
import sys
from pathlib import Path

import bpy
import numpy as np

EXTENSION = "bl_ext.user_default.geodgs"
OUTPUT_SETTINGS = ("resolution_x", "resolution_y", "pixel_aspect_x", "pixel_aspect_y")


def install(archive):
    tool = Path(bpy.utils.system_resource("SCRIPTS")) / "addons_core/bl_pkg/cli/blender_ext.py"
    subprocess.run([sys.executable, tool, "validate", archive], check=True)
    bpy.ops.extensions.package_install_files(filepath=archive, repo="user_default")


def start_with_addon():
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.preferences.addon_enable(module=EXTENSION)


def addon(module):
    return importlib.import_module(f"{EXTENSION}.{module}")


def open_without_addon(blend):
    bpy.ops.wm.open_mainfile(filepath=blend, use_scripts=False)
    assert "geodgs" not in dir(bpy.ops)


def import_bake(filepath, controls=(), **options):
    bpy.ops.geodgs.import_bake(filepath=filepath, **options)
    set_controls(bpy.context.object, **dict(controls))
    return bpy.context.object


def set_controls(root, **controls):
    for name, value in controls.items():
        root[name] = value
    root.update_tag()


def error_of(operator, **options):
    try:
        operator(**options)
    except RuntimeError as error:
        return str(error).removeprefix("Error: ").strip()
    raise AssertionError("The operator succeeded")


def stage_shots(bake_dir, shots, blend):
    start_with_addon()
    cameras, scene = addon("scene.camera"), bpy.context.scene
    # Starting at the first index makes scene frames equal run frames.
    bake = addon("io.sources").open_bake(Path(bake_dir))
    root = import_bake(bake_dir, start_frame=bake.frames[0].index)
    bpy.ops.geodgs.set_up_shot()
    scene.render.use_compositing = False
    staged = []
    for index, entry in shots:
        camera_object, camera = scene.camera, bake.cameras[0]
        if entry:
            camera = addon("io.bake").parse_camera(entry)
            camera_object = cameras.new_camera("shot", camera)
            camera_object.parent = root
            scene.collection.objects.link(camera_object)
        cameras.match_output(scene.render, camera)
        output = {name: getattr(scene.render, name) for name in OUTPUT_SETTINGS}
        staged.append({"frame": index, "camera": camera_object.name, "output": output})
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    return staged


def render_shots(blend, shots, samples):
    open_without_addon(blend)
    scene = bpy.context.scene
    arrays = []
    for number, shot in enumerate(shots):
        scene.camera = scene.objects[shot["camera"]]
        for name, value in shot["output"].items():
            setattr(scene.render, name, value)
        scene.cycles.seed = number
        arrays.append(render(Path(blend).with_name(str(number)), shot["frame"], samples))
    return arrays


def render(stem, frame, samples=16, transparent=True):
    """Save the frame as an array, as the view transform shows it, and return that file's path."""
    scene = bpy.context.scene
    scene.frame_set(frame)
    scene.cycles.samples = samples
    scene.cycles.use_adaptive_sampling = scene.cycles.use_denoising = False
    scene.render.film_transparent |= bool(transparent)
    scene.render.dither_intensity = 0.0
    scene.render.compositor_device = "CPU"
    settings = scene.render.image_settings
    settings.file_format, settings.color_mode, settings.color_depth = "PNG", "RGBA", "16"
    bpy.ops.render.render()
    bpy.data.images["Render Result"].save_render(f"{stem}.png")
    np.save(f"{stem}.npy", stored_pixels(f"{stem}.png"))
    return f"{stem}.npy"


def stored_pixels(png):
    """Read a 16-bit PNG's own values: Pillow would cut them to 8 bits."""
    image = bpy.data.images.load(png)
    image.colorspace_settings.name = "Non-Color"
    image.alpha_mode = "CHANNEL_PACKED"
    width, height = image.size
    pixels = np.empty((height, width, 4), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    bpy.data.images.remove(image)
    return pixels[::-1]

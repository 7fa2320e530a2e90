"""Pick Subject and Place Floor. A Blender without a window has no events, so they are made up."""

import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import bpy
import numpy as np
from jobs import fill_in, outcome, wait
from steps import addon, error_of, start_with_addon

CORNER, SIZE = np.array([100, 50]), np.array([512, 320])  # of the picture, in the region


class Editor:
    """A real area, whose region shows the picture at a known place."""

    def __init__(self, tool="picking"):
        settings, monitor = bpy.context.scene.geodgs, addon("jobs.monitor")
        python = addon("jobs.environment").trainer_python()
        while not monitor.ask(python, "info", str(addon("jobs.request").source_path(settings))):
            time.sleep(monitor.poll() or 0)
        window = bpy.context.window_manager.windows[0]
        self.area = next(area for area in window.screen.areas if area.type == "VIEW_3D")
        with bpy.context.temp_override(window=window, area=self.area):
            self.session = addon(f"ui.{tool}").Session(bpy.context)
        self.session._is_framed, self.picker = True, self.session.picker
        region = MagicMock(type="WINDOW", x=10, y=20, width=700, height=400)
        region.view2d.region_to_view = lambda *pixel: ((pixel - CORNER) / SIZE).tolist()
        self.shown = MagicMock(type="CLIP_EDITOR", spaces=self.area.spaces, regions=[region])
        self.shown.as_pointer = self.area.as_pointer
        self.context = MagicMock(scene=bpy.context.scene)
        self.context.window.screen.areas, self.context.preferences.system.ui_scale = [self.shown], 1

    def send(self, kind, x=0, y=0, **keys):
        """`x` and `y` are pixels of the footage, from its top left."""
        across, down = (np.array([x, y]) + 0.5) / self.picker.size
        mouse_x, mouse_y = CORNER + SIZE * (across, 1 - down) + (10, 20)
        keys = {"ctrl": False, "oskey": False, "alt": False, "value": "PRESS"} | keys
        event = SimpleNamespace(type=kind, mouse_x=mouse_x, mouse_y=mouse_y, **keys)
        return self.session.handle(self.context, event).pop()

    def status(self):
        self.send("TIMER")
        return self.shown.header_text_set.call_args.args[0]

    def close(self):
        assert self.send("RET") == "FINISHED"
        with bpy.context.temp_override(window=bpy.context.window_manager.windows[0]):
            self.session.close(bpy.context)


def mask_options():
    python = addon("jobs.environment").trainer_python()
    return addon("jobs.request").read_request(bpy.context.scene, python, False, False).mask_options


def click_about(python, settings, other_footage, blend):
    start_with_addon()
    fill_in(python, **settings)
    scene, editor = bpy.context.scene, Editor()
    result = {"editor": editor.area.type, "first_frame": scene.frame_current}
    result["shape"] = list(editor.area.spaces.active.clip.size)
    editor.send("LEFTMOUSE", 20, 7, ctrl=True)
    result["only_left_out"] = editor.status()
    editor.send("LEFTMOUSE", -3, 7)  # beside the picture
    result["passed"] = [editor.send("MIDDLEMOUSE", 5, 5), editor.send("LEFTMOUSE", -30, 5)]
    for frame in 4, 5, 1, 6:
        scene.frame_current = frame
        editor.send("LEFTMOUSE", frame, 30)
    scene.frame_current = 1
    result["outside"] = editor.status()
    editor.send("BACK_SPACE")
    result["taken_back_on"] = scene.frame_current
    editor.close()
    result["left"] = [editor.area.type, len(bpy.data.movieclips)]
    bpy.ops.wm.save_as_mainfile(filepath=blend)
    bpy.ops.wm.open_mainfile(filepath=blend)
    fill_in(python, source=other_footage)
    result["other_footage"] = mask_options()
    fill_in(python, source=settings["source"])
    result["options"] = mask_options()
    fill_in(python, first=3)
    result["narrowed"] = error_of(bpy.ops.geodgs.train)
    bpy.ops.geodgs.clear_clicks()
    return result | {"cleared": mask_options()}


def place_floor_and_train(python, settings, frame, corners):
    start_with_addon()
    fill_in(python, **settings)
    bpy.context.scene.frame_current, editor = frame, Editor("floor")

    def drag(start, end):
        editor.send("LEFTMOUSE", *np.subtract(start, 0.5))
        editor.send("MOUSEMOVE", *np.subtract(end, 0.5), value="NOTHING")
        editor.send("LEFTMOUSE", *end, value="RELEASE")
        editor.send("MOUSEMOVE", 1, 1, value="NOTHING")

    for start, end in zip(addon("ui.floor")._START * editor.picker.size, corners, strict=True):
        drag(start, end)
    drag(corners[0], (250, 1))
    result = {"crossed": [editor.status(), error_of(bpy.ops.geodgs.train)]}
    drag((250, 1), corners[0])
    editor.close()
    fill_in(python, first=frame + 1)
    result["narrowed"] = error_of(bpy.ops.geodgs.train)
    fill_in(python, first=settings["first"])
    bpy.ops.geodgs.train()
    return result | outcome(wait()[0])


def pick_and_train(python, settings, frame, at):
    start_with_addon()
    fill_in(python, **settings)
    scene, editor = bpy.context.scene, Editor()
    scene.frame_current = frame
    editor.send("LEFTMOUSE", 3, 3)
    editor.status()
    stale = wait(until=lambda job: job.child)[0].child.process
    editor.send("Z", ctrl=True)
    editor.send("LEFTMOUSE", *at)
    result = {"waiting": editor.status(), "stale_has_ended": stale.poll() is not None}
    job, _ = wait()
    assert job.state == "done", outcome(job)
    result |= {"status": editor.status(), "drawn": _drawn(editor.picker, settings["output"])}
    editor.close()
    bpy.ops.geodgs.train()
    return result | outcome(wait()[0])


def _drawn(picker, output):
    """The marks alone, over a picture of the footage's size. Returns the array's file."""
    import gpu
    from mathutils import Matrix

    gpu.init()
    (width, height), path = picker.size, Path(output).with_name("drawn.npy")
    screen = gpu.types.GPUOffScreen(width, height)
    with screen.bind():
        target = gpu.state.active_framebuffer_get()
        target.clear(color=(0, 0, 0, 0))
        to_pixels = Matrix.LocRotScale((-1, -1, 0), None, (2 / width, 2 / height, 1))
        gpu.matrix.load_projection_matrix(to_pixels)
        addon("ui.picking").draw_marks(
            picker, bpy.context.scene, np.zeros(2), np.array(picker.size)
        )
        np.save(
            path, np.array(target.read_color(0, 0, width, height, 4, 0, "UBYTE").to_list())[::-1]
        )
    screen.free()
    return str(path)

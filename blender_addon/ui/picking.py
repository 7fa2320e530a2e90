"""Pick Subject: clicks on the footage, and the outline that they give."""

from typing import ClassVar

import bpy
import numpy as np

from ..jobs.picker import Picker
from .drawing import ORANGE, draw_lines, ui_scale
from .footage_editor import FootageSession, ShowsFootage
from .operators import Action

_ADDED, _LEFT_OUT = (0.2, 1.0, 0.3), (1.0, 0.15, 0.15)
_PLUS = np.array([(-8, 0), (8, 0), (0, -8), (0, 8)])  # in pixels; its first line is a minus


class Session(FootageSession):
    KEYS = "Click: add    Ctrl+Click: leave out    Backspace: take back    Enter or Esc: done"

    def take(
        self, scene: bpy.types.Scene, event: bpy.types.Event, place: tuple[float, float] | None
    ) -> bool:
        is_press, is_command = event.value == "PRESS", event.ctrl or event.oskey
        if is_press and (event.type == "BACK_SPACE" or (event.type == "Z" and is_command)):
            self.picker.take_back(scene)
        elif is_press and place and event.type == "LEFTMOUSE":
            self.picker.add(scene, *place, not is_command)
        else:
            return False
        return True

    def status(self, scene: bpy.types.Scene) -> str:
        return self.picker.refresh(scene)

    def draw_over(self, scene: bpy.types.Scene, corner: np.ndarray, size: np.ndarray) -> None:
        draw_marks(self.picker, scene, corner, size)


def draw_marks(
    picker: Picker, scene: bpy.types.Scene, corner: np.ndarray, size: np.ndarray
) -> None:
    """The outline and the clicks, on a picture that has this place in the region."""
    if (outline := picker.outline(scene)) is not None:
        draw_lines(corner + size * outline, ORANGE)
    for click in picker.clicks(scene):
        shape, colour = (_PLUS, _ADDED) if click.is_subject else (_PLUS[:2], _LEFT_OUT)
        draw_lines(corner + size * picker.place(click) + ui_scale() * shape, colour)


class GEODGS_OT_pick_subject(ShowsFootage):
    """Click on the subject in the footage, if the trainer does not find the right one by itself"""

    bl_idname = "geodgs.pick_subject"
    bl_label = "Pick Subject"
    SESSION = Session


class GEODGS_OT_clear_clicks(Action):
    """Forget the clicks, so that the trainer finds the subject by itself"""

    bl_idname = "geodgs.clear_clicks"
    bl_label = "Clear Clicks"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    def act(self, context: bpy.types.Context) -> None:
        context.scene.geodgs.clicks.clear()


CLASSES = GEODGS_OT_pick_subject, GEODGS_OT_clear_clicks

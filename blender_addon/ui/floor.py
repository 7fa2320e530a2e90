"""Place Floor: four corners of a rectangle on the floor, dragged over the footage."""

from typing import ClassVar

import bpy
import numpy as np

from ..jobs.request import is_convex, stored_floor
from .drawing import ORANGE, draw_lines, ring
from .footage_editor import FootageSession, ShowsFootage
from .operators import Action

_START = np.array([(0.2, 0.9), (0.8, 0.9), (0.65, 0.65), (0.35, 0.65)])  # shares, from the top left
_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_HANDLE = 12 * _SQUARE - 6  # pixels


def floor_grid(corners: np.ndarray) -> np.ndarray | None:
    """The ends of a grid's lines, on the plane that they outline. None unless they are convex."""
    if not is_convex(corners):
        return None

    def from_basis(quad: np.ndarray) -> np.ndarray:
        points = np.c_[quad, np.ones(4)].T
        return points[:, :3] * np.linalg.solve(points[:, :3], points[:, 3])

    homography = from_basis(corners) @ np.linalg.inv(from_basis(_SQUARE))
    steps = np.linspace(-0.5, 1.5, 9)
    grid = np.stack([*np.meshgrid(steps, steps), np.ones((9, 9))], -1) @ homography.T
    lines = np.concatenate([np.stack([g[:-1], g[1:]], 2) for g in (grid, grid.swapaxes(0, 1))])
    ends = lines[(lines[..., 2] > 0.05).all(-1)].reshape(-1, 3)  # those in front of the camera
    return ends[:, :2] / ends[:, 2:]


class Session(FootageSession):
    KEYS = "Drag: move the nearest corner    Enter or Esc: done"
    _held: int | None = None  # the corner that is being dragged

    def begin(self, scene: bpy.types.Scene) -> None:
        if floor := stored_floor(scene.geodgs):
            scene.frame_current = self.picker.frames[min(floor[0], len(self.picker.frames) - 1)]

    def take(
        self, scene: bpy.types.Scene, event: bpy.types.Event, place: tuple[float, float] | None
    ) -> bool:
        settings, index, corners = scene.geodgs, self.picker.index(scene), self._corners(scene)
        if event.type == "LEFTMOUSE" and event.value == "RELEASE":
            self._held = None
        if place is None or index is None:
            return False
        pixel = np.array([place[0], 1 - place[1]]) * self.picker.size
        if event.type == "LEFTMOUSE" and event.value == "PRESS":
            self._held = int(np.linalg.norm(corners - pixel, axis=1).argmin())
        elif event.type != "MOUSEMOVE":
            return False
        if self._held is None:
            return False
        corners[self._held] = pixel
        settings.floor_source, settings.floor_index = settings.source, index
        settings.floor_corners = corners.ravel()
        return True

    def status(self, scene: bpy.types.Scene) -> str:
        floor, index = stored_floor(scene.geodgs), self.picker.index(scene)
        if index is None:
            return "This frame is not trained on"
        if not is_convex(self._corners(scene)):
            return "The corners must go round a rectangle, without crossing"
        if floor and floor[0] != index:
            return f"The floor was placed on frame {floor[0] + 1}. Drag a corner to use this one"
        return "Drag the corners onto a rectangle that lies on the floor"

    def draw_over(self, scene: bpy.types.Scene, corner: np.ndarray, size: np.ndarray) -> None:
        shares = self._corners(scene) / self.picker.size * (1, -1) + (0, 1)
        corners = corner + size * shares
        if (grid := floor_grid(corners)) is not None:
            draw_lines(grid, (1, 1, 1), width=1)
        draw_lines(np.concatenate([ring(corners), *(ring(c + _HANDLE) for c in corners)]), ORANGE)

    def _corners(self, scene: bpy.types.Scene) -> np.ndarray:
        floor = stored_floor(scene.geodgs)
        return np.reshape(floor[1], (4, 2)) if floor else _START * self.picker.size


class GEODGS_OT_place_floor(ShowsFootage):
    """Show the trainer where the floor is, if it does not find the right one by itself"""

    bl_idname = "geodgs.place_floor"
    bl_label = "Place Floor"
    SESSION = Session


class GEODGS_OT_clear_floor(Action):
    """Forget the placed floor, so that the trainer finds it by itself"""

    bl_idname = "geodgs.clear_floor"
    bl_label = "Clear Floor"
    bl_options: ClassVar[set[str]] = {"UNDO"}

    def act(self, context: bpy.types.Context) -> None:
        context.scene.geodgs.floor_source = ""


CLASSES = GEODGS_OT_place_floor, GEODGS_OT_clear_floor

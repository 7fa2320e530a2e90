"""An editor shows the footage and takes clicks, then turns back to what it was."""

from typing import Any, ClassVar

import bpy
import numpy as np

from ..errors import Problem
from ..jobs import environment, monitor
from ..jobs.picker import Picker, load_footage, shown_on
from ..jobs.request import read_pipeline

_FRAME_STRIP = 16  # pixels at the editor's foot, where a click changes the frame


class FootageSession:
    KEYS: ClassVar[str]  # for the status bar

    def __init__(self, context: bpy.types.Context) -> None:
        pipeline = read_pipeline(context.scene.geodgs, environment.required_python())
        facts = monitor.ask(pipeline.python, "info", str(pipeline.source))
        if facts is None or "problem" in facts:
            raise Problem(facts["problem"] if facts else "The footage is still being read")
        clip, area = load_footage(pipeline.source, facts), context.area
        size = facts["width"], facts["height"]
        self.picker = Picker(pipeline, size, shown_on(clip, facts))
        self.begin(context.scene)
        self.picker.go_to_start(context.scene)
        self._clip_name, self._area, self._editor = clip.name, area.as_pointer(), area.ui_type
        area.ui_type = "CLIP_EDITOR"
        space = area.spaces.active
        self._earlier_clip = space.clip.name if space.clip else ""
        space.clip, space.show_region_toolbar, space.show_region_ui = clip, False, False
        self._status, self._is_framed = "", False

    def begin(self, scene: bpy.types.Scene) -> None:
        """May choose the frame to show."""

    def take(
        self, scene: bpy.types.Scene, event: bpy.types.Event, place: tuple[float, float] | None
    ) -> bool:
        """Whether it used the event. `place` is the pointer's, in shares from the bottom left."""
        raise NotImplementedError

    def status(self, scene: bpy.types.Scene) -> str:
        raise NotImplementedError

    def draw_over(self, scene: bpy.types.Scene, corner: np.ndarray, size: np.ndarray) -> None:
        """On a picture that has this place in the region."""
        raise NotImplementedError

    def area(self, context: bpy.types.Context) -> bpy.types.Area | None:
        """None once the user has closed it, or has gone to another workspace."""
        areas = context.window.screen.areas if context.window else ()
        return next((a for a in areas if a.as_pointer() == self._area), None)

    def handle(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        area, scene, is_press = self.area(context), context.scene, event.value == "PRESS"
        clip = area.spaces.active.clip if area and area.type == "CLIP_EDITOR" else None
        if area is None or clip is None or clip.name != self._clip_name:
            return {"FINISHED"}
        region = next(region for region in area.regions if region.type == "WINDOW")
        if event.type == "TIMER":
            self._refresh(context, area, region)
            return {"PASS_THROUGH"}
        if is_press and event.type in ("RET", "NUMPAD_ENTER", "ESC"):
            return {"FINISHED"}
        x, y = event.mouse_x - region.x, event.mouse_y - region.y
        strip = _FRAME_STRIP * context.preferences.system.ui_scale
        is_over = 0 <= x < region.width and strip <= y < region.height
        place = region.view2d.region_to_view(x, y) if is_over and not event.alt else None
        if not self.take(scene, event, place):
            return {"PASS_THROUGH"}  # to pan, zoom and change the frame
        area.tag_redraw()
        return {"RUNNING_MODAL"}

    def _refresh(
        self, context: bpy.types.Context, area: bpy.types.Area, region: bpy.types.Region
    ) -> None:
        if not self._is_framed:  # only now has the editor a size
            with context.temp_override(area=area, region=region):
                bpy.ops.clip.view_all(fit_view=True)
            self._is_framed = True
        if (status := self.status(context.scene)) != self._status:
            self._status = status
            area.header_text_set(status)
            context.workspace.status_text_set(self.KEYS)
            area.tag_redraw()

    def draw(self) -> None:
        context = bpy.context
        if context.area.as_pointer() == self._area:
            place = context.region.view2d.view_to_region
            low, high = (np.array(place(corner, corner, clip=False)) for corner in (0, 1))
            self.draw_over(context.scene, low, high - low)

    def close(self, context: bpy.types.Context) -> None:
        self.picker.stop()
        context.workspace.status_text_set(None)
        if area := self.area(context):
            area.header_text_set(None)
            if area.type == "CLIP_EDITOR":
                area.spaces.active.clip = bpy.data.movieclips.get(self._earlier_clip)
                area.ui_type = self._editor
        if clip := bpy.data.movieclips.get(self._clip_name):
            bpy.data.movieclips.remove(clip)


class ShowsFootage(bpy.types.Operator):
    SESSION: ClassVar[type[FootageSession]]
    bl_options: ClassVar[set[str]] = {"UNDO"}
    _drawing: ClassVar[Any] = None

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.area is not None and cls._drawing is None and not monitor.is_busy()

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        try:
            self._session = self.SESSION(context)
        except Problem as problem:
            self.report({"ERROR"}, str(problem))
            return {"CANCELLED"}
        ShowsFootage._drawing = bpy.types.SpaceClipEditor.draw_handler_add(
            self._session.draw, (), "WINDOW", "POST_PIXEL"
        )
        self._timer = context.window_manager.event_timer_add(0.1, window=context.window)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        result = {"FINISHED"}  # also if it raises, which ends the operator
        try:
            result = self._session.handle(context, event)
        finally:
            if "FINISHED" in result:
                self.cancel(context)
                self._session.close(context)
        return result

    def cancel(self, context: bpy.types.Context) -> None:
        """Blender calls this as it closes the window or the file."""
        context.window_manager.event_timer_remove(self._timer)
        self.unregister()

    @classmethod
    def unregister(cls) -> None:
        if cls._drawing:
            bpy.types.SpaceClipEditor.draw_handler_remove(cls._drawing, "WINDOW")
        ShowsFootage._drawing = None

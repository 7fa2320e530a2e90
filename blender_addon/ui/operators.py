"""What the add-on's operators share."""

from typing import ClassVar

import bpy

from ..errors import Problem


class Action(bpy.types.Operator):
    """An operator whose `act` may raise Problem, which the user then reads."""

    def act(self, context: bpy.types.Context) -> None:
        raise NotImplementedError

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            self.act(context)
        except Problem as problem:
            self.report({"ERROR"}, str(problem))
            return {"CANCELLED"}
        return {"FINISHED"}

    def conclude(self, summary: str, warnings: list[str]) -> None:
        # One report, because the status bar shows only the last.
        self.report({"WARNING" if warnings else "INFO"}, ". ".join([summary, *warnings]))


class SceneAction(Action):
    bl_options: ClassVar[set[str]] = {"REGISTER", "UNDO"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        # Undo in an edit mode would not record the changes.
        cls.poll_message_set("Switch to Object Mode first")
        return bool(context.mode == "OBJECT")

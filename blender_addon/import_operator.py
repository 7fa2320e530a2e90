"""File > Import > geodgs Bake."""

from pathlib import Path
from typing import ClassVar

import bpy
from bpy.props import BoolProperty, IntProperty, StringProperty

from .bake import BakeError, read_bake
from .importer import add_bake, mismatches


class GEODGS_OT_import_bake(bpy.types.Operator):
    """Put a baked sequence of Gaussian splats on the timeline"""

    bl_idname = "geodgs.import_bake"
    bl_label = "Import geodgs Bake"
    bl_options: ClassVar[set[str]] = {"REGISTER", "UNDO"}

    # Blender declares properties as annotations, which are not types.
    filepath: StringProperty(  # type: ignore[valid-type]
        name="Bake",
        description="The bake's folder, its manifest.json or any of its frame files",
        subtype="FILE_PATH",
        options={"HIDDEN"},
    )
    filter_glob: StringProperty(  # type: ignore[valid-type]
        default="*.json;*.ply", options={"HIDDEN"}
    )
    start_frame: IntProperty(  # type: ignore[valid-type]
        name="Start Frame",
        description="Scene frame that shows the first baked frame (default: the scene's start)",
        options={"SKIP_SAVE"},
    )
    add_camera: BoolProperty(  # type: ignore[valid-type]
        name="Add Camera", description="Add the footage's camera, animated", default=True
    )

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        # Undo in an edit mode would not record the new objects.
        cls.poll_message_set("Switch to Object Mode first")
        return bool(context.mode == "OBJECT")

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        self._default_start_frame(context.scene)
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: bpy.types.Context) -> set[str]:
        self._default_start_frame(context.scene)
        try:
            bake = read_bake(Path(bpy.path.abspath(self.filepath)))
        except BakeError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        add_bake(context, bake, self.start_frame, self.add_camera)

        end_frame = bake.scene_frame(bake.frames[-1], self.start_frame)
        camera = bake.frames[0].camera
        summary = (
            f"Imported {bake.name} on frames {self.start_frame} to {end_frame} "
            f"(shot at {camera.width} x {camera.height})"
        )
        # One report, because the status bar shows only the last.
        notes = mismatches(context.scene, bake)
        self.report({"WARNING" if notes else "INFO"}, ". ".join([summary, *notes]))
        return {"FINISHED"}

    def _default_start_frame(self, scene: bpy.types.Scene) -> None:
        if not self.properties.is_property_set("start_frame"):
            self.start_frame = scene.frame_start


def _draw_menu_entry(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    menu.layout.operator(GEODGS_OT_import_bake.bl_idname, text="geodgs Bake")


def register() -> None:
    bpy.utils.register_class(GEODGS_OT_import_bake)
    bpy.types.TOPBAR_MT_file_import.append(_draw_menu_entry)


def unregister() -> None:
    bpy.types.TOPBAR_MT_file_import.remove(_draw_menu_entry)
    bpy.utils.unregister_class(GEODGS_OT_import_bake)

"""The operators for a sequence: import it, find its files again, and set up its shot."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

from dataclasses import replace

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty

from ..errors import Problem
from ..io.sources import open_bake
from ..nodes.splats import HAS_NATIVE_SPLATS
from ..paths import absolute
from ..scene import bake_links, rig
from ..scene.importer import add_bake, remarks
from ..scene.shot import set_up_shot
from .operators import SceneAction


def _required_root(context: bpy.types.Context) -> bpy.types.Object:
    root = rig.active_root(context)
    if root is None:
        raise Problem("Select a splat sequence first")
    return root


class _PicksBake:
    """Blender takes properties only from base classes that are not its own."""

    filepath: StringProperty(
        name="Bake",
        description="A bake's folder or any file in it, or one PLY file of a sequence",
        subtype="FILE_PATH",
        options={"HIDDEN"},
    )
    filter_glob: StringProperty(default="*.json;*.ply;*.usdc", options={"HIDDEN"})

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}


class GEODGS_OT_import_bake(_PicksBake, SceneAction):
    """Put a geodgs bake, or another tool's PLY sequence, on the timeline"""

    bl_idname = "geodgs.import_bake"
    bl_label = "Import Splats"

    title: StringProperty(
        name="Name", description="If empty, the run's or the files' name", options={"SKIP_SAVE"}
    )
    start_frame: IntProperty(
        name="Start Frame",
        description="Scene frame that shows the first frame (default: the scene's start)",
        options={"SKIP_SAVE"},
    )
    up: EnumProperty(
        name="Up",
        description="The direction that is up in the files",
        items=[
            ("AUTO", "Automatic", "As the bake says; -Y for other tools' files"),
            *((axis, axis, "") for axis in rig.UPRIGHT_X_ROTATION),
        ],
    )
    add_camera: BoolProperty(
        name="Add Camera", description="Add the footage's camera, animated", default=True
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        self._default_start_frame(context.scene)
        return super().invoke(context, event)

    def act(self, context: bpy.types.Context) -> None:
        self._default_start_frame(context.scene)
        bake = open_bake(absolute(self.filepath))
        bake = replace(bake, name=self.title or bake.name)
        up = bake.up if self.up == "AUTO" else self.up
        add_bake(context, bake, self.start_frame, up, self.add_camera)
        frames = f"{self.start_frame} to {self.start_frame + bake.length - 1}"
        self.conclude(f"Imported {bake.name} on frames {frames}", remarks(context.scene, bake))

    def _default_start_frame(self, scene: bpy.types.Scene) -> None:
        if not self.properties.is_property_set("start_frame"):
            self.start_frame = scene.frame_start


class GEODGS_OT_locate_files(_PicksBake, SceneAction):
    """Point this sequence at the place that its files have moved to"""

    bl_idname = "geodgs.locate_files"
    bl_label = "Locate Files"

    def act(self, context: bpy.types.Context) -> None:
        bake_links.relocate(_required_root(context), open_bake(absolute(self.filepath)))


class GEODGS_OT_set_up_shot(SceneAction):
    """Match the scene's camera, output and compositor to this sequence, and add shadow catchers"""

    bl_idname = "geodgs.set_up_shot"
    bl_label = "Set Up Shot"

    def act(self, context: bpy.types.Context) -> None:
        root = _required_root(context)
        footage = None
        if root.geodgs.mode == "ORIGINAL":
            if not root.geodgs.footage:
                raise Problem("Choose the original footage first")
            footage = absolute(root.geodgs.footage)
        self.conclude(f"Set up the shot for {root.name}", set_up_shot(context, root, footage))
        view = context.space_data
        if view and view.type == "VIEW_3D" and context.scene.camera:
            view.region_3d.view_perspective = "CAMERA"
            if not HAS_NATIVE_SPLATS and view.shading.type == "SOLID":  # which draws quads grey
                view.shading.type = "MATERIAL"


def draw_import_entry(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    menu.layout.operator(GEODGS_OT_import_bake.bl_idname, text="Splat Sequence (geodgs, .ply)")


CLASSES = GEODGS_OT_import_bake, GEODGS_OT_locate_files, GEODGS_OT_set_up_shot

"""The operators for a sequence: import it, find its files, copy it, set up its shot, export it."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

from dataclasses import replace
from typing import ClassVar

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty

from ..errors import Problem
from ..io.sources import open_bake
from ..jobs import exporting
from ..nodes.splats import HAS_NATIVE_SPLATS
from ..paths import absolute
from ..scene import bake_links, rig, sequence
from ..scene.importer import add_bake, remarks
from ..scene.plates import clean_bake
from ..scene.shot import set_up_shot
from .operators import SceneAction


def required_root(context: bpy.types.Context) -> bpy.types.Object:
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
        bake_links.relocate(required_root(context), open_bake(absolute(self.filepath)))


class SequenceAction(SceneAction):
    """Acts on the active sequence, which it first brings up to date."""

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        raise NotImplementedError

    def act(self, context: bpy.types.Context) -> None:
        root = required_root(context)
        bake_links.bake_of(root)  # so that nothing is changed if files are missing
        sequence.update(root)
        self.act_on(context, root)


class GEODGS_OT_update_sequence(SequenceAction):
    """Build this sequence's nodes and drivers again, with today's controls"""

    bl_idname = "geodgs.update_sequence"
    bl_label = "Update Sequence"

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        self.conclude(f"{root.name} is up to date", [])


class GEODGS_OT_duplicate(SequenceAction):
    """Make a copy that has its own timing, clean-up and look. Its static layer starts hidden"""

    bl_idname = "geodgs.duplicate"
    bl_label = "Duplicate"

    delay: IntProperty(name="Delay", description="Frames by which the copy is later", default=10)

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        rig.select_only(context.view_layer, sequence.duplicate(root, self.delay))


class GEODGS_OT_set_up_shot(SequenceAction):
    """Match the scene's camera, output and compositor to this sequence, and add shadow catchers"""

    bl_idname = "geodgs.set_up_shot"
    bl_label = "Set Up Shot"

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        self.conclude(f"Set up the shot for {root.name}", set_up(context, root))


def set_up(context: bpy.types.Context, root: bpy.types.Object) -> list[str]:
    """As the panel's settings ask. Returns warnings."""
    settings, bake, notes = root.geodgs, bake_links.bake_of(root), []
    if settings.mode == "ORIGINAL" and not (settings.footage or bake.views):
        raise Problem("Choose the original footage first")
    is_clean = settings.clean_plate and settings.mode != "SUBJECT"
    cleaned = clean_bake(bake) if is_clean else None
    if is_clean and cleaned is None:
        exporting.start_clean_plate(root)
        notes.append("The clean plate is being made, and will then be switched in")
    notes += set_up_shot(context, root, settings.mode, absolute(settings.footage), cleaned)
    view = context.space_data
    if view and view.type == "VIEW_3D" and context.scene.camera:
        view.region_3d.view_perspective = "CAMERA"
        if not HAS_NATIVE_SPLATS and view.shading.type == "SOLID":  # which draws quads grey
            view.shading.type = "MATERIAL"
    return notes


class GEODGS_OT_export(SequenceAction):
    """Write the sequence, cleaned up and graded, for a browser or for other splat tools"""

    bl_idname = "geodgs.export"
    bl_label = "Export"
    bl_options: ClassVar[set[str]] = {"UNDO"}  # with no redo panel, which would export again

    def act_on(self, context: bpy.types.Context, root: bpy.types.Object) -> None:
        exporting.start_export(context.scene, root)


def draw_import_entry(menu: bpy.types.Menu, context: bpy.types.Context) -> None:
    menu.layout.operator(GEODGS_OT_import_bake.bl_idname, text="Splat Sequence (geodgs, .ply)")


CLASSES = (
    GEODGS_OT_import_bake,
    GEODGS_OT_locate_files,
    GEODGS_OT_update_sequence,
    GEODGS_OT_duplicate,
    GEODGS_OT_set_up_shot,
    GEODGS_OT_export,
)

"""The sidebar's panels for a sequence that is on the timeline."""

from typing import ClassVar

import bpy

from ..jobs import monitor
from ..nodes.splats import HAS_NATIVE_SPLATS
from ..nodes.tree import get_input, input_slot
from ..scene import bake_links, cleanup, rig, sequence, timing
from ..scene.playback import CLEANUP, LOOK
from .cleanup_operators import chosen_layers
from .sequence_operators import required_root
from .widgets import Layout, Panel, draw_job, paragraph

_SHAPES = {"BOX": "MESH_CUBE", "SPHERE": "MESH_UVSPHERE", "SELECTED": "MESH_MONKEY"}


def _control(layout: Layout, owner: bpy.types.Object, name: str, label: str = "") -> None:
    layout.prop(owner, f'["{name}"]', text=label or name.replace("_", " ").title())


class GEODGS_PT_sequence(Panel):
    bl_label = "Splat Sequence"

    def draw(self, context: bpy.types.Context) -> None:
        root, layout = rig.active_root(context), self.layout
        if root is None:
            if rig.roots(context.scene):
                layout.label(text="Select a sequence")
            layout.operator("geodgs.import_bake", icon="IMPORT")
            return
        row = layout.row()
        row.label(text=root.name, icon="OUTLINER_OB_POINTCLOUD", translate=False)
        row.operator("geodgs.duplicate", icon="DUPLICATE")
        if problem := bake_links.problems.get(root.name):
            paragraph(layout, problem, "ERROR")
            layout.operator("geodgs.locate_files", icon="FILE_FOLDER")
        if not sequence.is_current(root):
            text = "An earlier add-on or another Blender made this. Update it to edit or copy it"
            paragraph(layout, text, "INFO")
            layout.operator("geodgs.update_sequence", icon="FILE_REFRESH")
        self._draw_shot(root.geodgs)
        form = self.form()
        _control(form, root, "density", "Viewport")
        for layer in rig.layers(root):
            row = layout.row(align=True)
            row.label(text=f"{layer[rig.ROLE].title()} layer")
            row.prop(layer, "hide_viewport", text="", emboss=False)
            row.prop(layer, "hide_render", text="", emboss=False)
        if not HAS_NATIVE_SPLATS and context.space_data.shading.type in ("SOLID", "WIREFRAME"):
            paragraph(layout, "Material Preview shows the splats' colours", "INFO")

    def _draw_shot(self, settings: bpy.types.PropertyGroup) -> None:
        form = self.form()
        form.prop(settings, "mode")
        if settings.mode == "ORIGINAL":
            form.prop(settings, "footage")
        if settings.mode != "SUBJECT":
            form.prop(settings, "clean_plate")
        draw_job(self.layout, "clean plate")
        row = self.layout.row()
        row.scale_y = 1.4
        row.operator("geodgs.set_up_shot", icon="VIEW_CAMERA")


class _Part(Panel):
    bl_parent_id = "GEODGS_PT_sequence"
    bl_options: ClassVar[set[str]] = {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        root = rig.active_root(context)
        return root is not None and sequence.is_current(root) and bool(rig.layers(root))

    def table_row(self, label: str) -> Layout:
        """To hold a cell for each layer."""
        split = self.layout.split(factor=0.36)
        split.label(text=label)
        return split.row(align=True)

    def table_head(self, layers: list[bpy.types.Object]) -> None:
        row = self.table_row("")
        for layer in layers:
            row.label(text=layer[rig.ROLE].title())


class GEODGS_PT_time(_Part):
    bl_label = "Time"

    def draw(self, context: bpy.types.Context) -> None:
        root, form = required_root(context), self.form()
        plain = form.column()
        plain.active = root["source_frame"] <= 0 or bool(timing.curves(root, "speed"))
        for name in "start_frame", "speed":
            _control(plain, root, name)
        _control(form, root, "source_frame")
        if timing.ORBIT in root:
            _control(form, root, timing.ORBIT)
        _control(form, root, "ends", "At the Ends")
        _control(form, root, "whole_frames")
        row = self.layout.row(align=True)
        row.operator("geodgs.freeze", icon="FREEZE")
        row.operator("geodgs.ramp", icon="IPO_EASE_OUT")
        self.layout.operator("geodgs.bullet_time", icon="ORIENTATION_GIMBAL")


class GEODGS_PT_cleanup(_Part):
    bl_label = "Clean-up"

    def draw(self, context: bpy.types.Context) -> None:
        root, layout = required_root(context), self.layout
        layers, chosen = rig.layers(root), chosen_layers(root)
        if len(layers) > 1:
            layout.row().prop(root.geodgs, "layer", expand=True)
        for action in cleanup.ACTIONS:
            row = layout.row(align=True)
            row.label(text=action)
            for shape, icon in _SHAPES.items():
                button = row.operator("geodgs.add_volume", text="", icon=icon)
                button.action, button.shape = action.upper(), shape
            for name in sorted({v.name for item in chosen for v in cleanup.volumes(item, action)}):
                row = layout.row(align=True)
                row.label(text=name, icon="DOT", translate=False)
                row.operator("geodgs.remove_volume", text="", icon="X", emboss=False).name = name
        row = layout.row(align=True)
        row.operator("geodgs.lasso", icon="SELECT_SUBTRACT")
        if any(get_input(layer.modifiers[CLEANUP], "Lassoed") for layer in chosen):
            row.operator("geodgs.restore_lassoed", icon="LOOP_BACK")
        self.table_head(layers)
        for name in "Min Opacity", "Min Size", "Max Size":
            row = self.table_row(name)
            for layer in layers:
                row.prop(*input_slot(layer.modifiers[CLEANUP], name), text="")
        for layer in rig.parts(root, "moving"):
            layout.prop(*input_slot(layer.modifiers[CLEANUP], "Subject Only"), text="Subject Only")
        _control(layout, root, "crop", "Crop to Box")


class GEODGS_PT_look(_Part):
    bl_label = "Look"

    def draw(self, context: bpy.types.Context) -> None:
        layers = rig.layers(required_root(context))
        self.table_head(layers)
        for name in LOOK:
            row = self.table_row(name.title())
            for layer in layers:
                row.prop(layer, f'["{name}"]', text="")
        if HAS_NATIVE_SPLATS and context.space_data.shading.type in ("SOLID", "WIREFRAME"):
            paragraph(self.layout, "Material Preview shows the look", "INFO")


class GEODGS_PT_export(_Part):
    bl_label = "Export"

    def draw(self, context: bpy.types.Context) -> None:
        settings, form = required_root(context).geodgs, self.form()
        form.prop(settings, "export_format")
        form.prop(settings, "export_folder", placeholder="Beside the bake")
        form.prop(settings, "run", placeholder="Automatic")
        self.layout.operator("geodgs.export", icon="EXPORT")
        draw_job(self.layout, "export")
        if (job := monitor.job) and job.kind == "export" and job.result:
            button = self.layout.operator("wm.path_open", text="Open Folder", icon="FILE_FOLDER")
            button.filepath = str(job.result)


CLASSES = GEODGS_PT_sequence, GEODGS_PT_time, GEODGS_PT_cleanup, GEODGS_PT_look, GEODGS_PT_export

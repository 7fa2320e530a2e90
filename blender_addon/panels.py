"""The sidebar's geodgs tab, and the add-on's preferences."""

import shutil
import textwrap
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import bpy

from . import bake_links, environment, monitor, rig, training
from .job import Job
from .playback import HAS_NATIVE_SPLATS

Layout: TypeAlias = bpy.types.UILayout
_CHARACTER_WIDTH, _MARGINS = 6.3, 75  # pixels at an interface scale of 1
_REMARKS = 4
_CANCELLED = {"training": "Cancelled. Resume goes on from here", "set-up": "Set-up was cancelled"}


def _paragraph(layout: Layout, text: str, icon: str = "NONE") -> None:
    """Labels do not wrap by themselves."""
    pixels = bpy.context.region.width / bpy.context.preferences.system.ui_scale - _MARGINS
    column = layout.column(align=True)
    column.scale_y, column.alert = 0.8, icon == "ERROR"
    for line in textwrap.wrap(text, max(12, int(pixels / _CHARACTER_WIDTH))):
        column.label(text=line, icon=icon, translate=False)
        icon = "NONE" if icon == "NONE" else "BLANK1"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(10, round(count / 1e6, -1)):.0f} MB"


def _draw_job(layout: Layout, kind: str) -> None:
    job = monitor.job
    if job is None or job.kind != kind:
        return
    box = layout.box()
    if job.state == "running":
        _draw_progress(box, job)
    elif job.state == "cancelled":
        _paragraph(box, _CANCELLED[kind], "PAUSE")
    elif job.state == "failed":
        _paragraph(box, job.message, "ERROR")
        box.operator("geodgs.show_log", icon="TEXT")
    else:
        _paragraph(box, job.message, "CHECKMARK")
    for remark in job.remarks[-_REMARKS:]:
        _paragraph(box, remark, "INFO")


def _draw_progress(layout: Layout, job: Job) -> None:
    text = "Saving the work" if job.is_cancelling else job.stage
    share = "" if job.fraction is None else f": {job.fraction:.0%}"
    layout.progress(text=text + share, factor=job.fraction or 0)
    row = layout.row()  # above all that comes and goes, so that it never moves under the mouse
    row.operator("geodgs.cancel", text="Stop Now" if job.is_cancelling else "Cancel", icon="X")
    row.operator("geodgs.show_log", icon="TEXT")
    if (left := job.seconds_left) is not None:
        amount = f"{left / 60:.0f} min" if left >= 90 else f"{left:.0f} s"
        layout.label(text=f"About {amount} left", icon="TIME")
    if icon := monitor.preview_icon():
        layout.template_icon(icon, scale=11)


def _draw_set_up(layout: Layout, label: str) -> None:
    _draw_job(layout, "set-up")
    if monitor.is_busy():
        return
    if reason := environment.why_no_set_up():
        _paragraph(layout, reason, "INFO")
        if not (bpy.app.online_access or bpy.app.online_access_override):
            layout.prop(bpy.context.preferences.system, "use_online_access")
    row = layout.row()
    row.enabled, row.scale_y = reason is None, 1.4
    row.operator("geodgs.set_up_trainer", text=label, icon="IMPORT")


def _draw_device(layout: Layout, python: Path, wanted: str = "auto") -> None:
    health = monitor.ask(python, "doctor")
    if health is None:
        layout.label(text="Checking the trainer", icon="SORTTIME")
    elif health.get("problem"):
        _paragraph(layout, health["problem"], "ERROR")
    elif wanted == "cuda" and health["device"] != "cuda":
        _paragraph(layout, "The trainer found no GPU", "ERROR")
    elif wanted in ("auto", health["device"]):
        _paragraph(layout, health["device_name"], "MEMORY")


def _draw_disk(layout: Layout, settings: bpy.types.PropertyGroup, facts: dict[str, Any]) -> None:
    output = training.output_folder(settings)
    assert output
    needed = training.disk_bytes(settings, facts)
    existing = next((path for path in (output, *output.parents) if path.exists()), None)
    free = shutil.disk_usage(existing).free if existing else 0
    text = f"{output.name} will take about {_size(needed)}; {_size(free)} is free"
    _paragraph(layout, text, "DISK_DRIVE" if needed < free else "ERROR")


def draw_preferences(preferences: bpy.types.AddonPreferences, context: bpy.types.Context) -> None:
    layout, python = preferences.layout, environment.trainer_python()
    layout.use_property_split = True
    layout.prop(preferences, "environment")
    if not preferences.environment:
        layout.prop(preferences, "torch_backend")
        _draw_set_up(layout, "Set Up Trainer Again" if python else "Set Up Trainer")
    if python:
        _draw_device(layout, python)
    layout.label(text="To train, open the 3D Viewport's sidebar (N) and its geodgs tab")


class _Panel(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "geodgs"

    def form(self) -> Layout:
        column = self.layout.column()
        column.use_property_split, column.use_property_decorate = True, False
        return column


class GEODGS_PT_train(_Panel):
    bl_label = "Train from Footage"

    def draw(self, context: bpy.types.Context) -> None:
        python = environment.trainer_python()
        if python is None:
            text = "The trainer is a separate download: about 0.5 GB, or 4 GB for a GPU."
            _paragraph(self.layout, text)
            self.form().prop(environment.preferences(), "torch_backend", text="PyTorch")
            _draw_set_up(self.layout, "Set Up Trainer")
            return
        if not monitor.is_busy():
            self._draw_settings(context.scene.geodgs, python)
            self._draw_buttons(context.scene.geodgs)
        _draw_job(self.layout, "training")

    def _draw_settings(self, settings: bpy.types.PropertyGroup, python: Path) -> None:
        form, source = self.form(), training.source_path(settings)
        form.prop(settings, "source")
        facts = monitor.ask(python, "info", str(source)) if source else None
        if facts and "problem" in facts:
            _paragraph(form, facts["problem"], "ERROR")
            facts = None
        elif facts:
            text = "{frames} frames, {width} x {height}, {fps:.4g} fps".format(**facts)
            _paragraph(form, text, "SEQUENCE")
        form.prop(settings, "use_range")
        if settings.use_range:
            pair = form.column(align=True)
            pair.prop(settings, "first")
            pair.prop(settings, "last")
        form.prop(settings, "masks")
        if settings.masks != "NONE":
            form.prop(settings, "mask" if settings.masks == "MASK" else "mask_folder")
        if bpy.data.movieclips:
            form.prop(settings, "solved_clip")
        form.prop(settings, "quality")
        form.prop(settings, "device")
        _draw_device(form, python, settings.device)
        form.prop(settings, "output", placeholder="Automatic")
        if facts:
            _draw_disk(form, settings, facts)
        header, body = form.panel("geodgs_advanced", default_closed=True)
        header.label(text="Advanced")
        for name in ("steps", "max_size", "subject_distance") if body else ():
            body.prop(settings, name)

    def _draw_buttons(self, settings: bpy.types.PropertyGroup) -> None:
        row = self.layout.row()
        row.scale_y, row.enabled = 1.4, bool(settings.source)
        if training.has_run(settings):
            row.operator("geodgs.train", text="Resume", icon="PLAY").resume = True
            row.operator("geodgs.train", text="Train Again").overwrite = True
        else:
            row.operator("geodgs.train", icon="PLAY")


class GEODGS_PT_sequence(_Panel):
    bl_label = "Splat Sequence"
    _CONTROLS: ClassVar[dict[str, str]] = {
        "start_frame": "Start Frame",
        "speed": "Speed",
        "ends": "At the Ends",
        "density": "Viewport",
        "crop": "Crop to Box",
    }

    def draw(self, context: bpy.types.Context) -> None:
        root = rig.active_root(context)
        if root is None:
            if rig.roots(context.scene):
                self.layout.label(text="Select a sequence")
            self.layout.operator("geodgs.import_bake", icon="IMPORT")
            return
        self.layout.label(text=root.name, icon="OUTLINER_OB_POINTCLOUD", translate=False)
        if problem := bake_links.problems.get(root.name):
            _paragraph(self.layout, problem, "ERROR")
            self.layout.operator("geodgs.locate_files", icon="FILE_FOLDER")
        form = self.form()
        form.row().prop(root.geodgs, "mode", expand=True)
        if root.geodgs.mode == "ORIGINAL":
            form.prop(root.geodgs, "footage")
        row = self.layout.row()
        row.scale_y = 1.4
        row.operator("geodgs.set_up_shot", icon="VIEW_CAMERA")
        form = self.form()
        for name, label in self._CONTROLS.items():
            form.prop(root, f'["{name}"]', text=label)
        for layer in rig.parts(root, "moving", "static"):
            row = self.layout.row(align=True)
            row.label(text=f"{layer[rig.ROLE].title()} layer")
            row.prop(layer, "hide_viewport", text="", emboss=False)
            row.prop(layer, "hide_render", text="", emboss=False)
        if not HAS_NATIVE_SPLATS and context.space_data.shading.type in ("SOLID", "WIREFRAME"):
            _paragraph(self.layout, "Material Preview shows the splats' colours", "INFO")


CLASSES = GEODGS_PT_train, GEODGS_PT_sequence

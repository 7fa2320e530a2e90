"""The sidebar's panel for training."""

import shutil
from pathlib import Path
from typing import Any

import bpy

from .. import extension
from ..jobs import environment, monitor, request
from ..jobs.disk import disk_bytes
from .widgets import Layout, Panel, draw_device, draw_job, draw_set_up, paragraph, size_text

_ADVANCED = "steps", "max_size", "camera_motion", "subject_distance", "depth_folder"


def _draw_disk(layout: Layout, settings: bpy.types.PropertyGroup, facts: dict[str, Any]) -> None:
    output = request.output_folder(settings)
    assert output
    needed = disk_bytes(settings, facts)
    existing = next((path for path in (output, *output.parents) if path.exists()), None)
    free = shutil.disk_usage(existing).free if existing else 0
    text = f"{output.name} will take about {size_text(needed)}; {size_text(free)} is free"
    paragraph(layout, text, "DISK_DRIVE" if needed < free else "ERROR")


def _draw_picking(layout: Layout, clicks: int) -> None:
    row = layout.row(align=True)
    row.operator("geodgs.pick_subject", icon="EYEDROPPER")
    if clicks:
        row.operator("geodgs.clear_clicks", text="", icon="X")
    text = f"{clicks} click{'s' * (clicks > 1)} will guide the trainer"
    paragraph(layout, text if clicks else "Optional: the trainer finds the subject by itself")


def _draw_floor(layout: Layout, settings: bpy.types.PropertyGroup) -> None:
    row = layout.row(align=True)
    row.operator("geodgs.place_floor", icon="VIEW_PERSPECTIVE")
    if floor := request.stored_floor(settings):
        row.operator("geodgs.clear_floor", text="", icon="X")
        paragraph(layout, f"The floor is placed on frame {floor[0] + 1}")


class GEODGS_PT_train(Panel):
    bl_label = "Train from Footage"

    def draw(self, context: bpy.types.Context) -> None:
        python = environment.trainer_python()
        if python is None:
            text = "The trainer is a separate download: about 0.5 GB, or 4 GB for a GPU."
            paragraph(self.layout, text)
            self.form().prop(extension.preferences(), "torch_backend", text="PyTorch")
            draw_set_up(self.layout, "Set Up Trainer")
            return
        if not monitor.is_busy():
            self._draw_settings(context.scene.geodgs, python)
            self._draw_buttons(context.scene.geodgs)
        elif monitor.job and monitor.job.kind == "outline":
            paragraph(self.layout, "Finding the outline", "SORTTIME")
        draw_job(self.layout, "training")

    def _draw_settings(self, settings: bpy.types.PropertyGroup, python: Path) -> None:
        form, source = self.form(), request.source_path(settings)
        form.prop(settings, "source")
        facts = monitor.ask(python, "info", str(source)) if source else None
        if facts and "problem" in facts:
            paragraph(form, facts["problem"], "ERROR")
            facts = None
        elif facts:
            facts = request.at_scene_rate(facts, settings.id_data)
            text = "{frames} frames, {width} x {height}, {fps:.4g} fps".format(**facts)
            cameras = f"{facts['cameras']} cameras, " if facts["kind"] == "rig" else ""
            paragraph(form, cameras + text, "SEQUENCE")
        if (facts and facts["kind"] == "rig") or settings.test_cameras:
            form.prop(settings, "test_cameras")
        form.prop(settings, "use_range")
        if settings.use_range:
            pair = form.column(align=True)
            pair.prop(settings, "first")
            pair.prop(settings, "last")
        form.prop(settings, "masks")
        if settings.masks != "NONE":
            form.prop(settings, "mask" if settings.masks == "MASK" else "mask_folder")
        elif facts and facts["kind"] in request.CLIP_KINDS:
            _draw_picking(form, len(request.stored_clicks(settings)))
        if not settings.solved_clip:
            is_clip = facts and facts["kind"] in request.CLIP_KINDS
            if is_clip:
                _draw_floor(form, settings)
            if is_clip or settings.subject_height:  # or it could not be taken back for a dataset
                form.prop(settings, "subject_height")
        if bpy.data.movieclips:
            form.prop(settings, "solved_clip")
        form.prop(settings, "quality")
        form.prop(settings, "device")
        draw_device(form, python, settings.device)
        form.prop(settings, "output", placeholder="Automatic")
        if facts:
            _draw_disk(form, settings, facts)
        header, body = form.panel("geodgs_advanced", default_closed=True)
        header.label(text="Advanced")
        for name in _ADVANCED if body else ():
            row = body.row()
            row.active = name != "subject_distance" or not request.has_height(settings)
            row.prop(settings, name)

    def _draw_buttons(self, settings: bpy.types.PropertyGroup) -> None:
        row = self.layout.row()
        row.scale_y, row.enabled = 1.4, bool(settings.source)
        if request.has_run(settings):
            row.operator("geodgs.train", text="Resume", icon="PLAY").resume = True
            row.operator("geodgs.train", text="Train Again").overwrite = True
        else:
            row.operator("geodgs.train", icon="PLAY")


CLASSES = (GEODGS_PT_train,)

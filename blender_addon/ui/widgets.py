"""What the panels and the preferences are drawn from."""

import textwrap
from pathlib import Path
from typing import TypeAlias

import bpy

from ..jobs import environment, monitor, requirements
from ..jobs.job import Job

Layout: TypeAlias = bpy.types.UILayout
_CHARACTER_WIDTH, _MARGINS = 6.3, 75  # pixels at an interface scale of 1
_REMARKS = 4
_CANCELLED = {"training": "Cancelled. Resume goes on from here", "set-up": "Set-up was cancelled"}


class Panel(bpy.types.Panel):
    bl_space_type, bl_region_type, bl_category = "VIEW_3D", "UI", "geodgs"

    def form(self) -> Layout:
        column = self.layout.column()
        column.use_property_split, column.use_property_decorate = True, False
        return column


def paragraph(layout: Layout, text: str, icon: str = "NONE") -> None:
    """Labels do not wrap by themselves."""
    pixels = bpy.context.region.width / bpy.context.preferences.system.ui_scale - _MARGINS
    column = layout.column(align=True)
    column.scale_y, column.alert = 0.8, icon == "ERROR"
    for line in textwrap.wrap(text, max(12, int(pixels / _CHARACTER_WIDTH))):
        column.label(text=line, icon=icon, translate=False)
        icon = "NONE" if icon == "NONE" else "BLANK1"


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(10, round(count / 1e6, -1)):.0f} MB"


def draw_job(layout: Layout, kind: str) -> None:
    job = monitor.job
    if job is None or job.kind != kind:
        return
    box = layout.box()
    if job.state == "running":
        _draw_progress(box, job)
    elif job.state == "cancelled":
        paragraph(box, _CANCELLED.get(kind, "Cancelled"), "PAUSE")
    elif job.state == "failed":
        paragraph(box, job.message, "ERROR")
        box.operator("geodgs.show_log", icon="TEXT")
    else:
        paragraph(box, job.message, "CHECKMARK")
    for remark in job.remarks[-_REMARKS:]:
        paragraph(box, remark, "INFO")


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


def draw_set_up(layout: Layout, label: str) -> None:
    draw_job(layout, "set-up")
    if monitor.is_busy():
        return
    if reason := environment.why_no_set_up():
        paragraph(layout, reason, "INFO")
        if requirements.lacks_cpp_runtime():
            link = layout.operator("wm.url_open", text="Open Microsoft's Page", icon="URL")
            link.url = requirements.RUNTIME_PAGE
        elif not (bpy.app.online_access or bpy.app.online_access_override):
            layout.prop(bpy.context.preferences.system, "use_online_access")
    row = layout.row()
    row.enabled, row.scale_y = reason is None, 1.4
    row.operator("geodgs.set_up_trainer", text=label, icon="IMPORT")


def draw_device(layout: Layout, python: Path, wanted: str = "auto") -> None:
    health = monitor.ask(python, "doctor")
    unsupported = health and health.get("unsupported")  # why a graphics card cannot be used
    if health is None:
        layout.label(text="Checking the trainer", icon="SORTTIME")
    elif health.get("problem"):
        paragraph(layout, health["problem"], "ERROR")
    elif wanted == "cuda" and health["device"] != "cuda":
        paragraph(layout, unsupported or "The trainer found no GPU", "ERROR")
    elif wanted in ("auto", health["device"]):
        paragraph(layout, health["device_name"], "MEMORY")
        if unsupported and wanted == "auto":
            paragraph(layout, unsupported, "INFO")

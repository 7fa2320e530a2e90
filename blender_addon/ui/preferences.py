"""The add-on's preferences, which belong to the user and not to a .blend."""

# Blender declares properties as annotations, which are not types.
# mypy: disable-error-code="valid-type"

import bpy
from bpy.props import EnumProperty, StringProperty

from .. import extension
from ..jobs import environment, monitor
from .widgets import draw_device, draw_set_up


class Preferences(bpy.types.AddonPreferences):
    bl_idname = extension.NAME

    environment: StringProperty(
        name="Own Environment",
        description="A Python environment with geodgs installed, or its python. If empty, the "
        "add-on uses the one that Set Up Trainer makes",
        subtype="FILE_PATH",
        update=lambda preferences, context: monitor.forget_answers("doctor"),
    )
    torch_backend: EnumProperty(
        name="PyTorch Build",
        description="What Set Up Trainer installs",
        items=[
            ("auto", "Match the GPU", "The build for this computer's graphics driver"),
            ("cpu", "CPU Only", "The smallest download"),
            ("index", "From the Package Index", "For networks that only reach a package mirror"),
        ],
    )

    def draw(self, context: bpy.types.Context) -> None:
        layout, python = self.layout, environment.trainer_python()
        layout.use_property_split = True
        layout.prop(self, "environment")
        if not self.environment:
            layout.prop(self, "torch_backend")
            draw_set_up(layout, "Set Up Trainer Again" if python else "Set Up Trainer")
        if folder := environment.private_folder():
            row = layout.row()
            row.label(text=str(folder), translate=False)
            row.operator("geodgs.remove_trainer", icon="TRASH")
        if python:
            draw_device(layout, python)
        layout.label(text="To train, open the 3D Viewport's sidebar (N) and its geodgs tab")


CLASSES = (Preferences,)

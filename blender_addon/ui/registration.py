"""Adding the add-on to Blender, and taking all of it away again."""

import bpy

from ..jobs import monitor
from ..scene import bake_links
from . import job_operators, panels, picking, preferences, sequence_operators, settings

_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    [
        item
        for module in (settings, preferences, sequence_operators, job_operators, picking, panels)
        for item in module.CLASSES
    ]
)


def register() -> None:
    _register_classes()
    bpy.types.Scene.geodgs = bpy.props.PointerProperty(type=settings.TrainSettings)
    bpy.types.Object.geodgs = bpy.props.PointerProperty(type=settings.ShotSettings)
    bpy.types.TOPBAR_MT_file_import.append(sequence_operators.draw_import_entry)
    for handlers, handler in bake_links.HANDLERS:
        handlers.append(handler)
    monitor.register()


def unregister() -> None:
    monitor.unregister()
    for handlers, handler in bake_links.HANDLERS:
        handlers.remove(handler)
    bpy.types.TOPBAR_MT_file_import.remove(sequence_operators.draw_import_entry)
    del bpy.types.Scene.geodgs, bpy.types.Object.geodgs
    _unregister_classes()

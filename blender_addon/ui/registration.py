"""Adding the add-on to Blender, and taking all of it away again."""

import bpy

from ..jobs import monitor
from ..scene import bake_links, preview, sequence
from . import (
    cleanup_operators,
    floor,
    job_operators,
    panels,
    picking,
    preferences,
    sequence_operators,
    sequence_panels,
    settings,
    time_operators,
)

_OPERATORS = sequence_operators, time_operators, cleanup_operators, job_operators, picking, floor
_MODULES = settings, preferences, *_OPERATORS, panels, sequence_panels
_HANDLERS = *bake_links.HANDLERS, *preview.HANDLERS, *sequence.HANDLERS
_register_classes, _unregister_classes = bpy.utils.register_classes_factory(
    [item for module in _MODULES for item in module.CLASSES]
)


def register() -> None:
    _register_classes()
    bpy.types.Scene.geodgs = bpy.props.PointerProperty(type=settings.TrainSettings)
    bpy.types.Object.geodgs = bpy.props.PointerProperty(type=settings.ShotSettings)
    bpy.types.TOPBAR_MT_file_import.append(sequence_operators.draw_import_entry)
    for handlers, handler in _HANDLERS:
        handlers.append(handler)
    monitor.register()


def unregister() -> None:
    monitor.unregister()
    for handlers, handler in _HANDLERS:
        handlers.remove(handler)
    bpy.types.TOPBAR_MT_file_import.remove(sequence_operators.draw_import_entry)
    del bpy.types.Scene.geodgs, bpy.types.Object.geodgs
    _unregister_classes()

"""The geodgs Blender extension. Imports are lazy so that parts of it can run without bpy."""


def register() -> None:
    from .ui import registration

    registration.register()


def unregister() -> None:
    from .ui import registration

    registration.unregister()

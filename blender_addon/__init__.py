"""The geodgs Blender extension. Imports are lazy so that parts of it can run without bpy."""


def register() -> None:
    from . import registration

    registration.register()


def unregister() -> None:
    from . import registration

    registration.unregister()

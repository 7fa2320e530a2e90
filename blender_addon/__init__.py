"""The geodgs Blender extension. Imports are lazy so that `bake` can be used without bpy."""


def register() -> None:
    from . import import_operator

    import_operator.register()


def unregister() -> None:
    from . import import_operator

    import_operator.unregister()

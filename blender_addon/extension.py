"""What Blender keeps for this extension, under the name that it has installed it by."""

from pathlib import Path

import bpy

NAME = __package__


def preferences() -> bpy.types.AddonPreferences:
    return bpy.context.preferences.addons[NAME].preferences


def user_folder() -> Path:
    """Blender removes it with the extension."""
    return Path(bpy.utils.extension_path_user(NAME, create=True))

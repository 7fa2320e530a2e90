"""Paths as a .blend stores them."""

from contextlib import suppress
from pathlib import Path

import bpy


def blend_path(path: Path, blend: str | None = None) -> str:
    """`path` as the .blend should store it. An unsaved file makes it relative when it is saved."""
    blend = bpy.data.filepath if blend is None else blend
    if blend and bpy.context.preferences.filepaths.use_relative_paths:
        with suppress(ValueError):  # Windows has no relative path to another drive.
            return bpy.path.relpath(str(path), start=str(Path(blend).parent))
    return str(path)


def absolute(path: str) -> Path:
    return Path(bpy.path.native_pathsep(bpy.path.abspath(path))).resolve()

"""From whatever the user picked to a bake whose files are all there."""

from pathlib import Path

from ..errors import Problem
from .bake import MANIFEST_NAME, Bake, read_manifest
from .ply_sequence import read_ply_sequence


def open_bake(path: Path) -> Bake:
    """`path` is a bake's folder or any file in it, or the same for a sequence of PLY files."""
    try:
        folder = (path.parent if path.is_file() else path).resolve(strict=True)
        if (folder / MANIFEST_NAME).is_file():
            bake = read_manifest(folder / MANIFEST_NAME)
        elif path.is_file() and path.suffix.lower() == ".ply":
            bake = read_ply_sequence(folder / path.name)
        elif first := min(folder.glob("[!.]*.[pP][lL][yY]"), default=None):
            bake = read_ply_sequence(first)
        else:
            raise Problem(f"No {MANIFEST_NAME} and no PLY files in {folder}")
    except OSError as error:
        raise Problem(f"Cannot read {error.filename}: {error.strerror}") from error
    names = bake.file_names()
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise Problem(
            f"{folder} is missing {len(missing)} of its {len(names)} files, "
            f"starting with {missing[0]}"
        )
    return bake

"""Claiming a bake folder: frames of different bakes never mix, and other files are left alone."""

import shutil
from pathlib import Path

from filelock import FileLock

from geodgs.errors import GeodgsError
from geodgs_export.manifest import MANIFEST_NAME, Manifest


def claim(folder: Path, manifest: Manifest, sizes: dict[str, int], overwrite: bool) -> None:
    """Writes the manifest before the frames, so that even an interrupted bake owns its files."""
    path = folder / MANIFEST_NAME
    folder.mkdir(parents=True, exist_ok=True)
    lock = folder / ".geodgs-lock"
    with FileLock(lock, timeout=60):  # machines that fill one folder take turns here
        old = Manifest.read(path) if path.exists() else None
        ours = old.file_names() if old else set()
        present = {name for name in manifest.file_names() if (folder / name).exists()}
        if foreign := present - ours:
            raise GeodgsError(f"{folder / min(foreign)} is not part of a bake: choose another -o")
        is_other = old is not None and not old.can_share_folder_with(manifest)
        if is_other and not overwrite:
            raise GeodgsError(
                f"{folder} holds a bake of another run or with other settings: "
                "choose another -o, or pass --overwrite"
            )
        needed = sum(size for name, size in sizes.items() if name not in present)
        free = shutil.disk_usage(folder).free
        if needed > free:
            raise GeodgsError(
                f"the bake needs {needed / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free"
            )
        if is_other:
            for name in ours:
                (folder / name).unlink(missing_ok=True)
        elif old is not None:
            frames = {frame.index: frame for frame in old.frames + manifest.frames}
            manifest = manifest.replace(frames=[frames[index] for index in sorted(frames)])
        manifest.write(path)
    for parent in {(folder / name).parent for name in sizes}:
        parent.mkdir(exist_ok=True)

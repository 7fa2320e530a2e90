"""Where Set Up Trainer installs. No bpy here.

That is the extension's own folder, except on Windows. There, that folder is too deep for the 259
characters that a path may have, and Triton's compilers open only ASCII paths.
"""

import json
import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

LONGEST_FOLDER = 70  # characters; leaves room for the deepest file of any library


def find(extension_folder: Path) -> Path | None:
    """None if the folder has yet to be chosen by `make`."""
    if sys.platform != "win32":
        return extension_folder / "trainer"
    usual = _record().with_name("trainer")
    if str(usual).isascii() and len(str(usual)) <= LONGEST_FOLDER:
        return usual
    with suppress(OSError, ValueError):
        folder, secret = json.loads(_record().read_bytes())
        if Path(folder, secret).is_file():
            return Path(folder)
    return None


def make(extension_folder: Path) -> Path:
    if folder := find(extension_folder):
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    # Any user may make folders in ProgramData, and we run programs from this one. mkdtemp's is new
    # and closed to other users, and the secret tells it from one that was later put in its place.
    folder = Path(tempfile.mkdtemp(prefix="geodgs-", dir=os.environ["PROGRAMDATA"]))
    (folder / (secret := secrets.token_hex(16))).touch()
    _record().parent.mkdir(parents=True, exist_ok=True)
    _record().write_text(json.dumps([str(folder), secret]))
    return folder


def _record() -> Path:
    return Path(os.environ["LOCALAPPDATA"], "geodgs", "trainer.json")

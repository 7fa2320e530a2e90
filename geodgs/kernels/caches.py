"""Where compiled kernels are kept: in a folder that is short, private and, on Windows, ASCII."""

import json
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from geodgs.io.files import atomic_path


def cache_folder() -> Path:
    """Not beside the package, which may lie too deep for Windows' 259 characters."""
    return user_cache_path("geodgs", appauthor=False)


def _ascii_folder() -> Path:
    """A folder outside the user's profile that only this user can open.

    Libraries are loaded from it, and anyone may make folders in ProgramData. So its name is
    random, and it holds a secret that a folder put in its place would lack.
    """
    record = cache_folder() / "ascii-folder.json"
    with suppress(OSError, ValueError):
        folder, secret = json.loads(record.read_bytes())
        if Path(folder, secret).is_file():
            return Path(folder)
    folder = tempfile.mkdtemp(prefix="geodgs-", dir=os.environ["PROGRAMDATA"])
    Path(folder, secret := secrets.token_hex()).touch()
    record.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(record) as partial:
        partial.write_text(json.dumps([folder, secret]))
    return Path(folder)


def use_ascii_folders() -> None:
    """Moves what Triton writes to ASCII paths, the only ones that its Windows compilers open."""
    if not tempfile.gettempdir().isascii():
        (temporary := _ascii_folder() / "temp").mkdir(exist_ok=True)
        tempfile.tempdir = os.environ["TEMP"] = os.environ["TMP"] = str(temporary)
    # Both default to a folder that is named after the user.
    for variable, name in ("TRITON_CACHE_DIR", "triton"), ("TORCHINDUCTOR_CACHE_DIR", "torch"):
        if not os.environ.get(variable, str(Path.home())).isascii():
            os.environ[variable] = str(_ascii_folder() / name)

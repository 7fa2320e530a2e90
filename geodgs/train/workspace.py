"""Claiming a run folder: one trainer at a time, and nothing replaced unasked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from geodgs.errors import GeodgsError
from geodgs.run_folder import (
    FOOTAGE_NAME,
    MODEL_NAME,
    PREVIEW_NAME,
    RECORD_NAME,
    REPORT_NAME,
    is_run,
    read_record,
)

_LOCK_NAME = ".geodgs-lock"
_MARK_NAME = ".geodgs-started"  # makes a folder ours while footage is solved, before its record
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", _LOCK_NAME}
STAGING_NAME = ".footage-next"


def _contents(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} - _CLUTTER


@contextmanager
def claim(folder: Path, resume: bool, overwrite: bool) -> Iterator[None]:
    if resume and overwrite:
        raise GeodgsError("choose one of --resume and --overwrite")
    if folder.is_file():
        raise GeodgsError(f"{folder} is a file: -o takes a folder")
    is_new, mark = not folder.exists(), folder / _MARK_NAME
    if is_run(folder):
        if not (resume or overwrite):
            raise GeodgsError(
                f"{folder} already holds a run: pass --resume to go on, or --overwrite to replace it"
            )
        if not mark.exists():
            read_record(folder)  # another program's run.json is not ours to replace
    elif not mark.exists():
        if resume:
            raise GeodgsError(f"{folder} holds no run to resume")
        if not is_new and _contents(folder):
            raise GeodgsError(f"{folder} holds other files: choose a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK_NAME, blocking=False).acquire()
    except Timeout as error:
        raise GeodgsError(f"another geodgs is training in {folder}") from error
    try:
        with lock:
            mark.touch()
            yield
    except GeodgsError:
        if _contents(folder) == {_MARK_NAME}:  # bad input leaves nothing behind
            mark.unlink()
            (folder / _LOCK_NAME).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
        raise


def clear_run(folder: Path) -> None:
    """Removes what training wrote, the record first. Bakes and the user's own files stay."""
    for name in RECORD_NAME, MODEL_NAME, PREVIEW_NAME, REPORT_NAME:
        (folder / name).unlink(missing_ok=True)


def adopt_staged_footage(folder: Path) -> None:
    if (folder / FOOTAGE_NAME).exists():
        shutil.rmtree(folder / FOOTAGE_NAME)
    if (folder / STAGING_NAME).exists():
        (folder / STAGING_NAME).rename(folder / FOOTAGE_NAME)

"""Claiming a run folder: one trainer at a time, and nothing replaced unasked."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geodgs.capture.footage import store as footage
from geodgs.errors import GeodgsError
from geodgs.io.files import LOCK_NAME, Document, refuse_link, remove_partials
from geodgs.run.record import (
    FOOTAGE_NAME,
    MODEL_NAME,
    PREVIEW_NAME,
    RECORD_NAME,
    REPORT_NAME,
    is_run,
    read_record,
)

_MARK_NAME = ".geodgs-started"  # makes a folder ours while footage is solved, before its record
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", LOCK_NAME}
STAGING_NAME = ".footage-next"
_RUN_FILES = RECORD_NAME, MODEL_NAME, PREVIEW_NAME, REPORT_NAME


class Request(Document):
    """The options that a run was started with. They stand in for its record until it has one."""

    FORMAT = "geodgs-request"
    VERSION = 1

    preset: str | None
    settings: dict[str, Any]
    selection: dict[str, Any]


class StoppedEarly(GeodgsError):
    """Asked to stop before there was a model to save."""


def _contents(folder: Path) -> set[str]:
    names = {path.name for path in folder.iterdir()} - _CLUTTER
    return {name for name in names if not name.startswith(f".{_MARK_NAME}")}  # a half-written mark


@contextmanager
def claim(folder: Path, request: Request, resume: bool, overwrite: bool) -> Iterator[Request]:
    """Yields the request, completed by the earlier one if that was cut off before its record."""
    if resume and overwrite:
        raise GeodgsError("choose one of --resume and --overwrite")
    if folder.is_file():
        raise GeodgsError(f"{folder} is a file: -o takes a folder")
    is_new, mark = not folder.exists(), folder / _MARK_NAME
    if is_run(folder):
        if not (resume or overwrite):
            raise GeodgsError(
                f"{folder} already holds a run: --resume goes on, and --overwrite replaces it"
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
        lock = FileLock(refuse_link(folder / LOCK_NAME), blocking=False).acquire()
    except Timeout as error:
        raise GeodgsError(f"another geodgs is training in {folder}") from error
    try:
        with lock:
            remove_partials(folder / name for name in (*_RUN_FILES, _MARK_NAME))
            if resume and not is_run(folder):
                first = Request.read(mark)
                request = Request(
                    preset=request.preset or first.preset,
                    settings=first.settings | request.settings,
                    selection=first.selection | request.selection,
                )
            if not (resume and is_run(folder)):
                request.write(mark)
            yield request
    except GeodgsError as error:
        if _contents(folder) == {_MARK_NAME} and not isinstance(
            error, StoppedEarly
        ):  # bad input leaves nothing behind
            mark.unlink()
            (folder / LOCK_NAME).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
        raise


def clear_run(folder: Path) -> None:
    """Removes what training wrote, the record first. Bakes and the user's own files stay."""
    for name in _RUN_FILES:
        (folder / name).unlink(missing_ok=True)


def adopt_staged_footage(folder: Path) -> None:
    if (folder / STAGING_NAME).exists():
        footage.move(folder / STAGING_NAME, folder / FOOTAGE_NAME)
    else:
        footage.clear(folder / FOOTAGE_NAME)

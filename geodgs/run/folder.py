"""A run folder in the hands of its one trainer.

A new run is made in a staging folder, so the run that it replaces stays whole. Its first
checkpoint commits it, and its files are then moved into place. Each step of that move can be done
again after a kill, and readers find the files on either side of it through `run_file`.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geodgs.capture.footage.store import MANIFEST, StoreManifest, move_store, remove_store
from geodgs.capture.types import Fingerprints
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.io.files import LOCK_NAME, Document, refuse_link, remove_partials
from geodgs.run import migrations
from geodgs.run.checkpoint import Checkpoint, write_checkpoint
from geodgs.run.record import (
    CACHE_NAME,
    FOOTAGE_NAME,
    MODEL_NAME,
    PREVIEW_NAME,
    RECORD_NAME,
    REPORT_NAME,
    STAGING_NAME,
    RunRecord,
    is_run,
    read_record,
)

_MARK_NAME = ".geodgs-started"  # makes a folder ours, even if its record is missing or damaged
_REQUEST_NAME = "request.json"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini", LOCK_NAME}
_SAVE_TRIES, _SAVE_PAUSE_SECONDS = 20, 0.5


class Request(Document):
    """What a staged run was asked to be, so that --resume can go on with it."""

    FORMAT = "geodgs-request"
    VERSION = 2

    preset: str | None
    settings: dict[str, Any]
    selection: dict[str, Any]
    fingerprints: Fingerprints | None  # None until the inputs have been read

    def updated(self, later: "Request") -> "Request":
        return self.replace(
            preset=later.preset or self.preset,
            settings=self.settings | later.settings,
            selection=self.selection | later.selection,
        )


class Resumable(GeodgsError):
    """Training ended through no fault of its input, so --resume goes on with it."""


class StoppedEarly(Resumable):
    """Asked to stop before there was a model to save."""


class RunFolder:
    """`claim` gives one."""

    def __init__(self, path: Path) -> None:
        self.path, self.staging = path, refuse_link(path / STAGING_NAME)
        self.cache = StageCache(path / CACHE_NAME)

    @property
    def is_staged(self) -> bool:
        """Whether a new run has been asked for, and has no checkpoint yet."""
        return (self.staging / _REQUEST_NAME).exists()

    def read_request(self) -> Request:
        return Request.read(self.staging / _REQUEST_NAME)

    def write_request(self, request: Request) -> None:
        self.staging.mkdir(exist_ok=True)
        request.write(self.staging / _REQUEST_NAME)

    def footage_file(self, name: str) -> Path:
        """Of the run in training, before or after its first checkpoint."""
        staged = self.staging / FOOTAGE_NAME / name
        return staged if staged.exists() else self.path / FOOTAGE_NAME / name

    def drop_staged_footage(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.staging / FOOTAGE_NAME)

    def save(self, record: RunRecord, checkpoint: Checkpoint) -> None:
        for tries_left in reversed(range(_SAVE_TRIES)):
            try:
                self.settle()
                if self.is_staged:
                    record.write(self.staging / RECORD_NAME)
                write_checkpoint(self.staging if self.is_staged else self.path, record, checkpoint)
                return self.settle()
            except OSError as error:
                # On Windows, a reader or a virus scanner may hold a file open for a while.
                if not (tries_left and isinstance(error, PermissionError)):
                    raise Resumable(
                        f"cannot save {error.filename}: {error.strerror}. The last checkpoint "
                        "is kept: put this right, then pass --resume"
                    ) from error
                time.sleep(_SAVE_PAUSE_SECONDS)

    def settle(self) -> None:
        """Moves a committed run into place. Bakes and the user's own files stay."""
        if not (self.staging / MODEL_NAME).exists():
            return
        (self.staging / _REQUEST_NAME).unlink(missing_ok=True)
        if ((staged := self.staging / FOOTAGE_NAME) / MANIFEST).exists():
            self._remove_footage()
            move_store(staged, self.path / FOOTAGE_NAME)
        elif not read_record(self.path).source.is_footage:
            self._remove_footage()
        for name in PREVIEW_NAME, REPORT_NAME:
            (self.path / name).unlink(missing_ok=True)
        for name in RECORD_NAME, MODEL_NAME:  # the model last: while it is staged, this is due
            with suppress(FileNotFoundError):
                (self.staging / name).replace(self.path / name)
        shutil.rmtree(self.staging, ignore_errors=True)

    def _remove_footage(self) -> None:
        folder = refuse_link(self.path / FOOTAGE_NAME)
        try:
            manifest = StoreManifest.read(folder / MANIFEST, migrations.FOOTAGE)
        except (FileNotFoundError, GeodgsError):  # then no file there is known to be ours
            return
        remove_store(folder, manifest)
        with suppress(OSError):  # the user's files are in it
            folder.rmdir()


def _contents(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} - _CLUTTER if folder.exists() else set()


def _require_usable(path: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise GeodgsError("choose one of --resume and --overwrite")
    if path.is_file():
        raise GeodgsError(f"{path} is a file: -o takes a folder")
    is_marked = (path / _MARK_NAME).exists()
    if is_run(path):
        if not (resume or overwrite):
            raise GeodgsError(
                f"{path} already holds a run: --resume goes on, and --overwrite replaces it"
            )
        if not is_marked:
            read_record(path)  # another program's run.json is not ours to replace
    elif resume and not RunFolder(path).is_staged:
        raise GeodgsError(f"{path} holds no run to resume")
    elif _contents(path) and not is_marked:
        raise GeodgsError(f"{path} holds other files: choose a new or empty folder")
    refuse_link(path / FOOTAGE_NAME)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Makes the folder ours. If it comes to hold nothing, it is left as it was found."""
    is_new = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(refuse_link(path / LOCK_NAME), blocking=False).acquire()
    except Timeout as error:
        raise GeodgsError(f"another geodgs is training in {path}") from error
    try:
        with lock:
            refuse_link(path / _MARK_NAME).touch()
            yield
    finally:
        if _contents(path) == {_MARK_NAME}:
            for name in _MARK_NAME, LOCK_NAME:
                (path / name).unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):
                    path.rmdir()


@contextmanager
def claim(path: Path, request: Request, resume: bool, overwrite: bool) -> Iterator[RunFolder]:
    """Stages the request, unless it resumes a run that has a checkpoint.

    A request that is then refused is withdrawn, so bad input leaves the folder as it was.
    """
    _require_usable(path, resume, overwrite)
    with _locked(path):
        _require_usable(path, resume, overwrite)  # another trainer may just have left
        folder = RunFolder(path)
        folder.settle()
        remove_partials(path / name for name in (MODEL_NAME, PREVIEW_NAME, REPORT_NAME))
        earlier = None
        with suppress(FileNotFoundError, *(() if resume else (GeodgsError,))):
            earlier = folder.read_request()
        if not resume:
            folder.write_request(request)
        elif earlier:
            folder.write_request(earlier.updated(request))
        try:
            yield folder
        except GeodgsError as error:
            is_committed = (folder.staging / MODEL_NAME).exists() or not folder.is_staged
            if is_committed or isinstance(error, Resumable):
                raise
            if earlier:
                folder.write_request(earlier)
            else:
                shutil.rmtree(folder.staging)
                folder.cache.discard()
            raise

"""A bake's folder: frames of different bakes never mix, and other files are left alone."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from geodgs.errors import GeodgsError
from geodgs.io.bake_names import MANIFEST_NAME
from geodgs.io.files import LOCK_NAME, atomic_path, refuse_link, remove_partials
from geodgs_export.manifest import Manifest

Chunks = Sequence[bytes | memoryview]  # a file's content


def _manifest_lock(folder: Path) -> FileLock:
    """Also for reading, since Windows cannot replace a file that another machine has open."""
    return FileLock(refuse_link(folder / LOCK_NAME), timeout=120)


class BakeFolder:
    """Writes files on another thread, while the caller prepares the next."""

    def __init__(self, path: Path, manifest: Manifest, writer: ThreadPoolExecutor) -> None:
        self.path, self._manifest, self._writer = path, manifest, writer
        self._job: Future[None] | None = None
        self._checked: tuple[int, int] | None = None

    @contextmanager
    def adding(self, name: str) -> Iterator[Path]:
        """Yields a path to write to. The file gets its name only if it is whole and belongs."""
        with atomic_path(self.path / name, durable=True) as partial:
            yield partial
            status = (path := self.path / MANIFEST_NAME).stat()
            if (stamp := (status.st_mtime_ns, status.st_size)) != self._checked:
                with _manifest_lock(self.path):
                    current = Manifest.read(path)
                if not current.can_share_folder_with(self._manifest):
                    raise GeodgsError(f"another export has replaced the bake in {self.path}")
                self._checked = stamp

    def write(self, name: str, chunks: Chunks) -> None:
        """Returns once the file before this one is written."""

        def job() -> None:
            with self.adding(name) as partial, partial.open("wb") as file:
                file.writelines(chunks)

        self.wait()
        self._job = self._writer.submit(job)

    def wait(self) -> None:
        if self._job:
            self._job.result()


def _require_space(folder: Path, sizes: Mapping[str, int], freed: set[str]) -> None:
    needed = sum(sizes.values()) - sum((folder / name).stat().st_size for name in freed)
    if needed > (free := shutil.disk_usage(folder).free):
        raise GeodgsError(
            f"the bake needs {needed / 1e6:,.0f} MB, and {folder} has {free / 1e6:,.0f} MB free"
        )


@contextmanager
def claim(
    folder: Path, manifest: Manifest, sizes: Mapping[str, int], overwrite: bool
) -> Iterator[BakeFolder]:
    """Writes the manifest before the frames, so that even an interrupted bake owns its files."""
    path, wanted = folder / MANIFEST_NAME, manifest.file_names()
    if folder.is_file():
        raise GeodgsError(f"{folder} is a file: -o takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with _manifest_lock(folder):
        old = Manifest.read(path) if path.exists() else None
        ours = old.file_names() if old else set()
        for parent in {(folder / name).parent for name in wanted | ours} - {folder}:
            refuse_link(parent)
        is_other = old is not None and not old.can_share_folder_with(manifest)
        replaced = wanted | ours if is_other else wanted
        present = {name for name in replaced if (folder / name).exists()}
        if foreign := present - ours:
            raise GeodgsError(f"{folder / min(foreign)} is not part of a bake: choose another -o")
        if is_other and not overwrite:
            raise GeodgsError(
                f"{folder} holds a bake of another run or with other settings: "
                "choose another -o, or pass --overwrite"
            )
        # Another machine may be writing the files that all ranges share.
        remove_partials(folder / name for name in replaced - manifest.shared_names())
        _require_space(folder, sizes, present)
        whole = manifest
        if is_other:
            for name in present:
                (folder / name).unlink()
        elif old is not None:
            frames = {frame.index: frame for frame in old.frames + manifest.frames}
            whole = manifest.replace(frames=[frames[index] for index in sorted(frames)])
        whole.write(path)
    for parent in {(folder / name).parent for name in wanted}:
        parent.mkdir(exist_ok=True)
    with ThreadPoolExecutor(1) as writer:
        yield (claimed := BakeFolder(folder, manifest, writer))
        claimed.wait()

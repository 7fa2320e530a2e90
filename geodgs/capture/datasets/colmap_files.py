"""Copies of a COLMAP model's files that pycolmap reads rightly.

Given the originals, it reads on past the end of a truncated file, cuts a name at its first space,
drops a picture that has no line of features, and refuses a track whose picture was deleted.
So lengths are checked here, and features and tracks, which training has no use for, are left out.
"""

import struct
from collections.abc import Callable, Iterator
from io import SEEK_CUR
from pathlib import Path
from typing import BinaryIO

from geodgs.errors import GeodgsError
from geodgs.limits import require_within

PARTS = "cameras", "images", "points3D", "rigs", "frames"
LensModels = dict[int, tuple[str, list[str]]]  # COLMAP's number -> name and parameters
_NONE = bytes(8)  # a count of zero


class _Binary:
    """Each method named after a part reads one of its records, and returns the bytes to keep."""

    def __init__(self, file: BinaryIO, models: LensModels) -> None:
        self.file, self.models = file, models

    def take(self, size: int) -> bytes:
        if len(data := self.file.read(size)) < size:
            raise ValueError("it ends too soon")
        return data

    def without_list(self, head: bytes, item_size: int) -> bytes:
        if size := item_size * int.from_bytes(self.take(8), "little"):
            self.file.seek(size - 1, SEEK_CUR)
            self.take(1)
        return head + _NONE

    def cameras(self) -> bytes:
        (model,) = struct.unpack_from("<i", head := self.take(24), 4)
        if model not in self.models:
            raise ValueError(f"COLMAP has no camera model {model}")
        return head + self.take(8 * len(self.models[model][1]))

    def images(self) -> bytes:
        head = self.take(64) + b"".join(iter(lambda: self.take(1), b"\0")) + b"\0"
        head[64:].decode()
        return self.without_list(head, 24)

    def points3D(self) -> bytes:
        return self.without_list(self.take(43), 8)

    def rigs(self) -> bytes:
        (sensors,) = struct.unpack_from("<I", record := self.take(8), 4)
        record += self.take(8 if sensors else 0)
        for _ in range(sensors - 1):
            record += (sensor := self.take(9)) + self.take(56 if sensor[8] else 0)
        return record

    def frames(self) -> bytes:
        (pictures,) = struct.unpack_from("<I", head := self.take(68), 64)
        return head + b"".join(self.take(16) for _ in range(pictures))


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _image_lines(path: Path) -> Iterator[list[str]]:
    """Features come in threes and end in a point's number; a picture's line ends in its name."""
    for line in _lines(path):
        if not line.rsplit(maxsplit=1)[-1].removeprefix("-").isdigit() or len(line.split()) % 3:
            yield line.split(maxsplit=9)


def count_images(path: Path) -> int:
    if path.suffix == ".txt":
        return sum(1 for _ in _image_lines(path))
    with path.open("rb") as file:
        return int.from_bytes(file.read(8), "little")


def _copy_binary(path: Path, write: Callable[[bytes], object], models: LensModels) -> None:
    with path.open("rb") as file:
        reader = _Binary(file, models)
        write(head := reader.take(8))
        if (count := int.from_bytes(head, "little")) <= path.stat().st_size:  # or it is damaged
            require_within(count, "points" if path.stem == "points3D" else "frames", path)
        record = getattr(reader, path.stem)
        for _ in range(count):
            write(record())


def _text_rows(path: Path, models: LensModels, names: dict[int, str]) -> Iterator[list[str]]:
    rows = _image_lines(path) if path.stem == "images" else map(str.split, _lines(path))
    parameters = dict(models.values())
    for row in rows:
        if path.stem == "cameras":
            number, model, _, _, *values = row
            if model not in parameters:
                raise GeodgsError(f"{path}: COLMAP has no camera model {model}")
            if len(values) != len(needed := parameters[model]):
                raise GeodgsError(
                    f"{path}: camera {number} has {len(values)} parameters, and {model} needs "
                    f"{len(needed)}: {', '.join(needed)}"
                )
        elif path.stem == "images":
            names[int(row[0])] = row[9]
            row = [*row[:9], "picture\n"]
        elif path.stem == "points3D":
            row = [*row[:7], "0"]
        yield row


def copy_model(images: Path, folder: Path, models: LensModels) -> dict[int, str]:
    """Copies the model that `images` is part of. Returns a text model's picture names by id."""
    names: dict[int, str] = {}
    for path in (images.with_stem(part) for part in PARTS):
        if not path.is_file():
            if path.stem == "points3D":
                (folder / path.name).write_bytes(_NONE if path.suffix == ".bin" else b"")
            continue
        with (folder / path.name).open("wb") as copy:
            try:
                if path.suffix == ".bin":
                    _copy_binary(path, copy.write, models)
                else:
                    rows = _text_rows(path, models, names)
                    copy.writelines(f"{' '.join(row)}\n".encode() for row in rows)
            except (ValueError, IndexError, OverflowError) as error:
                cause = "a line is too short" if isinstance(error, IndexError) else error
                raise GeodgsError(f"{path} is truncated, or not a COLMAP file: {cause}") from error
    return names

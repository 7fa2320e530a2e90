"""Reading and writing files so that a crash or a bad file loses nothing."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from geodgs.errors import GeodgsError, first_problem

# By version: what turns its content, in place, into that of the next one.
Migrations = Mapping[int, Callable[[dict[str, Any]], None]]
LOCK_NAME = ".geodgs-lock"
_PARTIAL = re.compile(r"\.(.+)\.[0-9a-f]{8}\.partial")


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields a name to write to, which then replaces `path`. `durable` survives a power cut."""
    # Random, so that neither a second writer nor a link left in the folder can have it.
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(paths: Iterable[Path]) -> None:
    """Removes what a killed process had written towards these files."""
    wanted = set(paths)
    for folder in filter(Path.is_dir, {path.parent for path in wanted}):
        for path in folder.iterdir():
            if (match := _PARTIAL.fullmatch(path.name)) and folder / match[1] in wanted:
                path.unlink(missing_ok=True)


def refuse_link(path: Path) -> Path:
    """Someone else's run or bake could use a link to reach files outside itself."""
    if path.is_symlink():
        raise GeodgsError(f"{path} is a link, and geodgs does not follow one out of a run or bake")
    return path


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise GeodgsError(f"{path} is not valid JSON: {error}") from error


def migrate(data: dict[str, Any], version: int, migrations: Migrations) -> None:
    for older, step in sorted(migrations.items()):
        if older >= version:
            step(data)


def read_document(
    path: Path, format_name: str, version: int, migrations: Migrations | None = None
) -> dict[str, Any]:
    """A JSON file's content, less its format and version, which may be an earlier one."""
    data = read_json(path)
    if not isinstance(data, dict) or data.pop("format", None) != format_name:
        raise GeodgsError(f"{path} is not a {format_name} file")
    found = data.pop("version", None)
    if isinstance(found, bool) or not isinstance(found, int | float):
        said = "no version" if found is None else f"the version {json.dumps(found)}"
        raise GeodgsError(
            f'{path} has {said}, and needs a number, without quotes, as in "version": {version}'
        )
    if found not in range(1, version + 1):
        advice = ": upgrade geodgs" if found > version else ""
        raise GeodgsError(
            f"{path} has format version {found}, and this geodgs reads 1 to {version}{advice}"
        )
    try:
        migrate(data, int(found), migrations or {})
    except (KeyError, TypeError, AttributeError) as error:
        raise GeodgsError(f"{path} is damaged: it is not as version {found} has it") from error
    return data


def validate[Model: BaseModel](kind: type[Model], data: Any, origin: object) -> Model:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise GeodgsError(f"{origin}: {first_problem(error)}") from error


class Record(BaseModel):
    """Immutable, validated data that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def replace(self, **changes: object) -> Self:
        return self.model_validate(dict(self) | changes)


class Document(Record):
    """A Record that is a file of its own, headed by its format's name and version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    @classmethod
    def read(cls, path: Path, migrations: Migrations | None = None) -> Self:
        data = read_document(path, cls.FORMAT, cls.VERSION, migrations)
        return validate(cls, data, path)

    def write(self, path: Path) -> None:
        data = {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}
        with atomic_path(path, durable=True) as partial:
            partial.write_text(json.dumps(data, indent=1), encoding="utf-8")


def is_on_another_computer(name: str, *opened: Path) -> bool:
    """Whether a path from a file is on a network share that the user has not `opened`.

    Merely looking there would make Windows send the user's credentials.
    """
    share = PureWindowsPath(name).drive.lower()
    return share.startswith("\\\\") and all(share != p.absolute().drive.lower() for p in opened)

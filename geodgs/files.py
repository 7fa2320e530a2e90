"""Reading and writing files so that a crash or a bad file loses nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from geodgs.errors import GeodgsError, first_problem

PARTIAL_SUFFIX = ".partial"
Model = TypeVar("Model", bound=BaseModel)


@contextmanager
def atomic_path(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields a name to write to, which then replaces `path`. `durable` survives a power cut."""
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise GeodgsError(f"{path} is not valid JSON: {error}") from error


def validate(kind: type[Model], data: Any, origin: object) -> Model:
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
    def read(cls, path: Path) -> Self:
        data = read_json(path)
        if not isinstance(data, dict) or data.pop("format", None) != cls.FORMAT:
            raise GeodgsError(f"{path} is not a {cls.FORMAT} file")
        version = data.pop("version", None)
        if version != cls.VERSION:
            raise GeodgsError(
                f"{path} has format version {version!r}, and this geodgs reads version "
                f"{cls.VERSION}: upgrade geodgs"
            )
        return validate(cls, data, path)

    def write(self, path: Path) -> None:
        data = {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}
        with atomic_path(path, durable=True) as partial:
            partial.write_text(json.dumps(data, indent=1), encoding="utf-8")

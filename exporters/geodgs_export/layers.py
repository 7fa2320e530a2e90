"""Dividing a run's splats into a bake's layers."""

from dataclasses import dataclass
from typing import Protocol

from geodgs.errors import GeodgsError
from geodgs_export.formats import Layering
from geodgs_export.manifest import Layer


@dataclass(frozen=True)
class Part:
    name: str
    rows: slice  # of the run's splats
    moves: bool  # whether it is written for every frame
    moving_count: int = 0  # its first splats move, and the others stand still
    has_lifespans: bool = False  # the moving ones also change their opacity and base colour
    subject_count: int = 0  # its first splats are the subject

    @property
    def count(self) -> int:
        return self.rows.stop - self.rows.start

    def layer(self, files: str) -> Layer:
        layer = Layer(name=self.name, count=self.count, files=files, lifespans=self.has_lifespans)
        has_others = self.has_lifespans and self.subject_count < self.count
        return layer.replace(subject_count=self.subject_count) if has_others else layer


class Counts(Protocol):
    """A run's, or what edits have left of them."""

    @property
    def moving_count(self) -> int: ...

    @property
    def subject_count(self) -> int: ...

    @property
    def has_lifespans(self) -> bool: ...


def layer_rows(counts: Counts, count: int) -> dict[str, slice]:
    """Of every layer that a bake can have, and of what moves beside the subject."""
    return {
        "splats": slice(0, count),
        "moving": slice(0, counts.moving_count),
        "static": slice(counts.moving_count, count),
        "subject": slice(0, counts.subject_count),
        "others": slice(counts.subject_count, counts.moving_count),
    }


def divide(layering: Layering, counts: Counts, count: int) -> list[Part]:
    def part(name: str) -> Part:
        rows = layer_rows(counts, count)[name]
        if name == "static":
            return Part(name, rows, moves=False)
        moving = min(rows.stop, counts.moving_count)
        return Part(
            name, rows, True, moving, counts.has_lifespans and moving > 0, counts.subject_count
        )

    names = {"merged": ["splats"], "split": ["moving", "static"], "subject": ["subject"]}
    if layering == "none":
        return []
    if layering not in names:
        raise GeodgsError(
            f"there are no layers {layering!r}: choose merged, split, subject or none"
        )
    if parts := [part for part in map(part, names[layering]) if part.count]:
        return parts
    raise GeodgsError(
        "nothing moves in this run, or all of it is erased, so it has no subject: "
        "use --layers merged"
    )

"""Dividing a run's splats into a bake's layers."""

from dataclasses import dataclass

from geodgs.errors import GeodgsError
from geodgs.run.playback import Run
from geodgs_export.formats import Layering
from geodgs_export.manifest import Layer


@dataclass(frozen=True)
class Part:
    name: str
    rows: slice  # of the run's splats
    moves: bool  # whether it is written for every frame
    moving_count: int = 0  # its first splats move, and the others stand still
    has_lifespans: bool = False  # the moving ones also change their opacity and base colour

    @property
    def count(self) -> int:
        return self.rows.stop - self.rows.start

    def layer(self, files: str) -> Layer:
        return Layer(name=self.name, count=self.count, files=files, lifespans=self.has_lifespans)


def divide(layering: Layering, run: Run, count: int) -> list[Part]:
    def first(name: str, size: int) -> Part:
        moving = min(size, run.moving_count)
        return Part(name, slice(0, size), True, moving, run.has_lifespans and moving > 0)

    choices = {
        "merged": [first("splats", count)],
        "split": [
            first("moving", run.moving_count),
            Part("static", slice(run.moving_count, count), moves=False),
        ],
        "subject": [first("subject", run.subject_count)],
    }
    if layering not in choices:
        raise GeodgsError(f"there are no layers {layering!r}: choose merged, split or subject")
    if parts := [part for part in choices[layering] if part.count]:
        return parts
    raise GeodgsError("nothing moves in this run, so it has no subject: use --layers merged")

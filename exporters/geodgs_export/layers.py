"""Dividing a run's splats into a bake's layers."""

from dataclasses import dataclass
from typing import Literal

from geodgs.errors import GeodgsError
from geodgs.run.playback import Run
from geodgs_export.manifest import NUMBER, Layer

Layering = Literal["merged", "split", "subject"]
FileFormat = Literal["ply", "usd", "spz"]


@dataclass(frozen=True)
class Part:
    name: str
    rows: slice  # of the run's splats
    moves: bool

    @property
    def count(self) -> int:
        return self.rows.stop - self.rows.start

    @property
    def motion_prim(self) -> str:
        return f"/Motion/{self.name}"

    def layer(self, file_format: FileFormat) -> Layer:
        suffix = "spz" if file_format == "spz" else "ply"
        layer = Layer(name=self.name, count=self.count, files=f"{self.name}.{suffix}")
        if not self.moves:
            return layer
        if file_format == "usd":
            return layer.replace(motion_prim=self.motion_prim)
        return layer.replace(files=f"frame_{NUMBER}.{suffix}")


def divide(layering: Layering, run: Run, count: int) -> list[Part]:
    choices = {
        "merged": [Part("splats", slice(0, count), moves=True)],
        "split": [
            Part("moving", slice(0, run.moving_count), moves=True),
            Part("static", slice(run.moving_count, count), moves=False),
        ],
        "subject": [Part("subject", slice(0, run.subject_count), moves=True)],
    }
    if layering not in choices:
        raise GeodgsError(f"there are no layers {layering!r}: choose merged, split or subject")
    if parts := [part for part in choices[layering] if part.count]:
        return parts
    raise GeodgsError("nothing moves in this run, so it has no subject: use --layers merged")

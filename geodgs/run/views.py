"""One camera of a rig's run."""

from dataclasses import dataclass
from pathlib import Path

from geodgs.capture import Frame


@dataclass(frozen=True)
class RigView:
    name: str  # of the user's clip
    frames: list[Frame]  # as trained. Their times may lie between those of the run's own frames
    plates: list[Path]  # the undistorted picture of each
    is_held_out: bool

    def nearest(self, time: float) -> int:
        return min(range(len(self.frames)), key=lambda i: abs(self.frames[i].time - time))

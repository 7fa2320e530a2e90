"""What long jobs tell whoever is waiting."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Progress:
    stage: str  # "train", "bake", "render", or a stage of reading footage
    step: int
    total: int
    loss: float | None = None
    gaussians: int | None = None
    seconds_left: float | None = None
    preview: Path | None = None  # set when this picture has just been written


Reporter = Callable[[Progress], None]  # it may raise, to cancel the job

"""Blender's frame numbers for footage. It counts time, where the trainer counts pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import bpy

from ..io.numbered import file_number, find_sequence
from ..paths import absolute

_ROUNDING = 0.0006  # seconds; Matroska keeps times to the millisecond


@dataclass(frozen=True)
class ClipTiming:
    """A Movie Clip's timing, as plain values."""

    path: Path
    fps: float | None  # of a movie
    start: int
    offset: int

    @classmethod
    def of(cls, clip: bpy.types.MovieClip) -> "ClipTiming":
        fps = clip.fps if clip.source == "MOVIE" else None
        return cls(absolute(clip.filepath), fps, clip.frame_start, clip.frame_offset)

    def marker_frames(self, times: Sequence[float]) -> list[int]:
        """For each of the footage's pictures, the tracker's first frame that has reached it."""
        if self.fps:
            counts = [math.ceil((time - _ROUNDING) * self.fps) for time in times]
        else:  # counted from the file that was opened
            counts = [number - file_number(self.path) for number in find_sequence(self.path)[1]]
        return [count + 1 - self.offset for count in counts]

    def scene_frames(self, times: Sequence[float]) -> list[int]:
        return [frame + self.start - 1 for frame in self.marker_frames(times)]


def picture_times(facts: dict[str, Any]) -> list[float]:
    """From what `geodgs info` says of the footage."""
    return facts.get("times") or [index / facts["fps"] for index in range(facts["frames"])]


def movie_fps(path: Path) -> float:
    """The rate that Blender counts this movie's frames at. Only a Movie Clip tells it."""
    clip = bpy.data.movieclips.load(str(path))
    fps: float = clip.fps
    bpy.data.movieclips.remove(clip)
    return fps

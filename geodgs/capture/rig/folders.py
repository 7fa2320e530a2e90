"""A folder with one video, or one folder of frames, for each camera."""

import re
from pathlib import Path

from geodgs.errors import GeodgsError
from geodgs.io.images import list_images, natural_order

_VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".mxf"}
_PARENTS = "", "videos", "images", "frames", "ims"
_NO_CAMERA = re.compile(
    r"(?i)(.*[-_ ])?(mask|matte|alpha|depth|normal|flow|seg|segmentation|thumb|thumbnail|preview)s?"
    r"|(image|rgb|frame|input|render|output)s?(_\dx?)?|train|test|val"
)


def _visible(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(paths, key=lambda path: natural_order(path.name))


def list_videos(folder: Path) -> list[Path]:
    return [p for p in _visible(folder) if p.suffix.lower() in _VIDEO_SUFFIXES and p.is_file()]


def _frames_in(place: Path) -> Path | None:
    is_run_or_bake = any((place / name).exists() for name in (".geodgs-started", "run.json"))
    if not place.is_dir() or is_run_or_bake or _NO_CAMERA.fullmatch(place.name):
        return None
    folders = (folder for folder in (place, place / "images") if folder.is_dir())
    return next((folder for folder in folders if len(list_images(folder)) > 1), None)


def find_clips(folder: Path) -> dict[str, Path]:
    """Each camera's clip, by its name. Empty unless there are several."""
    places = [folder / name for name in _PARENTS if (folder / name).is_dir()]
    stills = len(list_images(folder))
    for place in places:
        # More pictures than a thumbnail for each video make the folder an image sequence.
        if len(videos := list_videos(place)) > 1 and stills <= len(videos):
            clips: dict[str, Path] = {}
            for video in videos:
                if (twin := clips.setdefault(video.stem, video)) != video:
                    raise GeodgsError(f"{place} has both {twin.name} and {video.name}: keep one")
            return clips
    for place in places:
        clips = {path.name: frames for path in _visible(place) if (frames := _frames_in(path))}
        if len(clips) > 1 and stills <= len(clips):
            return clips
    return {}

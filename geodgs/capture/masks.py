"""The `--masks` folder: which file belongs to which frame, and what is wrong with the set."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePath
from unicodedata import normalize

import numpy as np

from geodgs.capture.mask_levels import Levels, common_levels, read_values, survey
from geodgs.capture.types import Decoder
from geodgs.errors import GeodgsError
from geodgs.io.images import list_images, natural_order, resized

_log = logging.getLogger(__name__)


def _key(name: str) -> str:
    return normalize("NFC", name).casefold()


def _by_name(folder: Path, paths: list[Path], names: Sequence[str]) -> list[Path | None]:
    """0001.png or 0001.jpg.png for 0001.jpg, under as many of the frame's folders as match."""
    masks = {_key(path.relative_to(folder).with_suffix("").as_posix()): path for path in paths}

    def find(name: PurePath) -> Path | None:
        tails = (PurePath(*name.parts[start:]) for start in range(len(name.parts)))
        keys = (_key(each.as_posix()) for tail in tails for each in (tail, tail.with_suffix("")))
        return next((masks[key] for key in keys if key in masks), None)

    return [find(PurePath(name)) for name in names]


def _by_order(
    folder: Path, paths: list[Path], count: int, chosen: Sequence[int], kind: str
) -> list[Path]:
    if len(paths) == count:
        return [paths[i] for i in chosen]
    refusal = f"{folder} has {len(paths)} {kind}s for {count} frames"
    numbers = [int(found[-1]) for path in paths if (found := re.findall(r"\d+", path.stem))]
    first = numbers[0] if len(numbers) == len(paths) else None
    steps = np.diff(numbers if first is not None else [])
    if len(set(steps)) > 1 and steps.min() > 0 and numbers != list(chosen):
        before = paths[int(np.argmax(steps > steps.min()))]
        raise GeodgsError(f"{refusal}: the one after {before.name} is missing")
    # Tools count from 0 or from 1, so a set that is one short may lack its first or its last.
    is_certain = first is not None and (first > 2 or (first, chosen[0]) in ((0, 0), (2, 1)))
    is_certain |= numbers == list(chosen)  # as `geodgs mask` names them
    if len(paths) == count - 1 and not is_certain:
        raise GeodgsError(f"{refusal}: one is missing, so the others may be a frame off")
    if len(paths) == len(chosen):
        return paths
    span = range(chosen[0], chosen[-1] + 1)
    if first == chosen[0] and set(span) <= set(numbers) and (first != 1 or len(paths) == len(span)):
        return [paths[numbers.index(i)] for i in chosen]
    raise GeodgsError(f"{refusal}: it needs one for each")


def find_masks(
    folder: Path, count: int, chosen: Sequence[int], names: Sequence[str] | None
) -> list[Path]:
    """The masks of the `chosen` among `count` frames: by name, else by order or frame number.

    Names that have folders, as a rig's do, are looked for in subfolders too.
    """
    paths = list_images(folder) if folder.is_dir() else []
    inner = {part for name in names or [] for part in PurePath(name).parent.parts}
    nested = [
        path
        for place in sorted(folder.glob("**/*/"), key=lambda place: natural_order(str(place)))
        if place.name in inner
        for path in list_images(place)
    ]
    if not paths + nested:
        raise GeodgsError(f"--masks needs a folder of images, and {folder} is not one")
    return match_files(folder, paths, nested, count, chosen, names, "mask")


def match_files(
    folder: Path,
    paths: list[Path],
    nested: list[Path],
    count: int,
    chosen: Sequence[int],
    names: Sequence[str] | None,
    kind: str,
) -> list[Path]:
    """`paths` are in the folder itself, and `nested` in its subfolders. `kind` is for messages."""
    named, paths = _by_name(folder, paths + nested, names or []), paths or nested
    # With one mask for each frame, names that only partly match are counted from another start.
    if not (names and any(named) and (all(named) or len(paths) != count)):
        return _by_order(folder, paths, count, chosen, kind)
    owners: dict[Path, str] = {}
    for i in chosen:
        if (path := named[i]) is None:
            raise GeodgsError(f"{folder} has no {kind} for {names[i]}")
        if path in owners:
            raise GeodgsError(
                f"{path} would be the {kind} of both {owners[path]} and {names[i]}: "
                f"put the {kind}s in subfolders that are named like the pictures'"
            )
        owners[path] = names[i]
    return list(owners)


def _read_mask(path: Path, levels: Levels, width: int, height: int) -> np.ndarray:
    values = read_values(path)
    rows, columns = values.shape
    if abs(columns * height / (rows * width) - 1) > 0.02 + 1 / min(width, height):
        raise GeodgsError(f"the mask {path} is {columns}x{rows}, not the shape of its frame")
    return resized(levels.subject(path, values), (width, height))


def open_masks(paths: Sequence[Path]) -> list[Decoder]:
    """For each file, (width, height) -> uint8, 255 on the subject. All are looked at first."""
    with ThreadPoolExecutor() as pool:
        surveys = list(pool.map(survey, paths))
    levels, folder = common_levels(surveys), paths[0].parent
    covered = np.array([levels.subject(each.path, each.border).mean() / 255 for each in surveys])
    is_white = np.array([levels.subject(each.path, each.extremes) > 127 for each in surveys])
    # A subject may stand on the bottom edge, but only the world lines the other three.
    if is_white[:, 0].all():
        _log.warning("the masks in %s are all white, so everything is taken for subject", folder)
    elif np.median(covered) > 0.85:
        _log.warning("the masks in %s are inverted: the dark part is taken for the subject", folder)
        levels, is_white = levels.inverted(), ~is_white
    elif np.median(covered) > 0.5:
        _log.warning("the masks in %s may be inverted: the subject must be white", folder)
    empty = [path for path, white in zip(paths, is_white, strict=True) if not white.any()]
    if len(empty) == len(paths):
        raise GeodgsError(f"the masks in {folder} are all empty: the subject must be white")
    if 2 * len(empty) > len(paths):
        _log.warning(
            "%d of the %d masks in %s are empty, starting with %s: if the subject is in those "
            "frames, mend them, or leave them out with --frames",
            *(len(empty), len(paths), folder, empty[0].name),
        )
    return [partial(_read_mask, path, levels) for path in paths]

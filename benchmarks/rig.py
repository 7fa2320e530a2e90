"""Judge training, and placing, on a rig of videos that has a calibration with a test split.

    python benchmarks/rig.py RIG [all] [few] [unplaced] [--preset standard] [--frames 0:30]

all       trains on the calibration's own split, and scores its test cameras
few       trains on 6 cameras that are spread round the subject, and scores a test camera
unplaced  solves 8 neighbouring cameras from clips that are trimmed by up to 20 frames

Runs, with their eval.png, are left in runs/rig/.
"""

import argparse
import json
import resource
import shutil
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from geodgs import evaluate_run, train_run
from geodgs.capture import Selection
from geodgs.capture.footage.clip import Clip
from geodgs.capture.rig.backgrounds import Background, survey
from geodgs.capture.rig.placing import placed
from geodgs.capture.rig.types import Angle, Take
from geodgs.capture.sources import find_rig
from geodgs.io.cache import StageCache


def _eyes(angles: list[Angle]) -> np.ndarray:
    return np.array([a.calibration.poses[0, :3, 3] for a in angles if a.calibration])


def _trained(source: Path, folder: Path, given: argparse.Namespace) -> dict[str, float]:
    start = time.process_time()
    run = train_run(source, folder, preset=given.preset, frames=given.frames, overwrite=True)
    minutes = (time.process_time() - start) / 60
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    scores = evaluate_run(run, picture=folder / "eval.png")
    return {key: scores[key] for key in ("psnr", "subject_psnr")} | {
        "processor minutes": minutes,
        "GB": memory,
    }


def _with_few(take: Take, folder: Path) -> Path:
    trained = [angle for angle in take.angles if not angle.tested]
    eyes, chosen = _eyes(trained), [0]
    while len(chosen) < 6:
        chosen.append(int(np.linalg.norm(eyes[chosen, None] - eyes, axis=2).min(0).argmax()))
    angles = [trained[i] for i in chosen] + [next(a for a in take.angles if a.tested)]
    for path in *(angle.video for angle in angles), take.calibrated_by:
        shutil.copy(str(path), folder)
    return folder


def _trimmed(clip: Clip, count: int) -> Clip:
    return replace(
        clip,
        times=[each - clip.times[count] for each in clip.times[count:]],
        stream=lambda indices, size: clip.stream([i + count for i in indices], size),
    )


def unplaced(take: Take, middle: int, scratch: Path) -> dict[str, float]:
    eyes = _eyes(take.angles)
    true = [take.angles[i] for i in np.linalg.norm(eyes - eyes[middle], axis=1).argsort()[:8]]
    trims = dict(
        zip(true, np.random.default_rng(middle).integers(21, size=8).tolist(), strict=True)
    )
    angles = [Angle(a.name, _trimmed(a.clip, count)) for a, count in trims.items()]
    backgrounds = {angle.name: Background(**survey(angle.clip)) for angle in angles}
    found = placed(Take(angles), backgrounds, None, StageCache(scratch), lambda _: None).angles
    true = [angle for angle in true if angle.name in {each.name for each in found}]
    ours, theirs = (rows - rows.mean(0) for rows in (_eyes(found), _eyes(true)))
    ours = Rotation.align_vectors(theirs, ours)[0].apply(ours)
    misses = np.linalg.norm(ours * (ours * theirs).sum() / (ours * ours).sum() - theirs, axis=1)
    starts = np.array([a.calibration.start for a in found if a.calibration]) * true[0].clip.fps
    late = starts - [trims[angle] for angle in true]
    return {
        "placed": len(found),
        "mean miss, %": 100 * misses.mean() / pdist(theirs).max(),
        "worst miss, %": 100 * misses.max() / pdist(theirs).max(),
        "worst start, frames": np.abs(late - np.median(late)).max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rig", type=Path)
    parser.add_argument("jobs", nargs="*", choices=["all", "few", "unplaced"])
    parser.add_argument("--preset", default="standard")
    parser.add_argument("--frames")
    parser.add_argument("--around", type=int, default=0, help="the middle one of the 8 cameras")
    parser.add_argument("--folder", type=Path, default=Path("runs/rig"))
    given = parser.parse_args()
    layout = find_rig(given.rig, Selection())
    assert layout, f"{given.rig} is not a rig"
    for job in given.jobs or ["all", "few", "unplaced"]:
        with TemporaryDirectory() as scratch:
            if job == "unplaced":
                row = unplaced(layout.open(), given.around, Path(scratch))
            else:
                source = given.rig if job == "all" else _with_few(layout.open(), Path(scratch))
                row = _trained(source, given.folder / job, given)
        print(job, json.dumps({name: round(float(value), 2) for name, value in row.items()}))


if __name__ == "__main__":
    main()

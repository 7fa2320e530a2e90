"""Solve clips from scratch, and print how long it took and how good the cameras are.

    python benchmarks/solve.py clip.mp4 other.mov
    python benchmarks/solve.py examples/robot.mp4 --truth examples/robot_truth/cameras.json

`jolt` is the largest second difference of the path, and `path` the largest distance from the true
path after a similarity fit; both are shares of the path's extent. `error` is the median
reprojection error of the solve's tracks. The time includes decoding.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from geodgs.capture import Capture, Selection, load_capture
from geodgs.capture.cameras_file import Cameras
from geodgs.errors import GeodgsError


def path_errors(eyes: np.ndarray, true_eyes: np.ndarray) -> np.ndarray:
    ours, true = eyes - eyes.mean(0), true_eyes - true_eyes.mean(0)
    turned = Rotation.align_vectors(true, ours)[0].apply(ours)
    fitted = turned * (turned * true).sum() / (turned**2).sum()
    return np.linalg.norm(fitted - true, axis=1) / pdist(true).max()


def summary(capture: Capture, truth: Cameras | None) -> str:
    camera = capture.frames[0].camera
    eyes = np.array([frame.camera.position for frame in capture.frames])
    parts = [
        capture.camera_motion,
        f"{len(eyes)} frames posed",
        f"error {capture.solve_error or 0:.2f} px",
        f"focal {camera.fx:.1f} px at {camera.width}x{camera.height}",
    ]
    if (zoom := max(focals := [frame.camera.fx for frame in capture.frames]) / min(focals)) > 1:
        parts.append(f"zoom {zoom:.2f}x")
    if capture.distortion:
        parts.append(f"k1 {capture.distortion.k1:.3f}")
    if capture.points is not None:
        jolt = np.linalg.norm(np.diff(eyes, 2, axis=0), axis=1).max() / pdist(eyes).max()
        parts += [f"{len(capture.points)} points", f"jolt {jolt:.1%}"]
        if truth:
            poses = {frame.source_index: frame.camera_to_world for frame in truth.frames}
            true_eyes = np.array([poses[frame.source_index] for frame in capture.frames])[:, :3, 3]
            errors = path_errors(eyes, true_eyes)
            parts.append(f"path {errors.max():.2%} (mean {errors.mean():.2%})")
    return ", ".join(parts)


def processor_seconds() -> float:
    """With those of child processes, where the system counts them."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--frames", help="START:STOP, for every clip")
    parser.add_argument("--masks", help="a folder of subject masks")
    parser.add_argument("--truth", type=Path, help="the true path, as a geodgs-cameras file")
    parser.add_argument("--camera-motion", default="auto", help="moving, pan or fixed")
    arguments = parser.parse_args()
    selection = Selection(
        frames=arguments.frames, masks=arguments.masks, camera_motion=arguments.camera_motion
    )
    truth = Cameras.read(arguments.truth) if arguments.truth else None
    for clip in arguments.clips:
        wall, cpu = time.perf_counter(), processor_seconds()
        with TemporaryDirectory() as store:
            try:
                result = summary(load_capture(clip, selection, Path(store)), truth)
            except GeodgsError as error:
                result = f"stopped: {error}"
        wall, cpu = time.perf_counter() - wall, processor_seconds() - cpu
        print(f"{clip}: {result}, {wall:.1f} s ({cpu:.1f} CPU s)", flush=True)


if __name__ == "__main__":
    main()

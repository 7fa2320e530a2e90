"""Score a run as Cycles renders it, beside the score of our own render.

    python benchmarks/cycles_match.py RUN

The run is baked as the panel bakes it, imported, set up as a shot, saved, and rendered without
the add-on. The bake's frames are a few of the run's test frames, or of its training frames if it
has none, and Cycles sees them through the imported camera.

Cycles renders each frame twice, with half of the samples and different seeds. The two errors share
only what more samples would not remove, so their product gives the converged score.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "blender"))
from blender_harness import BLENDERS, Blender, find_blender_python

from geodgs import load_run
from geodgs.capture import Frame
from geodgs.evaluate.metrics import psnr
from geodgs.evaluate.scores import Split, split_frames, split_pictures
from geodgs.evaluate.sheets import comparison, stacked
from geodgs.render.images import from_pixels, over
from geodgs_export.bake import bake


def misalignment(a: torch.Tensor, b: torch.Tensor) -> tuple[float, float]:
    """How far the affine warp that best aligns two pictures moves a pixel: the mean and most."""
    first, second = (image.mean(0).numpy() for image in (a, b))
    criteria = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 100, 1e-7
    start = np.eye(2, 3, dtype=np.float32)
    _, warp = cv2.findTransformECC(first, second, start, cv2.MOTION_AFFINE, criteria)
    y, x = np.nonzero(first < 0.99)  # not the empty background
    moves = (warp - np.eye(2, 3)) @ np.stack([x, y, np.ones_like(x)])
    lengths = np.linalg.norm(moves, axis=0)
    return float(lengths.mean()), float(lengths.max())


def middle_of(frame: Frame, side: int) -> Frame:
    """Cycles needs hundreds of samples, so a large picture is scored on a part."""
    camera = frame.camera
    width, height = min(camera.width, side), min(camera.height, side)
    cx, cy = camera.cx - (camera.width - width) // 2, camera.cy - (camera.height - height) // 2
    return frame.replace(camera=camera.replace(width=width, height=height, cx=cx, cy=cy))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--frames", type=int, default=2)
    parser.add_argument("--window", type=int, default=320, help="The central square, in pixels.")
    parser.add_argument("--samples", type=int, default=256)
    parser.add_argument("--blender", choices=list(BLENDERS), default="newest")
    parser.add_argument("--picture", type=Path, help="Where to save ours beside Cycles'.")
    arguments = parser.parse_args()

    run = load_run(arguments.run, "cpu")
    split: Split = "test" if run.test_frames else "train"
    frames, shots = split_frames(run, split), split_pictures(run, split)
    chosen = np.unique((np.arange(arguments.frames) + 0.5) * len(frames) // arguments.frames)
    run.frames = [middle_of(frames[int(i)], arguments.window) for i in chosen]
    with tempfile.TemporaryDirectory() as scratch:
        # A bake keeps its length in time, so it has other frames between the chosen ones.
        times = np.array(
            [f.time for f in bake(run, Path(scratch, "bake"), file_format="usd").frames]
        )
        indices = [int(np.abs(times - frame.time).argmin()) for frame in run.frames]
        blender = Blender.install(find_blender_python(arguments.blender), Path(scratch, "blender"))
        views = [(index, None) for index in indices for _ in range(2)]
        images = blender.render_bake(Path(scratch, "bake"), views, arguments.samples // 2)

    print("| Frame | Ours, dB | Cycles | Converged | Against ours | Misalignment, px | At worst |")
    print("|---" * 7 + "|")
    line = "| {} | {:.2f} | {:.2f} | {:.2f} | {:.2f} | {:.3f} | {:.3f} |"
    rows, pictures = [], []
    for i, frame, *halves in zip(chosen, run.frames, images[::2], images[1::2], strict=True):
        truth = over(from_pixels(shots[int(i)].pixels(), torch.device("cpu")), 1)
        height, width = halves[0].shape[:2]
        top, left = (truth.shape[1] - height) // 2, (truth.shape[2] - width) // 2
        truth = truth[:, top : top + height, left : left + width]
        # Both at the bake's one exposure, not at the frame's own.
        ours = over(run.render(frame.camera, frame.time, "blender").rgba.clamp(0, 1), 1)
        a, b = (over(torch.from_numpy(half.copy()).permute(2, 0, 1), 1) for half in halves)
        cycles, converged = (a + b) / 2, -10 * float(((a - truth) * (b - truth)).mean().log10())
        scores = psnr(ours, truth), psnr(cycles, truth), converged, psnr(cycles, ours)
        rows.append((*scores, *misalignment(ours, cycles)))
        pictures.append(comparison(ours, cycles, "ours"))
        print(line.format(frame.source_index, *rows[-1]))
    print(line.format("mean", *np.mean(rows, 0)))
    if arguments.picture:
        stacked(pictures).save(arguments.picture)


if __name__ == "__main__":
    main()

"""Train on shots with no masks given, and judge their depth and their floor.

    python benchmarks/depth.py standard SHOT ...

A shot is one of these. Runs and rows are kept in runs/depth/, and are not made again.

  a folder with input.mp4 and truth.npz    errors against true depth
  a folder with input.mp4 and sub-folders  PSNR from the fixed camera of each sub-folder
  examples/robot.mp4                       PSNR from its second camera
  any other clip, or a finished run        how far the subject's feet are from z = 0

truth.npz has `focal`, and for some frames N `depth_N`, `mask_N` and `camera_to_world_N`.
"""

import argparse
import json
from pathlib import Path

import cv2
import fixed_views
import new_views
import numpy as np
from PIL import Image

from geodgs import Camera, Run, load_run, render_splats, train_run
from geodgs.priors.grids import Grid
from geodgs.run.record import RECORD_NAME


def _heights(camera: Camera, depth: np.ndarray) -> np.ndarray:
    xy = Grid(depth).centres().reshape(-1, 2)
    return camera.unproject(xy, depth.ravel())[:, 2].reshape(depth.shape)


def against_truth(run: Run, path: Path) -> dict[str, float]:
    """Median errors, after one scale for the clip. The floor's is of the camera's height."""
    truth, subject, rest, shapes, floor = np.load(path), [], [], [], []
    for frame in run.frames:
        if f"depth_{(i := frame.source_index)}" not in truth:
            continue
        camera, true = frame.camera, truth[f"depth_{i}"].astype(float)
        mask, focal = truth[f"mask_{i}"].astype(np.uint8), float(truth["focal"])
        depth = run.render(camera, frame.time, depth=True).depth[0].cpu().numpy().clip(min=1e-3)
        inside = cv2.erode(mask, np.ones((5, 5))) > 0
        outside = cv2.dilate(mask, np.ones((15, 15))) == 0
        subject += [np.log(depth / true)[inside]]
        rest += [np.log(depth / true)[outside]]
        shapes += [np.corrcoef(depth[inside], true[inside])[0, 1]]
        real = camera.replace(camera_to_world=truth[f"camera_to_world_{i}"], fx=focal, fy=focal)
        is_floor = outside & (np.abs(_heights(real, true)) < 0.02)
        floor += [_heights(camera, depth)[is_floor] / camera.position[2]]
    scale = np.median(np.concatenate(rest))

    def percent(errors: list[np.ndarray], offset: float) -> float:
        return float(100 * np.median(np.abs(np.concatenate(errors) - offset)))

    return {
        "subject, %": percent(subject, scale),
        "rest, %": percent(rest, scale),
        "shape": float(np.mean(shapes)),
        "floor, %": percent(floor, 0),
    }


def footing(run: Run) -> dict[str, float]:
    """The subject's lowest point, over its height. Planted feet are the lower quartile."""
    ends = []
    for frame in run.frames[::2]:
        splats = run.splats(frame.time)[: max(run.subject_count, 1)]
        drawn = render_splats(splats, frame.camera, depth=True)
        solid = drawn.alpha[0].cpu().numpy() > 0.8
        if solid.any() and not solid[-2:].any():
            heights = _heights(frame.camera, drawn.depth[0].cpu().numpy())[solid]
            ends.append(np.quantile(heights, [0.002, 0.998]))
    lowest = 100 * np.array(ends)[:, 0] / np.quantile(np.diff(ends), 0.8)
    return {"planted, %": float(np.quantile(lowest, 0.25)), "median, %": float(np.median(lowest))}


def measure(shot: Path, folder: Path, preset: str) -> dict[str, float]:
    if (shot / RECORD_NAME).exists():
        return footing(load_run(shot))
    clip = shot / "input.mp4" if (shot / "input.mp4").exists() else shot
    run = train_run(clip, folder, preset=preset, overwrite=True)
    if (shot / "truth.npz").exists():
        return against_truth(run, shot / "truth.npz")
    if shot.resolve() == new_views.TRUTH.with_name("robot.mp4"):
        return new_views.score(run, folder / "views.png")
    if clip == shot:
        return footing(run)
    cameras = sorted(shot.glob("*/"))
    scores, sheets = zip(*(fixed_views.score(run, each) for each in cameras), strict=True)
    Image.fromarray(np.vstack(sheets)).save(folder / "views.png")
    return {"other cameras, dB": float(np.mean(scores))}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("preset")
    parser.add_argument("shots", nargs="+", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("runs/depth"))
    given = parser.parse_args()
    for shot in given.shots:
        folder = given.folder / f"{shot.name}.{given.preset}"
        if not (stored := folder / "row.json").exists():
            row = measure(shot, folder, given.preset)
            folder.mkdir(parents=True, exist_ok=True)
            stored.write_text(json.dumps(row))
        cells = (f"{name}: {value:.2f}" for name, value in json.loads(stored.read_text()).items())
        print(f"| {shot.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""Score a run of examples/robot.mp4 from a camera 15 degrees off the path, which it never saw.

python benchmarks/new_views.py RUN [PICTURE.png]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from geodgs import Run, load_run
from geodgs.capture.cameras_file import Cameras
from geodgs.evaluate.metrics import psnr
from geodgs.evaluate.sheets import comparison, stacked
from geodgs.io.images import save_png
from geodgs.render.images import from_pixels, over

TRUTH = Path(__file__).resolve().parents[1] / "examples" / "robot_truth"


def _poses(name: str) -> dict[int, np.ndarray]:
    return {f.source_index: np.array(f.camera_to_world) for f in Cameras.read(TRUTH / name).frames}


def score(run: Run, picture: Path | None = None) -> dict[str, float]:
    path, frames = _poses("cameras.json"), {frame.source_index: frame for frame in run.frames}
    ours = np.array([frame.camera.position for frame in frames.values()])
    true = np.array([path[index][:3, 3] for index in frames])
    units_per_metre = float(np.sqrt(ours.var(0).sum() / true.var(0).sum()))
    scores, rows = [], []
    for index, second in _poses("second_cameras.json").items():
        # Placed relative to the frame's own camera, since the solve has its own world.
        offset = np.linalg.inv(path[index]) @ second
        offset[:3, 3] *= units_per_metre
        camera = frames[index].camera
        camera = camera.replace(camera_to_world=np.array(camera.camera_to_world) @ offset)
        rendering = run.render(camera, frames[index].time, depth=True)

        def read(name: str, index: int = index) -> np.ndarray:
            return np.array(Image.open(TRUTH / name.format(index)))

        image = over(rendering.rgba.clamp(0, 1), 0.5).cpu()
        truth = from_pixels(read("second_{:04d}.webp"), torch.device("cpu"))[:3]
        mask = read("second_mask_{:04d}.png")
        mask = mask > mask.max() / 2
        metres = rendering.depth[0].cpu().numpy() / units_per_metre
        error = np.median(np.abs(1000 * metres[mask] / read("second_depth_{:04d}.png")[mask] - 1))
        scores.append((psnr(image[:, mask], truth[:, mask]), psnr(image, truth), 100 * error))
        rows.append(comparison(truth, image, f"frame {index}"))
    if picture:
        save_png(stacked(rows[::3]), picture)
    names = "subject_psnr", "whole_psnr", "subject_depth_error_percent"
    return dict(zip(names, np.mean(scores, axis=0).round(2).tolist(), strict=True))


if __name__ == "__main__":
    print(score(load_run(sys.argv[1]), Path(sys.argv[2]) if len(sys.argv) > 2 else None))

"""Train on clips with no masks given, and judge the subject against true masks.

    python benchmarks/subject.py draft,standard DAVIS/frames DAVIS/masks [CLIP ...]

Both folders hold one folder of pictures for each clip. Rows are kept in runs/subject/ and are not
measured again. Beside each run is a sheet: the truth, our render, the subject alone, the same from
15 degrees aside, and in the second row the subject at quarter speed. Use an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from geodgs import Camera, Run, load_run, render_splats
from geodgs.io.images import list_images
from geodgs.priors.grids import box_around, cell_indices
from geodgs.render.images import over

_TILE = 360


def _psnr(image: np.ndarray, truth: np.ndarray, where: np.ndarray | slice = np.s_[:]) -> float:
    return float(-10 * np.log10(np.square(image - truth)[where].mean()))


def flow_blend(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The frame halfway between two, as a retimer with no 3D makes it."""
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    a, b = (cv2.cvtColor((255 * x).astype(np.uint8), cv2.COLOR_RGB2GRAY) for x in (before, after))
    step = (method.calc(a, b, None) - method.calc(b, a, None)) / 4  # type: ignore[call-overload]
    places = cell_indices(step) - step, cell_indices(step) + step
    first, second = (
        cv2.remap(x, at, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        for x, at in zip((before, after), places, strict=True)
    )
    return (first + second) / 2


def _drawn(run: Run, index: int) -> np.ndarray:
    frame = run.frames[index]
    return run.render(frame.camera, frame.time).rgba[:3].clamp(0, 1).permute(1, 2, 0).cpu().numpy()


def _alone(run: Run, camera: Camera, moment: float) -> tuple[np.ndarray, np.ndarray]:
    """The subject on grey, and where it is solid."""
    splats = run.splats(moment)[: max(run.subject_count, 1)]
    rgba = render_splats(splats, camera).rgba.clamp(0, 1).cpu()
    return over(rgba, 0.5).permute(1, 2, 0).numpy(), rgba[3].numpy() > 0.5


def _sheet(run: Run, index: int, truth: np.ndarray, mask: np.ndarray) -> Image.Image:
    frame, subject = run.frames[index], run.splats(run.frames[index].time)[: run.subject_count or 1]
    solid = subject.position[:, subject.opacity_logit[0] > -3].cpu().numpy()
    turn = Rotation.from_euler("z", 15, degrees=True).as_matrix()
    aside = frame.camera.turned(turn, np.median(solid, axis=1) if solid.size else 0)
    moments = frame.time + np.arange(1, 5) / (4 * run.fps)
    views = [(frame.camera, frame.time), (aside, frame.time), *((frame.camera, t) for t in moments)]
    tiles = [truth, _drawn(run, index), *(_alone(run, *view)[0] for view in views)]
    left, top, right, bottom = box_around(mask, 24)
    cut = np.array([tile[top:bottom, left:right] for tile in tiles])
    rows = np.vstack([np.hstack(cut[:4]), np.hstack(cut[4:])])  # type: ignore[call-overload]
    sheet = Image.fromarray((255 * rows).astype(np.uint8))
    zoom = _TILE / max(right - left, bottom - top)
    return sheet.resize((round(zoom * sheet.width), round(zoom * sheet.height)))


def score(run: Run, pictures: Path, masks: Path, sheet: Path) -> dict[str, float]:
    """Means over the held-out frames, and for "trained" over the frame after each."""
    picture_files, mask_files, rows = list_images(pictures), list_images(masks), {}

    def picture(index: int) -> np.ndarray:
        return np.asarray(Image.open(picture_files[index]).convert("RGB")) / 255

    def mask(index: int) -> np.ndarray:
        return np.asarray(Image.open(mask_files[index]).convert("L")) > 0

    for frame in run.test_frames:
        if (i := frame.source_index) + 1 < len(run.frames) and mask(i).any() and mask(i + 1).any():
            image, truth, inside = _drawn(run, i), picture(i), mask(i)
            covered = _alone(run, frame.camera, frame.time)[1]
            blend = _psnr(flow_blend(picture(i - 1), picture(i + 1)), truth, inside)
            rows[i] = {
                "trained": _psnr(_drawn(run, i + 1), picture(i + 1), mask(i + 1)),
                "held out": _psnr(image, truth, inside),
                "over flow": _psnr(image, truth, inside) - blend,
                "IoU": (covered & inside).sum() / (covered | inside).sum(),
                "picture": _psnr(image, truth),
            }
    middle = list(rows)[len(rows) // 2]
    _sheet(run, middle, picture(middle), mask(middle)).save(sheet)
    return {name: fmean(row[name] for row in rows.values()) for name in rows[middle]}


def measure(pictures: Path, masks: Path, folder: Path, preset: str) -> dict[str, float]:
    options = "--preset", preset, "--holdout", "8", "--fps", "24", "--overwrite"
    before, start = os.times(), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "geodgs", "train", pictures, "-o", folder, *options], check=True
    )
    seconds, processor = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    run = load_run(folder)
    per_100 = 100 / len(run.frames) / 60
    times = {"minutes / 100 frames": seconds * per_100, "of processor time": processor * per_100}
    return score(run, pictures, masks, folder.with_name(f"{folder.name}.png")) | times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("presets", help="separated by commas")
    parser.add_argument("frames", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("clips", nargs="*", help="Default: all")
    parser.add_argument("--folder", type=Path, default=Path("runs/subject"))
    given = parser.parse_args()
    clips = given.clips or sorted(path.name for path in given.frames.iterdir() if path.is_dir())
    for preset in given.presets.split(","):
        rows = {}
        for clip in clips:
            folder = given.folder / f"{clip}.{preset}"
            if not (stored := folder / "row.json").exists():
                row = measure(given.frames / clip, given.masks / clip, folder, preset)
                stored.write_text(json.dumps(row))
            rows[clip] = json.loads(stored.read_text())
        names = list(rows[clips[0]])
        rows["Mean"] = {name: fmean(rows[clip][name] for clip in clips) for name in names}
        print(f"| `{preset}` | {' | '.join(names)} |\n{'|---' * (len(names) + 1)}|")
        for clip, row in rows.items():
            print(
                f"| {clip} | {' | '.join(f'{value:.2f}' for value in row.values())} |", flush=True
            )


if __name__ == "__main__":
    main()

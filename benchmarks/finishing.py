"""Judge what finishes a shot: the matte, the clean plate and the web page.

    python benchmarks/finishing.py matte DAVIS/masks RUN ...
    python benchmarks/finishing.py clean-plate RUN
    python benchmarks/finishing.py web RUN ...

`matte` takes runs of picture folders, each named as its folder of true masks. `clean-plate` takes
a run of the whole of examples/robot.mp4. `web` needs Chromium on the PATH.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "export"))
from web_viewer import Viewer, chromium

from geodgs import Run, load_run
from geodgs.capture.cameras_file import Cameras
from geodgs.evaluate.metrics import psnr
from geodgs.evaluate.movies import render_frames
from geodgs.io.bake_names import file_name
from geodgs.io.images import list_images
from geodgs.render.images import from_pixels, over
from geodgs_export.bake import bake

TRUTH = Path(__file__).resolve().parents[1] / "examples" / "robot_truth"
_PLINTH_TOP, _PLINTH_RADIUS = -0.89, 0.69  # as examples/robot.py builds it
Row = dict[str, float]


def _picture(path: Path) -> torch.Tensor:
    return from_pixels(np.array(Image.open(path).convert("RGBA")), torch.device("cpu"))


def _inside(path: Path, level: int) -> np.ndarray:
    return np.asarray(Image.open(path).convert("L")) > level


def matte(run: Run, folder: Path, masks: Path) -> Row:
    """On the footage's own pixels, where Blender's Subject Matte reads it."""
    truths, start = list_images(masks / Path(run.record.source.path).name), time.process_time()
    manifest = bake(run, folder, layers="none", matte=True)
    seconds = (time.process_time() - start) / len(manifest.frames)
    files, scores = manifest.lens.matte if manifest.lens else manifest.matte, {}
    assert files
    for frame in manifest.frames:
        ours = _inside(folder / file_name(files, frame.index), 127)
        truth = _inside(truths[frame.source_index], 0)
        if (either := ours | truth).any():
            scores[frame.source_index] = (ours & truth).sum() / either.sum()
    held_out = {frame.source_index for frame in run.test_frames}
    trained = [score for index, score in scores.items() if index not in held_out]
    return {"IoU": np.mean([*scores.values()]), "Trained frames": np.mean(trained), "s": seconds}


def clean_plate(run: Run, folder: Path) -> Iterator[tuple[str, Row]]:
    """Where the robot stood. It never leaves its plinth, so no frame shows the middle of that."""
    lens = Cameras.read(TRUTH / "cameras.json")
    pixels = np.stack(np.meshgrid(np.arange(lens.width), np.arange(lens.height)), -1) + 0.5
    for path in sorted(TRUTH.glob("empty_*.webp")):
        index = int(path.stem.removeprefix("empty_"))
        manifest = bake(run, folder, frames=f"{index}:{index + 1}", layers="none", clean_plate=True)
        assert manifest.clean_patch
        patch, truth = _picture(folder / file_name(manifest.clean_patch, index))[:3], _picture(path)
        robot = _inside(TRUTH / f"mask_{index:04d}.png", 127)
        camera = lens.lens.pinhole(np.array(lens.frames[index].camera_to_world))
        rays, eye = camera.bearings(pixels), camera.position
        level = eye[:2] + rays[..., :2] * (_PLINTH_TOP - eye[2]) / rays[..., 2:]
        plinth = np.linalg.norm(level, axis=-1) < _PLINTH_RADIUS
        parts = {"dB": robot, "On the plinth": robot & plinth, "Elsewhere": robot & ~plinth}
        row = {name: psnr(patch[:, part], truth[:3, part]) for name, part in parts.items()}
        yield f"frame {index}", row | {"The plinth's share": plinth[robot].mean()}


def web(run: Run, folder: Path) -> Row:
    manifest = bake(run, folder / "web", file_format="web")
    bake(run, folder / "spz", file_format="spz", target="viewer")
    page, frames = (
        sum(path.stat().st_size for path in folder.glob(files)) / 1e6
        for files in ("web/*.html", "spz/*.spz")
    )
    row = {"Seconds": len(manifest.frames) / manifest.fps, "Page, MB": page, "SPZ, MB": frames}
    row["Ratio"] = frames / page
    chosen = [len(run.frames) * share // 6 for share in (1, 3, 5)]
    ours = [run.frames[index] for index in chosen]
    render_frames(run, ours, folder / "ours", target="viewer", grey=0)
    with chromium() as browser:
        viewer = Viewer(browser, folder / "web", manifest)
        pairs = zip(chosen, list_images(folder / "ours"), strict=True)
        for name, (index, path) in zip(("Early", "Middle", "Late"), pairs, strict=True):
            row[f"{name}, dB"] = psnr(viewer.picture(index), over(_picture(path), 0))
    return row


def _rows(given: argparse.Namespace) -> Iterator[tuple[str, Row]]:
    for path in given.runs:
        with tempfile.TemporaryDirectory() as scratch:
            run, folder = load_run(path, "cpu"), Path(scratch)
            if given.job == "clean-plate":
                yield from clean_plate(run, folder)
            elif given.job == "matte":
                yield path.name, matte(run, folder, given.masks)
            else:
                yield path.name, web(run, folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = parser.add_subparsers(dest="job", required=True)
    for name in "matte", "clean-plate", "web":
        job = jobs.add_parser(name)
        if name == "matte":
            job.add_argument("masks", type=Path)
        job.add_argument("runs", type=Path, nargs="+")
    values: list[list[float]] = []
    for name, row in _rows(parser.parse_args()):
        if not values:
            print(f"| | {' | '.join(row)} |\n{'|---' * (len(row) + 1)}|")
        values.append([*row.values()])
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in values[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{value:.3f}' for value in np.mean(values, 0))} |")


if __name__ == "__main__":
    main()

"""Scoring a run against its source's pictures."""

from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from geodgs.capture import Capture, Frame, FrameImage, load_capture
from geodgs.errors import GeodgsError
from geodgs.evaluate import metrics
from geodgs.evaluate.sheets import comparison, save_png, stacked
from geodgs.render.images import from_pixels, over
from geodgs.render.looks import Target
from geodgs.run.playback import Run
from geodgs.run.record import FOOTAGE_NAME

Split = Literal["train", "test"]


def split_frames(run: Run, split: Split) -> list[Frame]:
    frames = run.train_frames if split == "train" else run.test_frames
    if not frames:
        raise GeodgsError(
            f"{run.folder} has no test frames: use --split train, or train with --holdout 8"
        )
    return frames


def _reload_capture(run: Run, source: Path | None) -> Capture:
    recorded = run.record.source
    source = recorded.locate(run.folder, source)
    if not source.exists() and run.plate(0) is None:
        raise GeodgsError(f"the run's source {source} is missing: give its new place with --source")
    capture = load_capture(source, recorded.selection, run.folder / FOOTAGE_NAME)
    found = [image.frame for image in capture.train + capture.test]
    trained = run.record.train + run.record.test
    if len(found) != len(trained) or not all(map(_same_frame, found, trained)):
        raise GeodgsError(f"{source} does not have the frames that {run.folder} was trained on")
    return capture


def _same_frame(a: Frame, b: Frame) -> bool:
    def numbers(frame: Frame) -> Tensor:
        camera = frame.camera
        return torch.tensor(
            [frame.time, camera.width, camera.fx, *camera.position, *camera.forward]
        )

    return torch.allclose(numbers(a), numbers(b), atol=1e-6)


class Scorer:
    """Compares a run's renders of some frames with those frames' pictures."""

    def __init__(
        self,
        run: Run,
        frames: list[Frame],
        images: list[FrameImage],
        target: Target | None,
        grey: float,
    ) -> None:
        self.run, self.frames, self.images, self.target, self.grey = (
            run,
            frames,
            images,
            target,
            grey,
        )

    def pair(self, index: int) -> tuple[Tensor, Tensor]:
        """Our render and the truth."""
        rgba = self.run.reproduce(self.frames[index], self.target).clamp(0, 1)
        truth = from_pixels(self.images[index].pixels(), rgba.device)
        return over(rgba, self.grey), over(truth, self.grey)

    def sheet(self, psnrs: dict[int, float]) -> Image.Image:
        """The best, the median and the worst of the frames whose PSNR is given."""
        order = sorted(psnrs, key=psnrs.__getitem__)
        rows = []
        for name, i in ("best", order[-1]), ("median", order[len(order) // 2]), ("worst", order[0]):
            image, truth = self.pair(i)
            caption = f"{name}: frame {self.frames[i].source_index}, {psnrs[i]:.1f} dB"
            rows.append(comparison(truth, image, caption))
        return stacked(rows)


@torch.no_grad()
def evaluate_run(
    run: Run,
    *,
    split: Split = "test",
    target: Target | None = None,
    background: Literal["white", "black"] = "white",
    lpips: bool = False,
    source: str | PathLike[str] | None = None,
    picture: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Mean scores, and each frame's under "frames". `picture` is where a comparison is saved."""
    measures: dict[str, Any] = {
        "psnr": metrics.psnr,
        "ssim": metrics.ssim,
        "ms_ssim": metrics.ms_ssim,
    }
    if lpips:
        measures["lpips"] = metrics.load_lpips(run.model.device)
    frames = split_frames(run, split)
    images = getattr(_reload_capture(run, Path(source) if source else None), split)
    scorer = Scorer(run, frames, images, target, {"white": 1.0, "black": 0.0}[background])
    entries = []
    for i, frame in enumerate(frames):
        pair = scorer.pair(i)
        scores = {name: measure(*pair) for name, measure in measures.items()}
        entries.append({"source_index": frame.source_index, "time": frame.time, **scores})
    if picture:
        save_png(scorer.sheet({i: entry["psnr"] for i, entry in enumerate(entries)}), Path(picture))
    return {name: fmean(entry[name] for entry in entries) for name in measures} | {
        "split": split,
        "target": target or run.record.model.appearance,
        "background": background,
        "frames": entries,
    }

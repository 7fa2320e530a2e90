"""Scoring a run against its source's pictures."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from geodgs.capture import Frame, FrameImage
from geodgs.errors import GeodgsError
from geodgs.evaluate import metrics
from geodgs.evaluate.sheets import comparison, stacked
from geodgs.io.images import save_png
from geodgs.render.images import from_pixels, over
from geodgs.render.looks import Target
from geodgs.run.inputs import pictures_of
from geodgs.run.playback import Run

Split = Literal["train", "test"]


def split_frames(run: Run, split: Split) -> list[Frame]:
    frames = run.train_frames if split == "train" else run.test_frames
    if not frames:
        raise GeodgsError(
            f"{run.folder} has no test frames: use --split train, or train with --holdout 8"
        )
    return frames


def split_pictures(run: Run, split: Split, source: Path | None = None) -> list[FrameImage]:
    """Those of `split_frames`. `source` is a dataset's new place."""
    return pictures_of(run.folder, run.record, getattr(run.record, split), source)


def mean_of(scores: Iterable[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


@dataclass(frozen=True)
class Scorer:
    """Compares a run's renders of some frames with those frames' pictures."""

    run: Run
    frames: list[Frame]
    images: list[FrameImage]
    target: Target | None
    grey: float

    def pair(self, index: int) -> tuple[Tensor, Tensor]:
        """Our render and the truth."""
        rgba = self.run.reproduce(self.frames[index], self.target).clamp(0, 1)
        truth = from_pixels(self.images[index].pixels(), rgba.device)
        return over(rgba, self.grey), over(truth, self.grey)

    def subject_psnr(self, index: int, image: Tensor, truth: Tensor) -> float | None:
        """On the pixels of the frame's mask, if there are any."""
        if (subject := self.images[index].subject) is None:
            return None
        mask = torch.tensor(subject(truth.shape[2], truth.shape[1]) > 127, device=truth.device)
        return metrics.psnr(image[:, mask], truth[:, mask]) if mask.any() else None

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
    images = split_pictures(run, split, Path(source) if source else None)
    scorer = Scorer(run, frames, images, target, {"white": 1.0, "black": 0.0}[background])
    has_masks, entries = any(image.subject for image in images), []
    for i, frame in enumerate(frames):
        pair = scorer.pair(i)
        scores = {name: measure(*pair) for name, measure in measures.items()}
        scores |= {"subject_psnr": scorer.subject_psnr(i, *pair)} if has_masks else {}
        entries.append({"source_index": frame.source_index, "time": frame.time, **scores})
    if picture:
        save_png(scorer.sheet({i: entry["psnr"] for i, entry in enumerate(entries)}), Path(picture))
    return {name: mean_of(entry[name] for entry in entries) for name in scores} | {
        "split": split,
        "target": target or run.record.model.appearance,
        "background": background,
        "frames": entries,
    }

"""The one-page report that training leaves in a run."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from geodgs.capture import Capture
from geodgs.evaluate.metrics import psnr
from geodgs.evaluate.scores import Scorer, mean_of
from geodgs.evaluate.sheets import stacked
from geodgs.io.images import save_png
from geodgs.run.playback import Run
from geodgs.run.record import REPORT_NAME

_WIDTH = 1500
_FRAMES_SCORED = 24


def _plots(run: Run, losses: Sequence[Sequence[float]], title: str) -> Image.Image:
    figure = Figure((_WIDTH / 100, 4.5), dpi=100, layout="constrained")
    figure.suptitle(title)
    from_above, curve = figure.subplots(1, 2)
    splats = run.splats(run.frames[len(run.frames) // 2].time)
    shown = slice(None, None, len(splats) // 4000 + 1)
    points, moves = (
        splats.position[:2, shown].cpu().numpy(),
        np.arange(len(splats))[shown] < run.moving_count,
    )
    for chosen, colour, label in (~moves, "0.7", "static"), (moves, "tab:orange", "moving"):
        from_above.scatter(*points[:, chosen], s=2, c=colour, linewidths=0, label=label)
    eyes = np.array([frame.camera.position[:2] for frame in run.frames]).T
    forwards = np.array([frame.camera.forward[:2] for frame in run.frames]).T
    from_above.quiver(*eyes, *forwards, np.arange(len(run.frames)), width=0.002, scale=25)
    near = np.hstack([eyes, np.quantile(points, [0.05, 0.95], axis=1).T])
    middle, reach = (near.min(1) + near.max(1)) / 2, 0.55 * np.ptp(near, axis=1).max()
    limits = {
        "xlim": middle[0] + np.array([-1.6, 1.6]) * reach,
        "ylim": middle[1] + np.array([-1, 1]) * reach,
    }
    from_above.set(title="Cameras along Z, first frame dark", aspect="equal", **limits)
    from_above.legend(markerscale=4)
    curve.semilogy(*np.transpose(losses))
    curve.set(title="Loss", xlabel="step")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))


@torch.no_grad()
def write_report(run: Run, capture: Capture, losses: Sequence[Sequence[float]]) -> None:
    """`losses` are (step, loss) pairs."""
    frames, images = (
        (run.test_frames, capture.test) if capture.test else (run.train_frames, capture.train)
    )
    scorer = Scorer(run, frames, images, None, 1.0)
    scores, subject_scores = {}, []
    for i in range(0, len(frames), len(frames) // _FRAMES_SCORED + 1):
        scores[i] = psnr(*(pair := scorer.pair(i)))
        subject_scores.append(scorer.subject_psnr(i, *pair))
    kind = "test" if capture.test else "training"
    title = (
        f"{run.record.preset} preset, {run.record.camera_motion} camera, "
        f"{len(run.model):,} Gaussians: {np.mean(list(scores.values())):.1f} dB "
        f"on {len(scores)} {kind} frames"
    )
    if (subject := mean_of(subject_scores)) is not None:
        title += f", and {subject:.1f} dB on the subject"
    if run.record.depth_prior:
        title += f"\nDepth maps from {run.record.depth_prior}"
    sheet = scorer.sheet(scores)
    sheet.thumbnail((_WIDTH, 3 * _WIDTH))
    save_png(stacked([_plots(run, losses, title), sheet]), run.folder / REPORT_NAME)

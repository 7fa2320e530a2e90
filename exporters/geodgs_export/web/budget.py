"""Keeping a video's page small. What moves beside the subject is most of it, and shows least."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq

from geodgs.geometry.camera import Camera
from geodgs.geometry.splats import Splats
from geodgs.render import render_splats
from geodgs.render.looks import Look
from geodgs_export.web.tracks import Tracks

Block = dict[str, Any]
ERROR = 0.2  # see `encode`
# With room to spare, and with none.
_SUBJECT_ERRORS, _OTHERS_ERRORS, _OTHERS_KEPT = (ERROR, 1.1), (0.3, 0.9), (1, 0.15)
_BYTES_A_SECOND, _FEWEST_SECONDS = 2.95e6, 5
_RENDERER_BYTES = 2e6  # with the cameras


@torch.enable_grad()
def worths(splats: Splats, others: slice, camera: Camera, look: Look) -> np.ndarray:
    """Each of those splats' share in what they add to the picture."""
    logits = splats.opacity_logit.clone().requires_grad_()
    picture = render_splats(replace(splats, opacity_logit=logits), camera, look).blended[:3]
    hidden = splats.opacity_logit.clone()
    hidden[:, others] = -20
    bare = render_splats(replace(splats, opacity_logit=hidden), camera, look).blended[:3]
    picture.backward(picture.detach() - bare)
    assert logits.grad is not None
    return (logits.grad[0] / (-splats.opacity_logit[0]).sigmoid().clamp_min(0.01)).cpu().numpy()


class Budget:
    """Shares the page's bytes evenly among the splats that its frames show."""

    def __init__(self, frames: int, seconds: float, subject_count: int, spent: int) -> None:
        self._frames, self._subject_count = frames, subject_count
        self._room = _BYTES_A_SECOND * max(seconds, _FEWEST_SECONDS) - _RENDERER_BYTES - spent
        self._shown: list[int] = []
        self._stored = 0

    def count_frame(self, shown: int) -> None:
        self._shown.append(shown)

    def fit(self, tracks: Tracks, encode: Callable[[Tracks, np.ndarray], Block]) -> Block:
        """`encode` takes tracks, and the error that each may have."""
        is_subject, amount = tracks.splats < self._subject_count, tracks.values[:, 0].size
        order = np.argsort(np.where(is_subject, -np.inf, -tracks.worths), kind="stable")

        @cache
        def squeezed(share: float) -> Block:
            subject, others, kept = (
                np.interp(share, (0, 1), ends)
                for ends in (_SUBJECT_ERRORS, _OTHERS_ERRORS, _OTHERS_KEPT)
            )
            chosen = order[: len(order) - int((1 - kept) * (~is_subject).sum())]
            return encode(tracks.only(chosen), np.where(is_subject[chosen], subject, others))

        to_come = np.mean(self._shown) * self._frames - self._stored
        allowed = self._room * amount / max(to_come, amount)

        def excess(share: float) -> float:
            return len(squeezed(share)["data"]) - allowed

        share = 0 if excess(0) <= 0 else 1 if excess(1) >= 0 else brentq(excess, 0, 1, xtol=0.04)
        block = squeezed(share)
        self._room -= len(block["data"])
        self._stored += amount
        return block

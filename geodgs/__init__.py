"""Footage in, animated Gaussian splats out. docs/python.md describes this API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from geodgs.errors import GeodgsError

if TYPE_CHECKING:
    from geodgs.evaluate.scores import evaluate_run
    from geodgs.geometry.camera import Camera
    from geodgs.geometry.splats import Splats
    from geodgs.render import render_splats
    from geodgs.render.looks import LOOKS
    from geodgs.run.playback import Run, load_run
    from geodgs.train.api import train_run

# Read when torch loads. By default OpenMP's threads spin for so long that training crawls
# whenever another program, such as Blender, takes one of the cores.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = [
    "LOOKS",
    "Camera",
    "GeodgsError",
    "Run",
    "Splats",
    "evaluate_run",
    "load_run",
    "render_splats",
    "train_run",
]

_HOMES = {
    "LOOKS": "render.looks",
    "Camera": "geometry.camera",
    "Run": "run.playback",
    "Splats": "geometry.splats",
    "evaluate_run": "evaluate.scores",
    "load_run": "run.playback",
    "render_splats": "render",
    "train_run": "train.api",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `geodgs --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'geodgs' has no attribute {name!r}")
    return getattr(import_module(f"geodgs.{_HOMES[name]}"), name)

"""A quick description of a run, a bake or a source."""

import math
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from geodgs.capture import describe_source
from geodgs.errors import GeodgsError
from geodgs.io.files import read_document
from geodgs.run.record import MODEL_NAME, is_run, read_record

BAKE_FORMAT, BAKE_VERSION = "geodgs-bake", 1  # here, since geodgs never imports the exporter


def _describe_run(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    camera, steps_done, gaussians = record.frames[0].camera, 0, 0
    if (path := folder / MODEL_NAME).exists():
        try:
            with safe_open(path, "np") as file:
                steps_done = int(file.metadata()["steps_done"])
                gaussians = math.prod(file.get_slice("gaussians.position").get_shape()[1:])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise GeodgsError(f"{path} is damaged: {error}") from error
    return {
        "kind": "run",
        "frames": len(record.frames),
        "width": camera.width,
        "height": camera.height,
        "fps": record.fps,
        "test_frames": len(record.test),
        "camera_motion": record.camera_motion,
        "preset": record.preset,
        "steps_done": steps_done,
        "total_steps": record.total_steps,
        "gaussians": gaussians,
        "source": record.source.path,
    }


def _describe_bake(path: Path) -> dict[str, Any]:
    manifest = read_document(path, BAKE_FORMAT, BAKE_VERSION)
    try:
        camera = manifest["frames"][0]["camera"]
        return {
            "kind": "bake",
            "frames": len(manifest["frames"]),
            "width": camera["width"],
            "height": camera["height"],
            **{name: manifest[name] for name in ("fps", "target", "blending", "sh_degree")},
            "gaussians": sum(layer["count"] for layer in manifest["layers"]),
            "layers": [layer["name"] for layer in manifest["layers"]],
            "run": manifest["run"]["name"],
        }
    except (KeyError, IndexError, TypeError) as error:
        raise GeodgsError(f"{path} is not the manifest of a bake") from error


def describe(path: Path) -> dict[str, Any]:
    if is_run(path):
        return _describe_run(path)
    manifest = path if path.name == "manifest.json" else path / "manifest.json"
    return _describe_bake(manifest) if manifest.is_file() else describe_source(path)

"""A quick description of a run, a bake or a source."""

from pathlib import Path
from typing import Any

from geodgs.capture import describe_source
from geodgs.errors import GeodgsError
from geodgs.io.bake_names import BAKE_FORMAT, BAKE_VERSION, MANIFEST_NAME, file_name
from geodgs.io.files import read_document
from geodgs.run.checkpoint import read_summary
from geodgs.run.record import STAGING_NAME, is_run, read_record


def _describe_run(folder: Path) -> dict[str, Any]:
    record = read_record(folder)
    camera, (steps_done, gaussians) = record.frames[0].camera, read_summary(folder)
    return {
        "kind": "run",
        "frames": len(record.frames),
        "width": camera.width,
        "height": camera.height,
        "fps": record.fps,
        "test_frames": len(record.test),
        "camera_motion": record.camera_motion,
        "depth_prior": record.depth_prior,
        "preset": record.preset,
        "steps_done": steps_done,
        "total_steps": record.total_steps,
        "gaussians": gaussians,
        "source": record.source.path,
    }


def _whole_frames(folder: Path, manifest: dict[str, Any]) -> int:
    """The manifest is written first, so a bake that was cut off lists more than it holds."""
    names = [layer["files"] for layer in manifest["layers"]] + manifest.get("proxies", [])
    names += filter(None, (manifest.get("usd"), manifest.get("plate")))
    # Listed, not looked up, so that no name in the manifest leads out of the folder.
    present = {
        p.relative_to(folder).as_posix() for depth in ("*", "*/*") for p in folder.glob(depth)
    }
    return sum(
        all(file_name(files, frame["index"]) in present for files in names)
        for frame in manifest["frames"]
    )


def _describe_bake(path: Path) -> dict[str, Any]:
    manifest = read_document(path, BAKE_FORMAT, BAKE_VERSION)
    try:
        camera = manifest["frames"][0]["camera"]
        frames = _whole_frames(path.parent, manifest)
        return {
            "kind": "bake",
            "frames": frames,
            "missing_frames": len(manifest["frames"]) - frames,
            "width": camera["width"],
            "height": camera["height"],
            **{name: manifest[name] for name in ("fps", "target", "blending", "sh_degree")},
            "gaussians": sum(layer["count"] for layer in manifest["layers"]),
            "layers": [layer["name"] for layer in manifest["layers"]],
            "run": manifest["run"]["name"],
        }
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise GeodgsError(f"{path} is not the manifest of a bake") from error


def describe(path: Path, with_times: bool = False) -> dict[str, Any]:
    """`with_times` adds the time of each frame of a video, which is too long for a table."""
    if is_run(path) or (path / STAGING_NAME).exists():
        return _describe_run(path)
    manifest = path if path.name == MANIFEST_NAME else path / MANIFEST_NAME
    if manifest.is_file():
        return _describe_bake(manifest)
    return {
        name: fact for name, fact in describe_source(path).items() if with_times or name != "times"
    }

"""How a run of an earlier version becomes one of the present. Its files are never rewritten.

Each table has, under a version, what turns that version's content into the next one's, in place.
"""

from typing import Any

from geodgs.io.files import Migrations


def _record_from_1(record: dict[str, Any]) -> None:
    record["trained_as"] = 1


def _record_from_2(record: dict[str, Any]) -> None:
    """The Blender appearance was fitted to splats in order of depth."""
    record.setdefault("trained_as", 2)
    record["model"]["blender_order"] = "depth"


def _record_from_3(record: dict[str, Any]) -> None:
    """Fingerprints were of samples of each file, and all frames were taken for one camera's."""
    record.setdefault("trained_as", 3)
    record["settings"] = record.pop("recipe")
    record["model"]["lifespan_reach"] = 0
    source = record["source"]
    del source["fingerprint"]
    source["fingerprints"] = None
    source["is_footage"] = record["camera_motion"] != "posed" or bool(
        source["selection"]["cameras"]
    )
    source["selection"] |= {"fps": None, "camera_motion": "auto"}
    _of_one_camera(record["frames"] + record["train"] + record["test"])


def _checkpoint_from_1(tensors: dict[str, Any]) -> None:
    """The second appearance did not turn."""
    for name in [name for name in tensors if name.endswith("_own_shift")]:
        tensors[name.replace("shift", "turn")] = tensors[name].new_zeros(tensors[name].shape)


def _footage_from_1(manifest: dict[str, Any]) -> None:
    """Only the frames that training used were stored."""
    manifest["masks"] = "given" if manifest.pop("recipe")["masks"] else None
    manifest["inputs"] = None
    manifest["used"] = list(range(len(manifest["frames"])))
    _of_one_camera(manifest["frames"])


def _of_one_camera(frames: list[dict[str, Any]]) -> None:
    for frame in frames:
        frame["camera_id"] = 0


RECORD: Migrations = {1: _record_from_1, 2: _record_from_2, 3: _record_from_3}
CHECKPOINT: Migrations = {1: _checkpoint_from_1}  # by the record's `trained_as`
FOOTAGE: Migrations = {1: _footage_from_1}

"""Adds this release's .blend files to tests/fixtures: `python tests/blender/stored_blends.py`."""

import json
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from blender_harness import REPOSITORY, Blender, find_blender_python

FIXTURES = REPOSITORY / "tests" / "fixtures"
CONTROLS = {"start_frame": 5, "speed": 0.5, "ends": 2, "density": 1.0, "crop": False}
PANEL = {
    "source": "//run-3/footage/frame_0000.png",
    "use_range": True,
    "first": 2,
    "last": 4,
    "masks": "MASK",
    "mask_folder": "//masks/",
    "quality": "high",
    "device": "cpu",
    "output": "//Säule 日本/",
    "steps": 123,
    "max_size": 456,
    "subject_distance": 2.5,
}


def main():
    for which in "lts", "newest":
        name = f"scene-{version('geodgs')}-{which}"
        if (FIXTURES / f"{name}.blend").exists():
            continue  # it stands for a user's file
        # A .blend remembers its bake's absolute path too, so it is saved away from the clone.
        with tempfile.TemporaryDirectory(prefix="artist-") as scratch:
            os.environ["HOME"] = scratch  # which its file browser remembers
            blender = Blender.install(find_blender_python(which), Path(scratch, "blender"))
            blend = shutil.copytree(FIXTURES, Path(scratch, "shot")) / f"{name}.blend"
            names = blender.call("stored.save", blend=blend, panel=PANEL, controls=CONTROLS)
            shutil.copy(blend, FIXTURES)
            (FIXTURES / f"{name}.json").write_text(json.dumps(names, indent=1) + "\n")


if __name__ == "__main__":
    main()

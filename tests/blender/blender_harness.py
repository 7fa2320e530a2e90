"""Drive Blender's Python from the trainer's Python. Needs numpy, but not pytest."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]


# The environment variable that names each Blender's Python, and its usual place.
BLENDERS = {
    "newest": ("GEODGS_BLENDER_PYTHON", ".venv-blender"),
    "lts": ("GEODGS_BLENDER_LTS_PYTHON", ".venv-blender45"),
}


def find_blender_python(which="newest"):
    """Return the Python that has bpy, or None."""
    variable, environment = BLENDERS[which]
    if chosen := os.environ.get(variable):
        return Path(chosen)
    candidates = (REPOSITORY / environment / p for p in ("bin/python", "Scripts/python.exe"))
    return next((path for path in candidates if path.exists()), None)


@dataclass(frozen=True)
class Blender:
    """Blender with the extension installed in a clean profile under `folder`."""

    python: Path
    folder: Path

    @classmethod
    def install(cls, python, folder):
        """Build and validate the extension's zip, and install it."""
        blender = cls(Path(python), Path(folder).resolve())
        blender.folder.mkdir(parents=True, exist_ok=True)
        build = [sys.executable, REPOSITORY / "blender_addon" / "build.py", "--platform=bare"]
        subprocess.run([*build, "-o", blender.folder], check=True, stdout=subprocess.DEVNULL)
        blender.call("steps.install", archive=next(blender.folder.glob("*.zip")))
        return blender

    def call(self, function, *, addon=True, has_model=False, **arguments):
        """Run "module.function" of in_blender/ in a fresh process; values travel as JSON.

        With addon=False, the process gets an empty profile.
        """
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            result = Path(scratch) / "result.json"
            profile = self.folder / "profile" if addon else Path(scratch) / "profile"
            profile.mkdir(exist_ok=True)
            variables = {"BLENDER_USER_RESOURCES": str(profile), "TMPDIR": scratch}
            if not has_model:  # without SAM the trainer is quick, and the same everywhere
                variables["HF_HOME"] = scratch
            process = subprocess.run(
                [self.python, "-X", "utf8", HERE / "in_blender", function, result],
                input=json.dumps(arguments, default=os.fspath),
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            if process.returncode:
                raise RuntimeError(f"{function} exited {process.returncode}:\n{process.stdout}")
            assert "Traceback" not in process.stdout, process.stdout  # from a handler, say
            return json.loads(result.read_text("utf-8"))

    def render_bake(self, bake_dir, shots, samples=16):
        """Import a bake, save, reopen without the add-on, and render in Cycles.

        `shots` lists (run frame index, manifest-style camera in the bake's own axes, or None
        for the imported one). Returns one float32 (H, W, 4) array a shot: top row first,
        sRGB 0..1, straight alpha.
        """
        bake_dir = Path(bake_dir).resolve()
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            blend = Path(scratch) / "shots.blend"
            staged = self.call("steps.stage_shots", bake_dir=bake_dir, shots=shots, blend=blend)
            images = self.call(
                "steps.render_shots", addon=False, blend=blend, shots=staged, samples=samples
            )
            return [np.load(image) for image in images]

    def pictures(self, function, **arguments):
        """Call a function that saves arrays in `folder` and returns their paths by name."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            paths = self.call(function, folder=scratch, **arguments)
            return {name: np.load(path) for name, path in paths.items()}

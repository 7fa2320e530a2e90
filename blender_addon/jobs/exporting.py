"""Going back to a sequence's run, for an export or a clean plate."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import bpy

from ..errors import Problem
from ..io.bake import Bake
from ..paths import absolute
from ..scene import rig
from ..scene.bake_links import bake_of
from ..scene.edits import edits_file
from ..scene.plates import CLEAN_FOLDER, clean_bake
from . import environment, monitor
from .child import module_command
from .job import Job, Steps
from .pipeline import run_folder


def find_run(root: bpy.types.Object, bake: Bake) -> Path:
    """A bake holds no paths, but the panel puts it beside its run, and the command line in it."""
    if bake.run is None:
        raise Problem("These splats are another tool's, so there is no run to export from")
    above = bake.anchor.parents[1]
    chosen = [absolute(root.geodgs.run)] if root.geodgs.run else []
    for folder in *chosen, run_folder(above), above:
        with suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads((folder / "run.json").read_text("utf-8"))["id"] == bake.run["id"]:
                return folder
    raise Problem(f"The run that {root.name} was baked from is not here: choose it under Export")


@dataclass(frozen=True)
class Export:
    """Plain values, since an undo frees Blender's own."""

    python: Path
    run: Path
    timing: tuple[str, ...]  # the options that give the bake's own frames
    is_online: bool

    @classmethod
    def of(cls, root: bpy.types.Object, bake: Bake) -> "Export":
        first, last = bake.frames[0].index, bake.frames[-1].index
        timing = [f"--frames={first}:{last + 1}:{bake.times[1] if last > first else 1}"]
        if bake.speed:
            timing += f"--fps={bake.fps!r}", f"--speed={bake.speed!r}"
        python, run = environment.required_python(), find_run(root, bake)
        return cls(python, run, tuple(timing), bpy.app.online_access)

    def write(self, job: Job, folder: Path, options: Sequence[str]) -> Steps:
        job.begin("Starting the export")
        arguments = *self.timing, *options, "--progress=json"
        command = module_command(self.python, "geodgs_export", self.run, "-o", folder, *arguments)
        variables = {} if self.is_online else {"npm_config_offline": "true"}
        yield from job.run("The export", command, listens=True, variables=variables)


def start_export(scene: bpy.types.Scene, root: bpy.types.Object) -> None:
    """Of the frames and layers that the sequence plays, cleaned up and graded."""
    monitor.require_idle()
    bake, settings, file_format = bake_of(root), root.geodgs, root.geodgs.export_format
    if bake.is_edited:
        raise Problem("These splats are an export already: export the sequence that they came from")
    export, edits = Export.of(root, bake), Path(bpy.app.tempdir, "geodgs-edits.json")
    above = absolute(settings.export_folder) if settings.export_folder else bake.anchor.parents[1]
    # A new folder, since an earlier export may have been sent.
    names = (f"{file_format}-{number}" for number in count(1))
    folder = next(above / name for name in names if not (above / name).exists())
    edits.write_text(json.dumps(edits_file(scene, root, bake)), "utf-8")
    options = [f"--format={file_format}", f"--edits={edits}", "--for=viewer"]
    options += [f"--title={root.name}"] if file_format == "web" else []
    has_background = any(not item.hide_render for item in rig.parts(root, "static"))
    has_background &= settings.mode != "SUBJECT"
    if not (has_background or bake.layers[0].name == "splats"):
        options.append("--layers=subject")

    def work(job: Job) -> Steps:
        yield from export.write(job, folder, options)
        job.result = folder
        job.message = f"Send {folder / 'index.html'}" if file_format == "web" else f"Wrote {folder}"

    monitor.start("export", work)


def start_clean_plate(root: bpy.types.Object) -> None:
    """As a second bake inside the first, whose files Blender has open. It then sets up the shot."""
    bake = bake_of(root)
    export, folder = Export.of(root, bake), bake.anchor.parent / CLEAN_FOLDER
    names = root.name, bpy.context.scene.name

    def work(job: Job) -> Steps:
        yield from export.write(job, folder, ["--clean-plate", "--layers=none", "--overwrite"])
        if clean_bake(bake) is None:
            raise Problem("This run has no footage or no subject, so it gives no clean plate")
        yield from monitor.when_free(job)
        root, scene = bpy.data.objects.get(names[0]), bpy.data.scenes.get(names[1])
        job.message = "The clean plate is ready"
        if root and scene and root.geodgs.clean_plate:
            with bpy.context.temp_override(scene=scene, active_object=root):
                bpy.ops.geodgs.set_up_shot()
            bpy.ops.ed.undo_push(message="Clean Plate")

    monitor.start("clean plate", work)

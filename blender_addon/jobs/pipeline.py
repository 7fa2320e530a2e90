"""Training and baking, by the trainer's own commands. No bpy here."""

import json
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import Problem
from ..io.bake import MANIFEST_NAME
from ..io.sources import open_bake
from .child import Command, module_command
from .job import Job, Steps

_PREVIEW_FRAMES = 75  # at most


def run_folder(output: Path) -> Path:
    """Inside the output folder, which may also hold masks, bakes and the user's own files."""
    return output / "run"


def can_resume(output: Path) -> bool:
    """A run holds its own settings, from before its first checkpoint."""
    run = run_folder(output)
    return (run / "run.json").is_file() or (run / ".geodgs-next" / "request.json").is_file()


@dataclass(frozen=True)
class Pipeline:
    python: Path
    source: Path
    output: Path
    device: str
    bake_format: str
    is_online: bool  # whether the trainer may download a model that it lacks

    def mask(self, job: Job, folder: Path, options: Sequence[str]) -> Steps:
        command = self._command("geodgs", "mask", self.source, "-o", folder, *options)
        yield from self._run(job, "Finding the subject", command)

    def train(self, job: Job, options: Sequence[str]) -> Steps:
        job.begin("Starting the trainer")
        run = run_folder(self.output)
        command = self._command("geodgs", "train", self.source, "-o", run, *options)
        yield from self._run(job, "The trainer", command)

    def record(self) -> dict[str, Any]:
        return json.loads((run_folder(self.output) / "run.json").read_text("utf-8"))

    def bake_preview(self, job: Job, folder: Path) -> Steps:
        """Of the last checkpoint. On the CPU, since the trainer may need all of the card."""
        step = math.ceil(len(self.record()["frames"]) / _PREVIEW_FRAMES)
        parts = f"--format={self.bake_format}", "--layers=split", f"--frames=::{step}"
        on_cpu = replace(self, device="cpu")
        command = on_cpu._command("geodgs_export", run_folder(self.output), "-o", folder, *parts)
        yield from self._run(job, "The preview", command)

    def bake(self, job: Job) -> Generator[None, None, Path]:
        """Returns the bake's folder."""
        # Named after the run, so that training again never changes an earlier import's files.
        run, run_id = run_folder(self.output), self.record()["id"]
        bake = self.output / f"bake-{self.bake_format}-{run_id[:6]}"
        if not _is_complete(bake):  # Windows could not replace a file that Blender is playing
            job.begin("Starting the bake")
            parts = (
                f"--format={self.bake_format}",
                "--layers=split",
                "--plate",
                "--proxy",
                "--matte",
            )
            command = self._command("geodgs_export", run, "-o", bake, *parts)
            yield from self._run(job, "The bake", command)
        return bake

    def _run(self, job: Job, name: str, command: Command) -> Steps:
        variables = {} if self.is_online else {"HF_HUB_OFFLINE": "1"}
        return job.run(name, command, listens=True, variables=variables)

    def _command(self, module: str, *arguments: str | Path) -> Command:
        shared = f"--device={self.device}", "--progress=json"
        return module_command(self.python, module, *arguments, *shared)


def _is_complete(bake: Path) -> bool:
    try:
        return open_bake(bake).anchor.name == MANIFEST_NAME
    except Problem:
        return False

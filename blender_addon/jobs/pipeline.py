"""Training and baking, by the trainer's own commands. No bpy here."""

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import Problem
from ..io.bake import MANIFEST_NAME
from ..io.sources import open_bake
from .child import Command, module_command
from .job import Job, Steps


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

    def train_and_bake(self, job: Job, options: Sequence[str]) -> Generator[None, None, Path]:
        """Returns the bake's folder."""
        run = run_folder(self.output)
        job.begin("Starting the trainer")
        command = self._command("geodgs", "train", self.source, "-o", run, *options)
        yield from self._run(job, "The trainer", command)

        # Named after the run, so that training again never changes an earlier import's files.
        run_id = json.loads((run / "run.json").read_text("utf-8"))["id"]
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

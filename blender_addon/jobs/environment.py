"""The Python environment that holds the trainer: the user's own, or one that we make with uv."""

import hashlib
import os
import re
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path, PurePosixPath

import bpy

from ..errors import Problem
from ..extension import preferences, user_folder
from . import monitor, requirements, trainer_folder
from .child import module_command, parse_json_line
from .job import Job, Steps

BUNDLED = Path(__file__).parents[1] / "bundled"
_PYTHON = Path("Scripts/python.exe" if os.name == "nt" else "bin/python")
_ENVIRONMENT, _RECEIPT = "environment", "installed"


def trainer_python() -> Path | None:
    """None until the trainer that this version of the add-on carries has been set up."""
    if chosen := preferences().environment:
        # Not resolved: an environment's python is often a link to one outside it.
        path = Path(bpy.path.abspath(chosen)).expanduser()
        if not path.is_dir():
            return path
        return path / "python.exe" if (path / "python.exe").exists() else path / _PYTHON  # conda
    folder = private_folder()
    if folder and (folder / _RECEIPT).is_file():
        is_current = (folder / _RECEIPT).read_text() == _trainer_digest()
        return folder / _ENVIRONMENT / _PYTHON if is_current else None
    return None


def required_python() -> Path:
    if python := trainer_python():
        return python
    raise Problem("Press Set Up Trainer first")


def private_folder() -> Path | None:
    """What Set Up Trainer has made, if anything."""
    folder = trainer_folder.find(user_folder())
    return folder if folder and folder.is_dir() else None


def why_no_set_up() -> str | None:
    if not (_wheel("geodgs") and _wheel("uv")):
        return "This copy of the add-on carries no trainer: choose an environment in Preferences"
    if reason := requirements.unmet():
        return reason
    if not bpy.app.online_access:
        return "Set-up downloads PyTorch: turn on Allow Online Access in Preferences > System"
    return None


def set_up(job: Job) -> Steps:
    folder, trainer = trainer_folder.make(user_folder()), _wheel("geodgs")
    assert trainer
    uv, environment = _unpack_uv(folder), folder / _ENVIRONMENT
    (folder / _RECEIPT).unlink(missing_ok=True)
    backend = preferences().torch_backend
    variables = {
        "UV_PYTHON": os.environ.get("UV_PYTHON", (BUNDLED / "python-version").read_text().strip()),
        "UV_PYTHON_INSTALL_DIR": str(folder / "python"),
        "UV_CACHE_DIR": str(folder / "downloads"),
        "NO_COLOR": "1",
    }
    job.begin("Getting Python")
    create: list[str | Path] = [uv, "venv", "--no-project", "--clear", environment]
    if sys.platform == "win32" and backend == "auto" and "UV_PYTHON" not in os.environ:
        # Triton compiles against Python's own files, so they too must be under an ASCII path.
        create.append("--managed-python")
    yield from job.run("Set-up", create, variables=variables)

    job.begin("Choosing packages")
    extra = "[gpu]" if shutil.which("nvidia-smi") else ""
    install: list[str | Path] = [uv, "pip", "install", "--python", environment / _PYTHON]
    # By a bare name, since uv splits this option's value at spaces.
    install += ["--directory", BUNDLED, "--constraints=constraints.txt"]
    install += ["--only-binary=:all:", "--compile-bytecode"]
    install += [] if backend == "index" else ["--torch-backend", backend]
    install += [f"geodgs{extra} @ {trainer.as_uri()}"]
    yield from job.run("Set-up", install, variables=variables, on_line=_Downloads(job).follow)

    job.begin("Checking the trainer")
    lines: list[str] = []
    doctor = module_command(environment / _PYTHON, "geodgs", "doctor", "--json")
    try:
        yield from job.run("The trainer", doctor, on_line=lines.append)
    except Problem as failure:
        verdict = next(filter(None, map(parse_json_line, lines)), {})
        if "problem" not in verdict:  # otherwise it is installed, and the panel shows the problem
            raise failure
    job.begin("Getting the model that finds the subject")
    fetch = module_command(environment / _PYTHON, "geodgs", "mask", "--fetch", "--progress=json")
    try:
        yield from job.run("The model's download", fetch)
    except Problem as failure:  # training tries again, and can do without
        job.remarks.append(str(failure))
    shutil.rmtree(folder / "downloads", ignore_errors=True)  # kept until now, for a retry
    (folder / _RECEIPT).write_text(_trainer_digest())
    monitor.forget_answers("doctor")
    job.message = "The trainer is ready"


def remove(job: Job) -> Steps:
    folder = private_folder()
    assert folder
    job.begin("Removing the trainer")
    (folder / _RECEIPT).unlink(missing_ok=True)
    with ThreadPoolExecutor(1) as pool:  # tens of thousands of files
        removal = pool.submit(shutil.rmtree, folder)
        while not removal.done():
            yield
    removal.result()
    job.message = "The trainer was removed"


class _Downloads:
    """Progress from uv's lines, which name each large download as it starts and as it ends."""

    def __init__(self, job: Job) -> None:
        self._job, self._done = job, 0.0
        self._sizes: dict[str, float] = {}

    def follow(self, line: str) -> None:
        if started := re.match(r"Downloading (\S+) \(([\d.]+)([KMG])iB\)", line):
            self._sizes[started[1]] = float(started[2]) * 1024 ** ("KMG".index(started[3]) - 1)
        elif ended := re.match(r" Download\w+ (\S+)", line):
            self._done += self._sizes.get(ended[1], 0)
        elif line.startswith("Prepared"):
            self._sizes.clear()
            self._job.begin("Installing packages")
        if total := sum(self._sizes.values()):
            self._job.begin(f"Downloading {total:,.0f} MB", self._done / total)


def _wheel(name: str) -> Path | None:
    return next(BUNDLED.glob(f"{name}-*.whl"), None)


@cache
def _trainer_digest() -> str:
    wheel = _wheel("geodgs")
    return hashlib.sha256(wheel.read_bytes()).hexdigest() if wheel else ""


def _unpack_uv(folder: Path) -> Path:
    """Only the program is wanted, so the wheel is never installed into Blender's Python."""
    program = folder / ("uv.exe" if os.name == "nt" else "uv")
    with zipfile.ZipFile(str(_wheel("uv"))) as wheel:
        [member] = (
            n for n in wheel.namelist() if PurePosixPath(n).match(f"scripts/{program.name}")
        )
        program.write_bytes(wheel.read(member))
    program.chmod(0o755)
    return program

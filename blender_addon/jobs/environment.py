"""The Python environment that holds the trainer: the user's own, or one that we make with uv."""

import hashlib
import os
import re
import shutil
import zipfile
from functools import cache
from pathlib import Path, PurePosixPath

import bpy

from ..errors import Problem
from ..extension import preferences, user_folder
from . import monitor
from .child import Command, module_command, parse_json_line
from .job import Job, Steps

BUNDLED = Path(__file__).parents[1] / "bundled"
_PYTHON = Path("Scripts/python.exe" if os.name == "nt" else "bin/python")
_PYTHON_VERSION = "3.14"


def trainer_python() -> Path | None:
    """None until the trainer that this version of the add-on carries has been set up."""
    if chosen := preferences().environment:
        # Not resolved: an environment's python is often a link to one outside it.
        path = Path(bpy.path.abspath(chosen)).expanduser()
        if not path.is_dir():
            return path
        return path / "python.exe" if (path / "python.exe").exists() else path / _PYTHON  # conda
    receipt = _private() / "installed"
    is_ready = receipt.is_file() and receipt.read_text() == _trainer_digest()
    return _private() / "environment" / _PYTHON if is_ready else None


def why_no_set_up() -> str | None:
    if not (_wheel("geodgs") and _wheel("uv")):
        return "This copy of the add-on carries no trainer: choose an environment in Preferences"
    if not bpy.app.online_access:
        return "Set-up downloads PyTorch: turn on Allow Online Access in Preferences > System"
    return None


def set_up(job: Job) -> Steps:
    folder, trainer = _private(), _wheel("geodgs")
    assert trainer
    uv, environment = _unpack_uv(folder), folder / "environment"
    (folder / "installed").unlink(missing_ok=True)
    variables = {
        "UV_PYTHON": os.environ.get("UV_PYTHON", _PYTHON_VERSION),
        "UV_PYTHON_INSTALL_DIR": str(folder / "python"),
        "UV_CACHE_DIR": str(folder / "downloads"),
        "NO_COLOR": "1",
    }
    job.begin("Getting Python")
    create: Command = [uv, "venv", "--no-project", "--clear", environment]
    yield from job.run("Set-up", create, variables=variables)

    job.begin("Choosing packages")
    extra = "[gpu]" if shutil.which("nvidia-smi") else ""
    backend = preferences().torch_backend
    install: list[str | Path] = [
        uv,
        "pip",
        "install",
        "--python",
        environment / _PYTHON,
        "--compile-bytecode",
    ]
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
    shutil.rmtree(folder / "downloads", ignore_errors=True)  # kept until now, for a retry
    (folder / "installed").write_text(_trainer_digest())
    monitor.forget_answers("doctor")
    job.message = "The trainer is ready"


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


def _private() -> Path:
    return user_folder() / "trainer"


def _wheel(name: str) -> Path | None:
    return next(BUNDLED.glob(f"{name}-*.whl"), None)


@cache
def _trainer_digest() -> str:
    wheel = _wheel("geodgs")
    return hashlib.sha256(wheel.read_bytes()).hexdigest() if wheel else ""


def _unpack_uv(folder: Path) -> Path:
    """Only the program is wanted, so the wheel is never installed into Blender's Python."""
    program = folder / ("uv.exe" if os.name == "nt" else "uv")
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(str(_wheel("uv"))) as wheel:
        [member] = (
            n for n in wheel.namelist() if PurePosixPath(n).match(f"scripts/{program.name}")
        )
        program.write_bytes(wheel.read(member))
    program.chmod(0o755)
    return program

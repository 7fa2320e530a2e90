"""Set everything up inside this folder, starting from any Python since 3.8.

python quickstart.py         train the example clip, bake it and write a preview video
python quickstart.py test    run the tests, Blender's included (further words go to pytest)
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TRAINER_PYTHON = (ROOT / ".python-version").read_text().strip()
# Blender's module is tied to one Python, so each version gets an environment of its own.
BLENDERS = {".venv-blender": ("3.13", "bpy==5.3.*"), ".venv-blender45": ("3.11", "bpy==4.5.*")}
# A reader of our files that we did not write.
SPLAT_TRANSFORM = "@playcanvas/splat-transform@3.13.1"


def program(environment: str, name: str = "python") -> Path:
    return ROOT / environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def run(*command: str | Path, **variables: str) -> None:
    if code := subprocess.run(command, cwd=ROOT, env={**os.environ, **variables}).returncode:
        sys.exit(code)


def run_module(*words: str | Path, **variables: str) -> None:
    run(program(".venv"), "-m", *words, **variables)


def uv(*words: str | Path) -> None:
    if not program(".venv-uv", "uv").exists():
        venv.create(ROOT / ".venv-uv", clear=True, symlinks=os.name != "nt", with_pip=True)
        run(program(".venv-uv"), "-m", "pip", "install", "--quiet", "--only-binary=:all:", "uv")
    # uv downloads a Python only if it finds none, and it does not look among pyenv's.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/*/bin")
    path = os.pathsep.join([*map(str, pyenv), os.environ["PATH"]])
    run(program(".venv-uv", "uv"), *words, PATH=path)


def has_python(environment: str, version: str) -> bool:
    question = [str(program(environment)), "--version"]
    try:
        return subprocess.check_output(question, text=True).startswith(f"Python {version}.")
    except (OSError, subprocess.CalledProcessError):  # there is none, or its Python was removed
        return False


def install(environment: str, version: str, *packages: str) -> None:
    if not has_python(environment, version):
        uv("venv", "--no-project", "--clear", "--seed", "--python", version, environment)
    uv("pip", "install", "--python", program(environment), "--only-binary=:all:", *packages)


def set_up_trainer(*extras: str) -> None:
    options = ["--constraints=constraints.txt"]
    if shutil.which("nvidia-smi"):
        extras += ("gpu",)
        options.append("--torch-backend=auto")  # the index's own torch is CPU-only on Windows
    project = f".[{','.join(extras)}]" if extras else "."
    install(".venv", TRAINER_PYTHON, *options, "--editable", project)


def set_up_splat_transform() -> None:
    """Without Node.js, the tests that need it skip."""
    if npm := shutil.which("npm"):
        quiet = "--no-package-lock", "--no-save", "--no-audit", "--no-fund", "--loglevel=error"
        run(npm, "install", "--ignore-scripts", "--prefix", ".venv-node", *quiet, SPLAT_TRANSFORM)


def run_example() -> None:
    folder = Path("runs/robot")
    video, again = folder / "preview.mp4", ["--resume"] if (ROOT / folder).exists() else []
    run_module("geodgs", "train", "examples/robot.mp4", "-o", folder, "--preset", "draft", *again)
    run_module("geodgs_export", folder, "--frames", "0:150")
    run_module("geodgs", "render", folder, "-o", video, "--camera", "orbit", "--overwrite")
    print(f"Watch {ROOT / video}, or import {ROOT / folder / 'bake'} into Blender.")


def main() -> None:
    if sys.argv[1:2] == ["test"]:
        set_up_trainer("dev")
        for environment, (version, package) in BLENDERS.items():
            install(environment, version, package)
        set_up_splat_transform()
        workers = "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"
        run_module("pytest", *workers, *sys.argv[2:], OMP_NUM_THREADS="1")
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        set_up_trainer()
        run_example()


if __name__ == "__main__":
    main()

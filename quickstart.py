"""Set everything up inside this folder, with nothing but Python 3.11 to 3.13.

python quickstart.py         train the example clip, bake it and write a preview video
python quickstart.py test    run the tests, Blender's included (further words go to pytest)
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TORCH = "torch==2.13.0"  # the release that the tests run on
# Blender's module is tied to one Python, so each version gets an environment of its own.
BLENDERS = {".venv-blender": ("3.13", "bpy==5.3.*"), ".venv-blender45": ("3.11", "bpy==4.5.*")}

# A reader of our files that we did not write.
SPLAT_TRANSFORM = "@playcanvas/splat-transform@3.13.1"


def python_in(environment: str) -> Path:
    return ROOT / environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def call(*words: str | Path, **variables: str) -> None:
    """Runs the trainer's Python."""
    command = [python_in(".venv"), *words]
    if code := subprocess.run(command, cwd=ROOT, env=os.environ | variables).returncode:
        sys.exit(code)


def set_up_trainer(extras: list[str]) -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        sys.exit(f"geodgs needs Python 3.11 to 3.13, and this is {sys.version.split()[0]}")
    if not python_in(".venv").exists():
        venv.create(ROOT / ".venv", with_pip=True)
    print("Installing geodgs into .venv", flush=True)
    install = "-m", "pip", "install", "--quiet", "--no-compile"
    call(*install, "uv")
    if shutil.which("nvidia-smi"):
        extras = [*extras, "gpu"]
        # pip's own torch is CPU-only on Windows; uv picks the build that suits the driver.
        call(
            "-m",
            "uv",
            "pip",
            "install",
            "--python",
            python_in(".venv"),
            "--torch-backend=auto",
            TORCH,
        )
    call(*install, TORCH, "--editable", f".[{','.join(extras)}]" if extras else ".")


def set_up_blenders() -> None:
    # uv downloads a Python only if it finds none, and it does not look among pyenv's.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/*/bin")
    path = os.pathsep.join([*map(str, pyenv), os.environ["PATH"]])
    for environment, (version, package) in BLENDERS.items():
        if not python_in(environment).exists():
            call("-m", "uv", "venv", "--python", version, environment, PATH=path)
        call("-m", "uv", "pip", "install", "--python", python_in(environment), package)


def set_up_splat_transform() -> None:
    """Without Node.js, the tests that need it skip."""
    if npm := shutil.which("npm"):
        quiet = "--no-package-lock", "--no-save", "--no-audit", "--no-fund", "--loglevel=error"
        install = npm, "install", "--ignore-scripts", "--prefix", str(ROOT / ".venv-node")
        subprocess.run([*install, *quiet, SPLAT_TRANSFORM], check=True)


def run_example() -> None:
    run = Path("runs/robot")
    again = ["--resume"] if (ROOT / run).exists() else []
    call("-m", "geodgs", "train", "examples/robot.mp4", "-o", run, "--preset", "draft", *again)
    call("-m", "geodgs_export", run, "--frames", "0:150")
    call(
        "-m", "geodgs", "render", run, "-o", run / "preview.mp4", "--camera", "orbit", "--overwrite"
    )
    print(f"Watch {ROOT / run / 'preview.mp4'}, or import {ROOT / run / 'bake'} into Blender.")


def main() -> None:
    if sys.argv[1:2] == ["test"]:
        set_up_trainer(["dev"])
        set_up_blenders()
        set_up_splat_transform()
        workers = "--numprocesses=2", "--dist=loadfile"
        call("-m", "pytest", *workers, *sys.argv[2:], OMP_NUM_THREADS="1")
    elif sys.argv[1:]:
        sys.exit(__doc__)
    else:
        set_up_trainer([])
        run_example()


if __name__ == "__main__":
    main()

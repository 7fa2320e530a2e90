"""Choosing the device, and saying exactly what is wrong when a card cannot be used."""

import hashlib
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch
from platformdirs import user_cache_path

from geodgs.errors import GeodgsError
from geodgs.io.files import atomic_path

_log = logging.getLogger(__name__)
_CHECK_SIZES = (500, 131, 77), (100, 1283, 789)  # splats, width, height: one for each tile size


@dataclass(frozen=True)
class Diagnosis:
    device: str  # the one that works: "cuda" or "cpu"
    device_name: str
    problem: str | None = None  # why a card that is there cannot be used, with the fix
    self_check: float | None = None  # the GPU kernels' largest relative error


def versions() -> dict[str, str]:
    names = "geodgs", "torch", "triton", "triton-windows", "numba", "av", "pycolmap", "usd-core"
    found = {n: d.version for n in names for d in metadata.distributions(name=n)}
    return {"python": platform.python_version(), **found, "torch": str(torch.__version__)}


def _nvidia_cards() -> list[str]:
    """Each card's name and driver. nvidia-smi comes with the driver, on Windows too."""
    name = "nvidia-smi"
    if sys.platform == "win32":  # where a bare name is looked for in the current folder first
        name = os.path.expandvars(r"%SystemRoot%\System32\nvidia-smi.exe")
    if (program := shutil.which(name)) is None:
        return []
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(
            query, text=True, timeout=20, stderr=subprocess.DEVNULL
        ).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _install(packages: str) -> str:
    return f'uv pip install --python "{sys.executable}" {packages}  (`pip install uv` gives you uv)'


def _why_no_cuda(card: str) -> str:
    packages = "--reinstall-package torch --torch-backend auto torch"
    fix = _install(packages + (" triton-windows" if sys.platform == "win32" else ""))
    if torch.version.cuda is None:
        return f"there is a GPU ({card}), but torch {torch.__version__} is CPU-only. Run: {fix}"
    return (
        f"torch {torch.__version__} cannot open the GPU ({card}). "
        f"Update the NVIDIA driver, or run: {fix}"
    )


def _largest_error(name: str, again: bool) -> float:
    """Only a pass is remembered, and only for this card, driver, software and kernel text."""
    from geodgs.cli.self_check import TOLERANCE, kernel_errors

    digest = hashlib.sha256(json.dumps([name, _nvidia_cards(), versions()]).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    path = user_cache_path("geodgs", ensure_exists=True) / f"self-check-{digest.hexdigest()[:16]}"
    if path.exists() and not again:
        return float(path.read_text())
    path.unlink(missing_ok=True)
    _log.info("Checking the kernels on the %s, which is needed only once", name)
    errors = [kernel_errors(torch.device("cuda"), *size) for size in _CHECK_SIZES]
    error, part = max((value, key) for each in errors for key, value in each.items())
    if error > TOLERANCE:
        raise GeodgsError(f"its {part} differs from the CPU's by {error:.1%}")
    with atomic_path(path) as partial:
        partial.write_text(repr(error))
    return error


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    return f"CPU ({platform.machine()}, {torch.get_num_threads()} threads)"


def diagnose(check_again: bool = False) -> Diagnosis:
    cpu = device_name(torch.device("cpu"))
    if not torch.cuda.is_available():
        cards = _nvidia_cards()
        return Diagnosis("cpu", cpu, _why_no_cuda(cards[0].split(",")[0]) if cards else None)
    name, triton = (
        torch.cuda.get_device_name(),
        "triton-windows" if sys.platform == "win32" else "triton",
    )
    if find_spec("triton") is None:
        return Diagnosis("cpu", cpu, f"the {name} needs Triton. Run: {_install(triton)}")
    try:
        from geodgs.kernels.gpu.runtime import has_c_compiler

        if not has_c_compiler():
            return Diagnosis("cpu", cpu, f"Triton needs a C compiler. Run: {_install('ziglang')}")
        return Diagnosis("cuda", name, self_check=_largest_error(name, check_again))
    except Exception as error:  # drivers and compilers fail in ways of their own
        reason = " ".join(str(error).split())[-300:] or type(error).__name__
        fix = _install(f"--upgrade --torch-backend auto torch {triton}")
        problem = f"the {name} failed its self-check: {reason}. Update its driver, or run: {fix}"
        return Diagnosis("cpu", cpu, problem)


def choose_device(name: str, for_training: bool = False) -> torch.device:
    """With an unusable card, training stops rather than crawl; lighter jobs use the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise GeodgsError(f"there is no device {name!r}: choose auto, cpu or cuda")
    if name == "cpu":
        return torch.device("cpu")
    found = diagnose()
    if found.problem and (for_training or name == "cuda"):
        raise GeodgsError(f"{found.problem}. To do without the GPU, pass --device cpu")
    if found.problem:
        _log.warning("Using the CPU: %s", found.problem)
    elif name == "cuda" and found.device != "cuda":
        raise GeodgsError("--device cuda: no GPU was found; is its driver installed?")
    return torch.device(found.device)

"""Choosing the device, and saying exactly what is wrong when a card cannot be used."""

import hashlib
import json
import logging
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from geodgs.errors import GeodgsError
from geodgs.io.files import atomic_path
from geodgs.kernels.caches import cache_folder
from geodgs.kernels.nvml import list_cards

_log = logging.getLogger(__name__)
TOLERANCE = 0.01  # of the self-check, relative: a pixel may fall either side of a splat's cut-off
_SELF_CHECK = "-m", "geodgs.cli.self_check"
_KERNELS_NEED, _TORCH_NEEDS = (7, 0), (7, 5)  # compute capabilities; torch's is its usual build's
_LEFT_FREE = 256 << 20  # bytes of the card, for the desktop and for CUDA's own allocations


@dataclass(frozen=True)
class Diagnosis:
    device: str  # the one that works: "cuda" or "cpu"
    device_name: str
    problem: str | None = None  # why a card that is there cannot be used, with the fix
    self_check: float | None = None  # the GPU kernels' largest relative error
    unsupported: str | None = None  # why the GPU is not used, where nothing can be done about it


def versions() -> dict[str, str]:
    names = "geodgs", "torch", "triton", "triton-windows", "numba", "av", "pycolmap", "usd-core"
    found = {n: d.version for n in names for d in metadata.distributions(name=n)}
    return {"python": platform.python_version(), **found, "torch": str(torch.__version__)}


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


def _too_old(name: str, capability: tuple[int, int], built_for: list[str]) -> str | None:
    builds = (re.match(r"sm_(\d+)(\d)", target) for target in built_for)
    oldest = min(((int(m[1]), int(m[2])) for m in builds if m), default=_TORCH_NEEDS)
    if capability >= (needed := max(oldest, _KERNELS_NEED)):
        return None
    found, least = (f"{major}.{minor}" for major, minor in (capability, needed))
    return f"the {name} is too old: its compute capability is {found}, and {least} is needed"


def _unsupported() -> str | None:
    """Asked first, since no advice about drivers or packages can help these."""
    if sys.platform == "darwin":
        return "geodgs has no kernels for a Mac's GPU"
    if torch.cuda.is_available() and not torch.version.hip:
        card = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
        return _too_old(*card, torch.cuda.get_arch_list())
    if cards := list_cards():
        best = max(cards, key=lambda card: card.capability)
        return _too_old(best.name, best.capability, [])
    if sys.platform == "win32":
        return "no NVIDIA card or driver was found, and on Windows geodgs can use no other card"
    return None


def _run_self_check() -> dict[str, float]:
    """In a process of its own, which a crashing driver or compiler takes down in place of ours."""
    child = subprocess.run(
        [sys.executable, "-P", *_SELF_CHECK, str(torch.cuda.current_device())],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "PYTHONUTF8": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if child.returncode:
        last_words = " ".join(child.stderr.split())[-300:]
        raise GeodgsError(f"it ended with exit code {child.returncode}. {last_words}".rstrip(". "))
    return json.loads(child.stdout.splitlines()[-1])


def _largest_error(name: str, again: bool) -> float:
    """Only a pass is remembered, and only for this card, driver, software and kernel text."""
    drivers = [card.driver for card in list_cards()]
    digest = hashlib.sha256(json.dumps([name, drivers, versions()]).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    path = cache_folder() / f"self-check-{digest.hexdigest()[:16]}"
    if path.exists() and not again:
        return float(path.read_text())
    path.unlink(missing_ok=True)
    _log.info("Checking the kernels on the %s, which is needed only once", name)
    part, error = max(_run_self_check().items(), key=lambda item: item[1])
    if error > TOLERANCE:
        raise GeodgsError(f"its {part} differs from the CPU's by {error:.1%}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as partial:
        partial.write_text(repr(error))
    return error


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name()
    return f"CPU ({platform.machine()}, {torch.get_num_threads()} threads)"


def _advice(triton: str) -> str:
    for folder in sys.prefix, sys.base_prefix:
        if sys.platform == "win32" and not folder.isascii():
            return (
                f"Triton's compilers cannot read {folder}: "
                "put Python and geodgs in folders whose paths have only ASCII characters"
            )
    fix = _install(f"--upgrade --torch-backend auto torch {triton}")
    return f"Update its driver, or run: {fix}"


def diagnose(check_again: bool = False) -> Diagnosis:
    cpu = device_name(torch.device("cpu"))
    if reason := _unsupported():
        return Diagnosis("cpu", cpu, unsupported=reason)
    if not torch.cuda.is_available():
        cards = list_cards()
        return Diagnosis("cpu", cpu, _why_no_cuda(cards[0].name) if cards else None)
    name = torch.cuda.get_device_name()
    triton = "triton-windows" if sys.platform == "win32" else "triton"
    if find_spec("triton") is None:
        return Diagnosis("cpu", cpu, f"the {name} needs Triton. Run: {_install(triton)}")
    try:
        from geodgs.kernels.gpu.runtime import has_c_compiler

        if not has_c_compiler():
            return Diagnosis("cpu", cpu, f"Triton needs a C compiler. Run: {_install('ziglang')}")
        return Diagnosis("cuda", name, self_check=_largest_error(name, check_again))
    except Exception as error:  # drivers and compilers fail in ways of their own
        reason = " ".join(str(error).split())[-400:] or type(error).__name__
        problem = f"the {name} failed its self-check: {reason}. {_advice(triton)}"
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
    if name == "cuda" and found.device != "cuda":
        reason = found.unsupported or "no GPU was found; is its driver installed?"
        raise GeodgsError(f"--device cuda: {reason}")
    if found.problem or (found.unsupported and for_training):
        _log.warning("Using the CPU: %s", found.problem or found.unsupported)
    return torch.device(found.device)


def free_memory(device: torch.device) -> int:
    """The bytes that this process can still allocate. On Windows it is then held to them.

    There, CUDA counts other programs' share of the card as free, and a full card pages to
    main memory, many times slower, where training needs an error that it can recover from.
    """
    if device.type != "cuda":
        return psutil.virtual_memory().available
    (free, total), reserved = torch.cuda.mem_get_info(device), torch.cuda.memory_reserved(device)
    if sys.platform == "win32":
        uuid = str(torch.cuda.get_device_properties(device).uuid)
        free = min([free, *(card.free_bytes for card in list_cards() if card.uuid == uuid)])
        free = max(free - _LEFT_FREE, 0)
        torch.cuda.set_per_process_memory_fraction((reserved + free) / total, device.index)
    return free + reserved - torch.cuda.memory_allocated(device)

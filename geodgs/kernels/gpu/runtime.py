"""Launching kernels. On Linux, Triton builds its launcher with a C compiler, which we supply."""

import hashlib
import os
import shlex
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

from geodgs.io.files import atomic_path
from geodgs.kernels.caches import cache_folder, use_ascii_folders

# Fused multiply-adds were Triton's default until 3.9, and the CPU's kernels use them too.
OPTIONS = {"enable_fp_fusion": True}

if sys.platform == "win32":
    use_ascii_folders()


@cache
def has_c_compiler() -> bool:
    """Where the system has none, points Triton at the one in the ziglang wheel."""
    if sys.platform != "linux" or os.environ.get("CC"):  # triton-windows carries its own
        return True
    if shutil.which("gcc") or shutil.which("clang"):
        return True
    if find_spec("ziglang") is None:
        return False
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ziglang cc "$@"\n'.encode()
    path = cache_folder() / f"cc-{hashlib.sha256(script).hexdigest()[:12]}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as partial:
            partial.write_bytes(script)
            partial.chmod(0o755)
    os.environ["CC"] = str(path)
    return True


def launch(kernel: Any, programs: int, *arguments: Any, warps: int = 4, **constants: Any) -> None:
    if programs:
        has_c_compiler()
        kernel[(programs,)](*arguments, num_warps=warps, **OPTIONS, **constants)

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geodgs

COMPILE_TWICE = """
import torch
from geodgs import Splats
from geodgs.kernels.cpu import programs

programs._spread = lambda *_: None  # slow to compile, and cached in the same way
for _ in range(2):
    programs._kernels.clear()
    Splats(*[torch.ones(4, 1)] * 6).quat_wxyz
    print(*(kernel.cache_hits for kernel in programs._kernels.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache by a variable")
def test_kernels_are_cached_for_the_user_where_the_package_cannot_be_written(tmp_path):
    package = tmp_path / "site" / "geodgs"
    shutil.copytree(Path(geodgs.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "kernels" / "cpu" / "__pycache__").touch()  # unlike a mode, this stops root too
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", COMPILE_TWICE]
    hits = subprocess.check_output(command, cwd=package.parent, env=os.environ | variables)
    assert hits.split() == [b"0", b"1"]
    assert list((tmp_path / "cache").rglob("*to_quaternion*.nbi"))

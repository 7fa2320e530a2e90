"""Where compiled kernels are written. Linux has none of Windows' limits, so they are counted."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import geodgs
from geodgs.kernels import caches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves folders by variables")

WINDOWS_HOME = "C:\\Users\\" + "n" * 20 + ".DOMAIN-OF-FIFTEEN"  # the longest that Windows makes
LONGEST_PATH = 259
PRELUDE = """
import sys, torch
from geodgs.kernels.fused import fused

sys.addaudithook(lambda event, a: event == "open" and "w" in str(a[1]) and print("wrote", a[0]))

@fused
def a_formula_with_a_name_that_is_far_longer_than_any_of_ours(x):
    return [[2 * x[0]]]

formula = a_formula_with_a_name_that_is_far_longer_than_any_of_ours
"""
ON_NUMBA = """
from geodgs.kernels.cpu import programs

programs._spread = lambda *_: None  # slow to compile, and cached in the same way
for _ in range(2):
    programs._kernels.clear()
    formula(torch.ones(1, 4))
    print("hits", *(kernel.cache_hits for kernel in programs._kernels.values()))
"""
ON_TRITON = """
import triton
from triton.backends.compiler import GPUTarget
from geodgs.kernels import forced_backend
from geodgs.kernels.gpu import runtime

def compile_only(kernel, *_, **constants):
    types = dict(zip(kernel.arg_names, ["*fp32", "*fp32", *["i32"] * 3, "constexpr"]))
    source = triton.compiler.ASTSource(kernel, types, constants)
    triton.compile(source, GPUTarget("cuda", 86, 32), runtime.OPTIONS)

runtime.launch = compile_only
with forced_backend("gpu"):
    formula(torch.ones(1, 4))
"""


def run(program, tmp_path):
    """The lines printed by a copy of the package that lies deep, as the add-on's does."""
    site = tmp_path / ("deep" * 40)
    shutil.copytree(
        Path(geodgs.__file__).parent, site / "geodgs", ignore=lambda *_: ["__pycache__"]
    )
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("TRITON", "NUMBA_CACHE"))}
    home = tmp_path / "home"
    variables |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "AppData/Local/Cache")}
    command = [sys.executable, "-B", "-W", "error:::triton", "-c", PRELUDE + program]
    lines = subprocess.check_output(command, cwd=site, env=variables, text=True).splitlines()
    assert not list(site.rglob("__pycache__"))
    return [line.replace(str(home), WINDOWS_HOME) for line in lines]


def longest_written(lines):
    return max(len(line.removeprefix("wrote ")) for line in lines if WINDOWS_HOME in line)


def test_numbas_kernels_are_cached_for_the_user_under_a_short_path(tmp_path):
    lines = run(ON_NUMBA, tmp_path)
    assert [line for line in lines if line.startswith("hits")] == ["hits 0", "hits 1"]
    assert longest_written(lines) <= LONGEST_PATH


def test_tritons_kernels_compile_without_a_warning_under_a_short_path(gpu, tmp_path):
    assert longest_written(run(ON_TRITON, tmp_path)) <= LONGEST_PATH


@pytest.fixture
def log_in(monkeypatch, tmp_path):
    def log_in(user):
        home = tmp_path / user
        (tmp_path / "ProgramData").mkdir(exist_ok=True)
        variables = {"HOME": str(home), "PROGRAMDATA": str(tmp_path / "ProgramData")}
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(tempfile, "tempdir", str(home / "Temp"))
        monkeypatch.setattr(caches, "cache_folder", lambda: home / "Cache")
        caches.use_ascii_folders()
        return variables

    return log_in


def test_a_user_with_an_ascii_name_keeps_the_usual_folders(log_in, tmp_path):
    assert set(log_in("Luke")) == {"HOME", "PROGRAMDATA"}
    assert not list((tmp_path / "ProgramData").iterdir())


def test_other_users_each_get_a_private_ascii_folder_that_lasts(log_in):
    variables = log_in("Łukasz")
    folder = Path(variables["TRITON_CACHE_DIR"]).parent
    assert str(folder).isascii() and folder.stat().st_mode & 0o777 == 0o700
    for path in tempfile.mkdtemp(), variables["TEMP"], variables["TORCHINDUCTOR_CACHE_DIR"]:
        assert Path(path).is_relative_to(folder)
    assert log_in("Łukasz") == variables
    assert log_in("田中")["TEMP"] != variables["TEMP"]
    shutil.rmtree(folder)
    folder.mkdir()  # someone else's
    assert log_in("Łukasz")["TEMP"] != variables["TEMP"]

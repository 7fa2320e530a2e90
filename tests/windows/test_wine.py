"""The Windows wheels under Wine, for a user whose name is outside the ANSI code page."""

import json
import os
import pickle
import re
import shutil
import sys

import pytest
from wine_harness import HOME, PATHS_LOG, REPOSITORY, Wine

from capture.synthetic_footage import arc, film, path_error, with_subject, write_video
from reference import random_splats

sys.path.append(str(REPOSITORY))
from blender_addon.jobs.trainer_folder import LONGEST_FOLDER

COUNT = 10
LONGEST_PATH = 259
PYTHON = os.environ.get("GEODGS_WINDOWS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs Wine and a Windows Python: see .ci/run")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    wine = Wine(tmp_path_factory.mktemp("wine"))
    try:
        wine.start()
        wine.install_extension(PYTHON)
        wine.install_trainer()
        yield wine
    finally:
        wine.stop()
        shutil.rmtree(wine.prefix, ignore_errors=True)  # gigabytes


@pytest.fixture(scope="module")
def trained(wine):
    clip = HOME / "Footage" / "公園で遊ぶ犬 01.mp4"  # Wine's Videos is a link that leads off C:
    wine.host(clip.parent).mkdir()
    pictures = [with_subject(film(pose), 60 + 6 * i)[0] for i, pose in enumerate(arc(COUNT))]
    write_video(wine.host(clip), pictures)
    options = "--preset=draft", "--steps=150", "--max-size=64"
    return wine.call("train_cancel_resume", wine.python, clip, *options)


def test_the_trainer_is_in_an_ascii_folder_that_is_found_again(wine):
    assert str(wine.python).isascii()
    assert wine.python.is_relative_to(wine.call("make_trainer_folder"))


def test_a_missing_cpp_runtime_is_named_before_any_download(wine):
    assert wine.call("unmet_requirement") is None
    library = wine.host("C:/windows/system32/msvcp140.dll")
    hidden = library.rename(library.with_suffix(".hidden"))
    reason = wine.call("unmet_requirement")
    hidden.rename(library)
    assert "Visual C++ Redistributable" in reason


def test_a_clip_is_solved_trained_cancelled_resumed_and_baked(wine, trained):
    cancelled, resumed = trained["cancelled"], trained["resumed"]
    assert cancelled["state"] == "cancelled", cancelled["log"]
    assert resumed["state"] == "done", resumed["log"]
    steps = [
        int(re.search(r"^Training: (\d+)", job["log"], re.M)[1]) for job in (cancelled, resumed)
    ]
    assert steps[0] < steps[1]
    [path] = trained["bakes"]
    manifest = json.loads(wine.host(path).read_text("utf-8"))
    assert (manifest["usd"], manifest["fps"]) == ("splats.usdc", 25)
    poses = [frame["camera"]["camera_to_world"] for frame in manifest["frames"]]
    assert path_error(poses, arc(COUNT)) < 0.05


USE_TRITON = """
import sys

sys.path.append(sys.argv[1])
import compile_ahead, triton
from triton.runtime.build import compile_module_from_src

source = '''#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher", "built", -1};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
'''
print(triton.__version__, compile_module_from_src(source, "launcher").__doc__)
compile_ahead.spilled_bytes = len  # triton-windows has no cuobjdump to count them with
compile_ahead.main(sys.argv[2], "sm_86")
"""


def test_triton_builds_a_launcher_a_traced_kernel_and_a_written_one(wine, monkeypatch):
    """Every kernel would take minutes. tests/test_gpu_compilation.py compiles them on Linux."""
    types = "*fp32", "*i32", "*i32", "*fp32", "i32", "i32"
    blending = "geodgs.kernels.gpu.blending", "_forward"
    launches = [(blending, types, 1, (("PLANES", 3), ("TILE", 8)))]

    def record(program, tensors, count):
        sizes = ["i32"] * (1 + sum(slot.has_stride for slot in program.slots))
        launches.append((program, (*["*fp32"] * len(tensors), *sizes), 4, (("BLOCK", 128),)))

    monkeypatch.setattr("geodgs.kernels.cpu.run_program", record)
    assert random_splats(1, 0).quat_wxyz.shape == (4, 1)
    wine.host("C:/launches").write_bytes(pickle.dumps(launches))
    wine.host("C:/kernels.py").write_text(USE_TRITON)
    said = wine.run(wine.python, "C:/kernels.py", REPOSITORY / "tests", "C:/launches").splitlines()
    version, launcher = said[0].split()
    assert version.startswith("3.8.") and launcher == "built"
    sizes = json.loads(said[1])
    assert len(sizes) == len(launches) > 1 and all(sizes.values())


def test_no_path_is_too_long_for_windows(wine, trained):
    """Of those that were opened and those that an import may open, in the longest folders."""
    folder = str(wine.python.parents[2])
    paths = wine.host(PATHS_LOG).read_text("utf-8").splitlines()
    assert any(".nbc" in path for path in paths) and any("犬" in path for path in paths)
    for path in wine.host(wine.site).rglob("*"):
        name = str(wine.site / path.relative_to(wine.host(wine.site)))
        if path.suffix in (".pyd", ".dll", ".exe"):
            paths.append(name)
        elif path.suffix == ".py":  # its bytecode is first written under a temporary name
            paths.append(f"{name}c\\__pycache__.cpython-314.{2**44}")
    home = "C:\\Users\\" + "n" * 20 + ".DOMAIN-OF-FIFTEEN"
    paths = [p.replace(folder, "f" * LONGEST_FOLDER).replace(str(HOME), home) for p in paths]
    assert len(longest := max(paths, key=len)) <= LONGEST_PATH, longest

"""Choosing a device, with the card and its driver stood in for."""

import sys

import pytest
import torch

from geodgs import GeodgsError
from geodgs.cli import self_check
from geodgs.kernels import devices
from geodgs.train.budget import gaussian_budget
from geodgs.train.config import make_config
from trainers import toy_video


@pytest.fixture
def cpu_only_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(devices, "_nvidia_cards", lambda: ["NVIDIA GeForce RTX 3060, 580.1"])


@pytest.fixture
def card(gpu, monkeypatch, tmp_path):
    """Returns the self-checks that were run; each finds the error in its first element."""
    checks = [1e-5]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test Card")
    monkeypatch.setattr(devices, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(
        self_check, "kernel_errors", lambda *a: checks.append(a) or {"position": checks[0]}
    )
    return checks


def test_a_card_with_a_cpu_only_torch_stops_training_and_names_the_fix(cpu_only_torch, caplog):
    with pytest.raises(GeodgsError, match=r"RTX 3060.*CPU-only.*uv pip install.*--device cpu"):
        devices.choose_device("auto", for_training=True)
    assert devices.choose_device("cpu", for_training=True).type == "cpu"
    assert devices.choose_device("auto").type == "cpu" and "CPU-only" in caplog.text


def test_no_card(cpu_only_torch, monkeypatch):
    monkeypatch.setattr(devices, "_nvidia_cards", list)
    assert devices.choose_device("auto", for_training=True).type == "cpu"
    with pytest.raises(GeodgsError, match="no GPU"):
        devices.choose_device("cuda")


def test_a_pass_is_remembered_until_the_card_or_a_version_changes(card, monkeypatch):
    assert devices.choose_device("auto").type == "cuda"
    once = len(card) - 1
    assert devices.diagnose().self_check == 1e-5 and len(card) - 1 == once > 0
    monkeypatch.setattr(torch, "__version__", "9.9")
    devices.diagnose()
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Other Card")
    devices.diagnose()
    assert len(card) - 1 == 3 * once


def test_a_failed_check_stops_training_and_is_not_remembered(card):
    card[0] = 0.2
    with pytest.raises(GeodgsError, match=r"Test Card failed its self-check.*position.*20\.0%"):
        devices.choose_device("auto", for_training=True)
    card[0] = 0
    assert devices.choose_device("auto", for_training=True).type == "cuda"


@pytest.mark.skipif(sys.platform != "linux", reason="triton-windows carries a compiler")
def test_triton_builds_c_without_a_system_compiler(gpu, monkeypatch, tmp_path):
    pytest.importorskip("ziglang")
    from triton.runtime.build import compile_module_from_src

    from geodgs.kernels.gpu import runtime

    monkeypatch.setenv("CC", "")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert runtime.has_c_compiler.__wrapped__()
    source = """#include <Python.h>
        static struct PyModuleDef d = {PyModuleDef_HEAD_INIT, "built", "by zig", -1, NULL};
        PyMODINIT_FUNC PyInit_built(void) { return PyModule_Create(&d); }"""
    assert compile_module_from_src(source, "built").__doc__ == "by zig"


def test_the_budget_follows_the_input_and_memory_caps_it():
    config, plenty = make_config("standard", {}, toy_video()), 10**12
    small, large = (
        gaussian_budget(config, pixels, 1, plenty) for pixels in (480 * 270, 1920 * 1080)
    )
    assert large == pytest.approx(4 * small, abs=4)
    assert gaussian_budget(config, 1920 * 1080, 4, plenty) == pytest.approx(2 * large, abs=2)
    assert gaussian_budget(config, 1920 * 1080, 1, 4e9) == large  # an 8 GB card, half taken
    assert gaussian_budget(config, 1920 * 1080, 1, 1e8) < large / 5
    with pytest.raises(GeodgsError, match="too little free memory"):
        gaussian_budget(config, 1920 * 1080, 1, 1e6)

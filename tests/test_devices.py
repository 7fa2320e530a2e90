"""Choosing a device, with the card and its driver stood in for."""

import sys
from types import SimpleNamespace

import pytest
import torch

from geodgs import GeodgsError
from geodgs.cli.doctor import examine
from geodgs.kernels import devices, nvml
from geodgs.train.budget import gaussian_budget
from geodgs.train.config import make_config

GB = 1 << 30


def plug_in(monkeypatch, name="NVIDIA GeForce RTX 3060", capability=(8, 6), free=GB):
    card = nvml.Card(name, "1234", "580.1", capability, free)
    monkeypatch.setattr(devices, "list_cards", lambda: [card])


def on_platform(monkeypatch, platform, **changes):
    monkeypatch.setattr(devices, "sys", SimpleNamespace(**vars(sys) | changes))
    devices.sys.platform = platform


@pytest.fixture
def cpu_only_torch(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    on_platform(monkeypatch, "linux")
    plug_in(monkeypatch)


@pytest.fixture
def driver(gpu, monkeypatch, tmp_path):
    on_platform(monkeypatch, "linux")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 6))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_120", "sm_75", "sm_90a"])
    monkeypatch.setattr(devices, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def card(driver, monkeypatch):
    """Returns the self-checks that were run; each finds the error in its first element."""
    checks = [1e-5]
    monkeypatch.setattr(
        devices, "_run_self_check", lambda: checks.append(1) or {"position": checks[0]}
    )
    return checks


def test_a_card_with_a_cpu_only_torch_stops_training_and_names_the_fix(cpu_only_torch, caplog):
    with pytest.raises(GeodgsError, match=r"RTX 3060.*CPU-only.*uv pip install.*--device cpu"):
        devices.choose_device("auto", for_training=True)
    assert devices.choose_device("cpu", for_training=True).type == "cpu"
    assert devices.choose_device("auto").type == "cpu" and "CPU-only" in caplog.text


def test_no_card(cpu_only_torch, monkeypatch):
    monkeypatch.setattr(devices, "list_cards", list)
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


@pytest.mark.parametrize(
    ("program", "outcome"),
    [
        ("print('a library prints'); print('{\"image\": 0.001}')", "passed"),
        ("import os; os._exit(139)", "exit code 139. Update its driver"),
        ("raise OSError('no ptxas')", "OSError: no ptxas"),
    ],
)
def test_the_check_runs_in_a_process_that_may_crash(driver, monkeypatch, program, outcome):
    monkeypatch.setattr(devices, "_SELF_CHECK", ("-c", program))
    facts, is_ok = examine(False, as_json=False)
    assert is_ok == (outcome == "passed")
    assert outcome in facts["self-check" if is_ok else "problem"]


def test_an_environment_that_tritons_compilers_cannot_read_is_named(card, monkeypatch):
    card[0] = 1
    on_platform(monkeypatch, "win32", prefix=r"C:\Users\Łukasz\env")
    assert r"cannot read C:\Users\Łukasz\env" in devices.diagnose().problem


def uses_the_cpu_and_says(reason, caplog):
    assert devices.choose_device("auto", for_training=True).type == "cpu"
    assert reason in caplog.text and "install" not in caplog.text
    facts, is_ok = examine(False, as_json=True)
    assert is_ok and reason in facts["unsupported"]
    with pytest.raises(GeodgsError, match=reason):
        devices.choose_device("cuda")


def test_an_old_card_is_not_told_to_reinstall_torch(cpu_only_torch, monkeypatch, caplog):
    plug_in(monkeypatch, "GTX 1080", (6, 1))
    uses_the_cpu_and_says("GTX 1080 is too old: its compute capability is 6.1, and 7.5", caplog)


@pytest.mark.parametrize(("oldest", "needed"), [("sm_50", "7.0"), ("sm_75", "7.5")])
def test_an_old_card_is_not_checked(card, monkeypatch, caplog, oldest, needed):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100", oldest])
    uses_the_cpu_and_says(f"6.1, and {needed} is needed", caplog)
    assert len(card) == 1


@pytest.mark.parametrize(("platform", "reason"), [("darwin", "Mac's GPU"), ("win32", "no NVIDIA")])
def test_apple_and_amd_on_windows_use_the_cpu(card, monkeypatch, caplog, platform, reason):
    on_platform(monkeypatch, platform)
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(devices, "list_cards", list)
    uses_the_cpu_and_says(reason, caplog)


def test_on_windows_blenders_share_is_not_free_and_the_process_is_capped(monkeypatch):
    caps, cuda = [], torch.cuda
    monkeypatch.setattr(cuda, "mem_get_info", lambda _: (6 * GB, 8 * GB))
    monkeypatch.setattr(cuda, "memory_reserved", lambda _: 2 * GB)
    monkeypatch.setattr(cuda, "memory_allocated", lambda _: GB)
    monkeypatch.setattr(cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="1234"))
    monkeypatch.setattr(cuda, "set_per_process_memory_fraction", lambda cap, _: caps.append(cap))
    plug_in(monkeypatch, free=2.25 * GB)
    on_platform(monkeypatch, "linux")
    assert (devices.free_memory(torch.device("cuda")), caps) == (7 * GB, [])
    on_platform(monkeypatch, "win32")
    assert (devices.free_memory(torch.device("cuda")), caps) == (3 * GB, [0.5])


def test_the_driver_lists_the_card_that_torch_uses():
    uuids = [card.uuid for card in nvml.list_cards()]  # without a driver, it must not raise
    if torch.cuda.is_available() and not torch.version.hip:
        assert str(torch.cuda.get_device_properties().uuid) in uuids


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
    config, plenty = make_config("standard", {}), 10**12
    small, large = (
        gaussian_budget(config, pixels, 1, plenty) for pixels in (480 * 270, 1920 * 1080)
    )
    assert large == pytest.approx(4 * small, abs=4)
    assert gaussian_budget(config, 1920 * 1080, 4, plenty) == pytest.approx(2 * large, abs=2)
    assert gaussian_budget(config, 1920 * 1080, 1, 4e9) == large  # an 8 GB card, half taken
    assert gaussian_budget(config, 1920 * 1080, 1, 1e8) < large / 5
    with pytest.raises(GeodgsError, match="too little free memory"):
        gaussian_budget(config, 1920 * 1080, 1, 1e6)

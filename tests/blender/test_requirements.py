"""Set Up Trainer's choices on other systems, which need no Blender."""

import shutil
import sys
from types import SimpleNamespace

import pytest
from blender_harness import REPOSITORY

sys.path.append(str(REPOSITORY))
from blender_addon.jobs import requirements, trainer_folder


@pytest.mark.parametrize(("version", "is_met"), [("13.7.1", False), ("14.0", True), ("26.1", True)])
def test_an_old_macos_is_named(monkeypatch, version, is_met):
    monkeypatch.setattr("platform.mac_ver", lambda: (version, (), "arm64"))
    refusal = f"The trainer needs macOS 14 or newer, and this is {version}"
    assert requirements.unmet() == (None if is_met else refusal)


@pytest.fixture
def log_in(monkeypatch, tmp_path):
    def log_in(user):
        monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / user))
        return trainer_folder.make(tmp_path / "extension")

    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path / "shared"))
    monkeypatch.setattr(trainer_folder, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(trainer_folder, "LONGEST_FOLDER", len(str(tmp_path)) + 30)
    return log_in


def test_on_windows_a_short_ascii_name_keeps_the_trainer_in_the_profile(log_in, tmp_path):
    assert log_in("Luke") == tmp_path / "Luke" / "geodgs" / "trainer"


@pytest.mark.parametrize("user", ["Łukasz", "long" * 10])
def test_other_names_get_a_private_folder_that_no_one_else_can_supply(log_in, tmp_path, user):
    folder = log_in(user)
    assert folder.parent == tmp_path / "shared" and folder.name.isascii()
    assert sys.platform == "win32" or folder.stat().st_mode & 0o777 == 0o700
    assert log_in("田中") != folder == log_in(user)
    shutil.rmtree(folder)
    folder.mkdir()
    assert log_in(user) != folder

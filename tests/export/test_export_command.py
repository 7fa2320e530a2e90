import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from geodgs_export.cli import main


@pytest.fixture
def export(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder. Returns its status and its errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["geodgs-export", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("name", ["run", "bake-usd"])
def test_info_needs_no_torch(name):
    folder = Path(__file__).parents[1] / "fixtures" / name
    command = [sys.executable, "-X", "importtime", "-m", "geodgs", "info", folder, "--json"]
    done = subprocess.run(command, capture_output=True, check=True, text=True)
    assert json.loads(done.stdout)["gaussians"] > 0
    assert "torch" not in done.stderr.split()


def test_the_newest_run_is_the_default_and_a_long_range_is_clamped(export, tiny_run, tmp_path):
    for name, age in ("a", 1), ("b", 3), ("c", 2):
        run = shutil.copytree(tiny_run, tmp_path / "runs" / name)
        os.utime(run / "model.safetensors", (age, age))
    status, said = export("--frames", "0:150")
    assert status == 0
    assert f"Baking {(tmp_path / 'runs' / 'b').resolve()}" in said
    assert "only 24 frames" in said
    frames = sorted(path.name for path in (tmp_path / "runs" / "b" / "bake").glob("*.ply"))
    assert frames == [f"frame_{i:04d}.ply" for i in range(24)]


def test_the_current_folder_is_the_default_if_it_is_a_run(export, tiny_run, tmp_path):
    shutil.copytree(tiny_run, tmp_path, dirs_exist_ok=True)
    assert export("--frames", "2:3", "--for", "viewer")[0] == 0
    assert (tmp_path / "bake-viewer" / "frame_0002.ply").is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no run here"),
        (["typo"], "does not exist"),
        (["RUN", "--frames", "30:40"], "selects none"),
        (["RUN", "--frames", "7"], "START:STOP"),
        (["RUN", "--format", "obj"], "obj"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(export, tiny_run, tmp_path, arguments, cause):
    status, said = export(*(tiny_run if word == "RUN" else word for word in arguments), "-o", "out")
    assert status != 0
    assert cause in said
    assert len(said.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def in_child(*arguments, typed=""):
    command = [sys.executable, "-X", "importtime", "-m", "geodgs_export", "--progress=json"]
    result = subprocess.run(
        [*command, *arguments], input=typed, capture_output=True, text=True, check=True
    )
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    return [json.loads(line) for line in result.stdout.splitlines()], modules


def test_a_ply_bake_reports_progress_and_imports_nothing_it_does_not_need(tiny_run, tmp_path):
    events, modules = in_child(tiny_run, "-o", tmp_path)
    assert {"event": "progress", "stage": "bake", "step": 24, "total": 24} in events
    assert events[-1] == {"event": "done", "path": str(tmp_path)}
    assert "plyfile" in modules
    assert not modules & {"pxr", "trimesh", "skimage"}


def test_a_stopped_bake_leaves_no_half_file_and_can_be_completed(export, tiny_run, tmp_path):
    events, _ = in_child(tiny_run, "-o", tmp_path, "--format=usd", typed="stop\n")
    assert events[-1]["event"] == "stopped"
    assert not list(tmp_path.glob("*usdc*"))
    assert export(tiny_run, "-o", tmp_path, "--format=usd")[0] == 0
    assert (tmp_path / "splats.usdc").is_file()


@pytest.mark.skipif(os.name == "nt", reason="Ctrl-C cannot be sent to one process")
def test_ctrl_c_leaves_only_whole_frames(tiny_run, tmp_path):
    options = "--format=spz", "--sh-degree=0", "--fps=60", "--speed=0.002", "--frames=:5000"
    command = [sys.executable, "-m", "geodgs_export", tiny_run, "-o", tmp_path, *options]
    with subprocess.Popen([*command, "--progress=json"], stdout=subprocess.PIPE) as child:
        next(line for line in child.stdout if b'"bake"' in line)
        child.send_signal(signal.SIGINT)
        assert json.loads(list(child.stdout)[-1])["event"] == "stopped"
    assert child.returncode == 130 and not list(tmp_path.glob("*.partial"))
    headers = [gzip.decompress(path.read_bytes())[:13] for path in tmp_path.glob("*.spz")]
    assert 0 < len(headers) < 5000 and {header[12] for header in headers} == {0}
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert (manifest["fps"], manifest["speed"]) == (60, 0.002)

"""The `geodgs` command, as a user or the add-on runs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import av
import numpy as np
import psutil
import pytest
from PIL import Image

from geodgs import load_run
from geodgs.cli import commands as cli
from geodgs.render.images import over, to_pixels

COMMAND = [sys.executable, "-m", "geodgs"]
SMALL = ["--preset", "draft", "--set", "nodes=40", "--set", "budget=2000", "--device", "cpu"]


@pytest.fixture
def geodgs(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["geodgs", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code or 0, *capsys.readouterr()

    return run


def test_help_imports_nothing_heavy():
    code = "import sys, geodgs.cli.commands; print({'torch', 'numba', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_posed_dataset_trains_without_the_footage_and_export_packages(toy_dataset, tmp_path):
    blocked = "av", "pycolmap", "plyfile", "pxr", "cv2", "trimesh"
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); import geodgs.__main__"
    arguments = ["train", toy_dataset, "-o", tmp_path / "run", "--steps", "10", *SMALL]
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "loss" in result.stderr and "Gaussians" in result.stderr and "left" in result.stderr


def test_eval(geodgs, tiny_run, tmp_path):
    code, out, _ = geodgs("eval", tiny_run, "--json", "--picture", tmp_path / "eval.png")
    scores = json.loads(out)
    assert (
        code == 0
        and len(scores["frames"]) == 3
        and 0.9 < scores["ssim"] < 1
        and 0.9 < scores["ms_ssim"] < 1
    )
    assert Image.open(tmp_path / "eval.png").width == 3 * 48


def test_rendered_files_score_what_eval_says(geodgs, tiny_run, toy_dataset, tmp_path):
    assert geodgs("render", tiny_run, "-o", tmp_path / "out", "--split", "test")[0] == 0
    scores = json.loads(geodgs("eval", tiny_run, "--json", "--picture", tmp_path / "e.png")[1])
    for i, entry in enumerate(scores["frames"]):
        paths = tmp_path / "out" / f"frame_{i:04d}.png", toy_dataset / "test" / f"r_{i}.png"
        ours, truth = (
            x[..., :3] * x[..., 3:] + 1 - x[..., 3:]
            for x in (np.asarray(Image.open(p)) / 255 for p in paths)
        )
        assert -10 * np.log10(np.mean((ours - truth) ** 2)) == pytest.approx(
            entry["psnr"], abs=0.05
        )
    code, _, error = geodgs("render", tiny_run, "-o", tmp_path / "out")
    assert code == 1 and "--overwrite" in error


def test_video_and_camera_paths(geodgs, tiny_run, tmp_path):
    run, videos = load_run(tiny_run), {}
    for camera in "fixed", "orbit":
        path = tmp_path / f"{camera}: 日本.mp4"
        assert geodgs("render", tiny_run, "-o", path, "--camera", camera, "--view", 3)[0] == 0
        with av.open(str(path)) as video:
            videos[camera] = [
                frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode()
            ]
    expected = to_pixels(over(run.render(run.frames[3].camera, run.frames[12].time).rgba, 1))
    assert len(videos["fixed"]) == 24 and np.abs(videos["fixed"][12] - expected).mean() < 4
    assert np.abs(videos["orbit"][0] - videos["fixed"][0]).mean() < 2
    assert np.abs(videos["orbit"][12] - expected).mean() > 8


def test_info_and_doctor(geodgs, tiny_run, toy_dataset):
    for path in tiny_run, toy_dataset:
        facts = json.loads(geodgs("info", path, "--json")[1])
        assert [facts[key] for key in ("frames", "width", "height", "fps")] == [24, 48, 48, 30]
    assert "torch" in json.loads(geodgs("doctor", "--json")[1])["versions"]


def test_eval_finds_a_moved_source_when_told(geodgs, toy_dataset, tmp_path):
    source, run = shutil.copytree(toy_dataset, tmp_path / "a"), tmp_path / "run"
    assert geodgs("train", source, "-o", run, "--steps", 2, *SMALL)[0] == 0
    source.rename(tmp_path / "b")
    assert "--source" in geodgs("eval", run)[2]
    assert geodgs("eval", run, "--source", tmp_path / "b")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nowhere -o new", "nowhere does not exist"),
        ("train {data}", "--output"),
        ("train {data} -o new --preset best", "best"),
        ("train {data} -o new --steps 0", "--steps"),
        ("train {data} -o new --frames 5", "START:STOP"),
        ("train {data} -o new --set nodes", "NAME=VALUE"),
        ("train {data} -o new --set nodes=many", "nodes"),
        ("train {data} -o new --resume", "no run to resume"),
        ("train {data} -o {run}", "already holds a run"),
        ("train {data} -o {run}/run.json", "is a file"),
        ("train {data} -o {run}/run.json/deeper", "run.json"),
        ("eval {data}", "is not a run"),
        ("render nowhere -o new", "does not exist"),
        ("render {run} -o new.gif", ".mp4"),
        ("render {run} -o new --camera fixed --view 99", "--view 99"),
        ("info nowhere", "does not exist"),
        ("bake", "bake"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(
    geodgs, line, message, toy_dataset, tiny_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    code, out, error = geodgs(
        *(word.format(data=toy_dataset, run=tiny_run) for word in line.split())
    )
    assert code != 0 and not out and message in error and error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def endless(source, folder):
    return [
        *COMMAND,
        "train",
        str(source),
        "-o",
        str(folder),
        "--steps",
        "100000",
        *SMALL,
        "--progress",
        "json",
    ]


@pytest.mark.parametrize("how", ["stop", "signal"])
def test_stopping_saves(toy_dataset, tmp_path, how):
    if how == "signal" and sys.platform == "win32":
        pytest.skip("Windows has no SIGTERM to catch")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(endless(toy_dataset, tmp_path / "run"), **pipes) as trainer:
        events = map(json.loads, trainer.stdout)
        first = next(event for event in events if "preview" in event)
        assert first["total"] > first["step"] > 0 and first["loss"] > 0 and first["gaussians"] > 0
        assert Image.open(first["preview"]).size == (48, 48) and first["seconds_left"] > 0
        print("stop", file=trainer.stdin, flush=True) if how == "stop" else trainer.terminate()
        assert list(events)[-1]["event"] == "stopped"
    assert trainer.returncode == (0 if how == "stop" else 130)
    assert load_run(tmp_path / "run").steps_done >= first["step"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_loading_the_camera_solve_leaves_sigterm_to_us():
    code = (
        "import signal; signal.signal(signal.SIGTERM, lambda *_: print('saved'));"
        "import geodgs.capture.solve; signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "saved\n"


@pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is torch's on Linux")
def test_torchs_threads_do_not_spin_for_long():
    environment = {k: v for k, v in os.environ.items() if k != "GOMP_SPINCOUNT"}
    environment["OMP_DISPLAY_ENV"] = "verbose"
    shown = subprocess.run([*COMMAND, "doctor"], env=environment, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '1000'" in shown.stderr


def test_the_parents_death_saves_and_stops(toy_dataset, tmp_path):
    code = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", code, *endless(toy_dataset, tmp_path / "run")]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as parent:
        events = map(json.loads, parent.stdout)
        next(event for event in events if "loss" in event)
        trainer = psutil.Process(parent.pid).children()[0]
        parent.kill()
        deadline = time.monotonic() + 30
        for event in events:
            last = event
            if time.monotonic() > deadline:
                trainer.kill()
    assert last["event"] == "stopped" and load_run(tmp_path / "run").steps_done > 0

"""Training and baking when the process is killed, the disk fills or the memory runs out."""

import json
import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from capture.synthetic_footage import numbered, write_cameras, write_images
from geodgs import GeodgsError, load_run, train_run
from geodgs.capture import Selection, load_capture, picture_store
from geodgs.capture.centring import find_normalisation
from geodgs.evaluate.movies import render_frames
from geodgs.io.cache import StageCache
from geodgs.train.samples import TrainingSet
from geodgs.train.trainer import Trainer
from geodgs_export.bake import bake
from toy_scene import write_toy_dataset
from trainers import SMALL, toy_trainer, toy_video

QUICK = {"preset": "draft", "settings": SMALL | {"budget": 2500}, "device": "cpu", "steps": 60}

# Ends without any clean-up, as kill -9 does, with half of the fourth checkpoint on the disk.
KILLED_WHILE_SAVING = """
import json, os, sys
from geodgs import train_run
from geodgs.run import checkpoint
from geodgs.train import loop

def write(path, *content, whole=checkpoint._write, saves=iter(range(99))):
    whole(path, *content)
    if next(saves) == 3:
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), 9)

checkpoint._write, loop._CHECKPOINT_SECONDS = write, 0
train_run(*sys.argv[1:3], **json.loads(sys.argv[3]))
"""


def test_a_run_killed_while_saving_resumes_and_ends_as_an_unbroken_one(toy_dataset, tmp_path):
    folder = tmp_path / "killed"
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, toy_dataset, folder, json.dumps(QUICK)]
    assert subprocess.run(command).returncode in (-9, 9)
    assert 0 < load_run(folder).steps_done < 60 and list(folder.glob("*.partial"))
    resumed = train_run(toy_dataset, folder, resume=True, device="cpu")
    whole = train_run(toy_dataset, tmp_path / "whole", **QUICK)
    torch.testing.assert_close(resumed.model.tensors(), whole.model.tensors(), atol=0, rtol=0)
    assert not list(folder.glob("*.partial"))


def test_a_run_cut_off_before_its_first_step_resumes_with_its_options(toy_dataset, tmp_path):
    stop = threading.Event()
    stop.set()
    with pytest.raises(GeodgsError, match="before training began"):
        train_run(toy_dataset, tmp_path / "run", stop=stop, **QUICK | {"steps": 2, "holdout": 8})
    record = train_run(toy_dataset, tmp_path / "run", resume=True, device="cpu").record
    assert (record.preset, record.settings["steps"], len(record.train)) == ("draft", 2, 21)


@contextmanager
def disk_that_takes(size):
    """The system itself refuses to let any file grow past `size` bytes."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def paused_run(toy_dataset, tmp_path):
    stop = threading.Event()

    def report(progress):
        if progress.stage == "load" and progress.step + 1 == progress.total:
            stop.set()

    return train_run(toy_dataset, tmp_path / "run", stop=stop, report=report, **QUICK).folder


def test_a_full_disk_keeps_the_checkpoint_and_says_what_to_do(toy_dataset, paused_run):
    before = (paused_run / "model.safetensors").read_bytes()
    with disk_that_takes(len(before) // 2), pytest.raises(GeodgsError) as caught:
        train_run(toy_dataset, paused_run, resume=True, device="cpu")
    assert re.search(r"save .*model\.safetensors: File too large.* --resume", str(caught.value))
    assert (paused_run / "model.safetensors").read_bytes() == before
    assert not list(paused_run.glob("*.partial"))


def test_a_checkpoint_that_is_held_open_is_waited_for(toy_dataset, paused_run, monkeypatch):
    refusals, replace = iter([True] * 3), Path.replace

    def as_on_windows(path, target):
        if target.name == "model.safetensors" and next(refusals, False):
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("geodgs.run.folder._SAVE_PAUSE_SECONDS", 0)
    train_run(toy_dataset, paused_run, resume=True, device="cpu")
    assert load_run(paused_run).is_finished and not list(refusals)


@pytest.mark.parametrize("file_format", ["ply", "usd"])
def test_a_disk_that_fills_during_a_bake_leaves_no_half_file(tiny_run, tmp_path, file_format):
    run, options = load_run(tiny_run), {"file_format": file_format, "frames": ":6"}
    bake(run, tmp_path / "whole", **options)
    largest = max(path.stat().st_size for path in (tmp_path / "whole").iterdir())
    with (
        disk_that_takes(largest * 3 // 4),
        pytest.raises((OSError, GeodgsError), match=r"File too large"),
    ):
        bake(run, tmp_path / "cut", **options)
    for path in (tmp_path / "cut").iterdir():
        assert path.read_bytes() == (tmp_path / "whole" / path.name).read_bytes()


def run_out_of_memory(monkeypatch, is_too_much):
    step = Trainer.step

    def greedy(trainer):
        if is_too_much(trainer):
            trainer.model.gaussians["position"].data[0] = torch.nan  # as a step cut short might
            torch.empty(2**60, dtype=torch.uint8)
        return step(trainer)

    monkeypatch.setattr(Trainer, "step", greedy)


def test_a_failed_allocation_stops_growth_and_training_goes_on(
    toy_dataset, paused_run, monkeypatch, caplog
):
    most = 1.5 * len(load_run(paused_run).model)
    run_out_of_memory(monkeypatch, lambda trainer: len(trainer.model) > most)
    train_run(toy_dataset, paused_run, resume=True, device="cpu")
    run = load_run(paused_run)
    assert run.is_finished and 0.6 * most < len(run.model) <= most
    assert "Memory ran out" in caplog.text


def test_memory_that_stays_short_keeps_the_checkpoint(toy_dataset, paused_run, monkeypatch):
    run_out_of_memory(monkeypatch, lambda trainer: trainer.steps_done == 20)
    with pytest.raises(MemoryError):
        train_run(toy_dataset, paused_run, resume=True, device="cpu")
    assert 0 < load_run(paused_run).steps_done <= 20


def test_pictures_kept_on_disk_train_exactly_as_those_in_memory(monkeypatch, tmp_path):
    models = []
    for room in 1e9, 0:
        monkeypatch.setattr(picture_store, "_MOST_IN_MEMORY", room)
        trainer = toy_trainer(
            toy_video(masks=True, frames=8), scratch=tmp_path, steps=16, budget=500
        )
        assert len(list(tmp_path.rglob("*.planes"))) == (0 if room else 7)
        for _ in range(16):
            trainer.step()
        models.append(trainer.model.tensors())
    torch.testing.assert_close(*models, atol=0, rtol=0)


@pytest.mark.parametrize(("resident", "reads"), [(False, 1), (True, 0)])
def test_a_step_reads_its_picture_once_unless_the_device_holds_it(resident, reads):
    capture, read = toy_video(frames=8), Mock(return_value=np.full((4, 80, 80), 255, np.uint8))
    frames, pictures = [shot.frame for shot in capture.train], picture_store.LazyArrays(7, read)
    views = TrainingSet(
        frames, pictures, find_normalisation(capture), torch.device("cpu"), resident
    )
    read.reset_mock()
    assert views.sample(3).rgba.min() == 1 and read.call_count == reads


# Dies before it decodes the tenth picture, or else before the tenth step.
KILLED_WITH_PICTURES_ON_DISK = """
import itertools, json, os, sys
from geodgs import train_run
from geodgs.capture import picture_store
from geodgs.io import threads
from geodgs.train import loop, trainer

owner, name = (picture_store, "_decode") if sys.argv[4] == "load" else (trainer.Trainer, "step")
def die(*given, real=getattr(owner, name), calls=itertools.count()):
    if next(calls) == 9:
        os.kill(os.getpid(), 9)
    return real(*given)

setattr(owner, name, die)
picture_store._MOST_IN_MEMORY, loop._CHECKPOINT_SECONDS, threads.thread_count = 0, 0, lambda: 1
train_run(*sys.argv[1:3], **json.loads(sys.argv[3]))
"""


@pytest.mark.parametrize(("stage", "left"), [("load", 24 - 9), ("train", 0)])
def test_a_killed_run_decodes_no_picture_twice(toy_dataset, tmp_path, monkeypatch, stage, left):
    options, folder = QUICK | {"steps": 16}, tmp_path / "killed"
    words = KILLED_WITH_PICTURES_ON_DISK, toy_dataset, folder, json.dumps(options), stage
    assert subprocess.run([sys.executable, "-c", *words]).returncode in (-9, 9)
    whole = train_run(toy_dataset, tmp_path / "whole", **options)
    next(folder.rglob("*.planes")).write_bytes(b"cut short")
    monkeypatch.setattr(picture_store, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(picture_store, "_decode", decode := Mock(wraps=picture_store._decode))
    resumed = train_run(toy_dataset, folder, resume=True, device="cpu")
    assert decode.call_count == left + 1 and not list(folder.rglob("*.planes*"))
    torch.testing.assert_close(resumed.model.tensors(), whole.model.tensors(), atol=0, rtol=0)


@pytest.mark.parametrize("is_footage", [True, False])
def test_pictures_left_on_disk_give_way_to_edited_ones(tmp_path, monkeypatch, is_footage):
    monkeypatch.setattr(picture_store, "_MOST_IN_MEMORY", 0)
    if is_footage:
        source = write_images(tmp_path / "take", numbered(6))
        chosen, edited = Selection(cameras=write_cameras(tmp_path / "c.json", range(6))), source
    else:
        source = write_toy_dataset(tmp_path / "data", frames=6)
        chosen, edited = None, source / "train"
    for grey in 50, 200:
        for path in edited.iterdir():
            Image.new("RGB", Image.open(path).size, (grey,) * 3).save(path)
        capture = load_capture(source, chosen, tmp_path / "footage")
        store = picture_store.PictureStore(
            capture, None, StageCache(tmp_path / "n"), lambda _: None
        )
        assert all((pixels[..., :3] == grey).all() for pixels in store.pixels)
        assert len(list((tmp_path / "n").iterdir())) == 6


def test_replacing_a_run_keeps_the_users_files_among_its_footage(tmp_path):
    source = write_images(tmp_path / "take", numbered(6))
    options = QUICK | {"steps": 1, "cameras": write_cameras(tmp_path / "c.json", range(6))}
    footage = train_run(source, tmp_path / "run", **options).folder / "footage"
    graded = shutil.copy(footage / "frame_0001.png", footage / "frame_0001 graded.png")
    train_run(source, tmp_path / "run", frames="2:5", overwrite=True, **options)
    assert graded.is_file() and len(list(footage.glob("frame_????.png"))) == 3
    assert np.asarray(Image.open(footage / "frame_0000.png")).max() == 16


def test_a_render_replaces_all_of_an_earlier_one_and_nothing_else(tiny_run, tmp_path):
    run = load_run(tiny_run)
    render_frames(run, run.frames[:3], tmp_path)
    render_frames(run, run.frames[:2], tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frame_0000.png", "frame_0001.png"]
    Image.new("RGB", (4, 4)).save(tmp_path / "frame_0007.png")
    with pytest.raises(GeodgsError, match=r"frame_0007\.png is not a render of ours"):
        render_frames(run, run.frames[:1], tmp_path, overwrite=True)
    assert len(list(tmp_path.iterdir())) == 3

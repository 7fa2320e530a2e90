"""What training stored changes only when a new run takes its place, and then all at once."""

import itertools
import json
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from capture.synthetic_footage import looking, numbered, write_cameras, write_images, write_video
from geodgs import GeodgsError, evaluate_run, load_run, train_run
from geodgs.capture.footage import prepare
from geodgs.cli.info import describe
from geodgs.evaluate.movies import render_frames
from geodgs.model.corrections import Corrections
from geodgs.run.folder import RunFolder, StoppedEarly
from geodgs.train.footage.trainer import FootageTrainer
from geodgs.train.trainer import Trainer
from geodgs_export.bake import bake
from toy_scene import write_toy_dataset
from trainers import SMALL

pytestmark = pytest.mark.usefixtures("no_plots")
SETTINGS = SMALL | {"budget": 500}
QUICK = {"preset": "draft", "settings": SETTINGS, "device": "cpu", "steps": 1}
MASK = np.pad(np.full((20, 20), 255, np.uint8), ((14, 14), (22, 22)))


class Killed(BaseException):
    pass


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".geodgs-lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def plate_levels(folder):
    run = load_run(folder, "cpu")
    return [round(np.mean(Image.open(run.plate(i))) / 8) for i in range(len(run.frames))]


def stopped():
    stop = threading.Event()
    stop.set()
    return {"stop": stop}


@pytest.fixture
def take(tmp_path):
    return write_images(tmp_path / "take", numbered(6))


@pytest.fixture
def given(tmp_path):
    masks = write_images(tmp_path / "masks", [MASK] * 6)
    return QUICK | {"cameras": write_cameras(tmp_path / "c.json", range(6)), "masks": masks}


@pytest.fixture
def run(take, given, tmp_path):
    return train_run(take, tmp_path / "run", holdout=4, **given).folder


@pytest.fixture
def paused(take, given, tmp_path, monkeypatch):
    stop, step = threading.Event(), FootageTrainer.step
    with monkeypatch.context() as patch:
        patch.setattr(FootageTrainer, "step", lambda trainer: (stop.set(), step(trainer))[1])
        run = train_run(take, tmp_path / "run", stop=stop, **given | {"steps": 10})
    assert run.steps_done == 1
    return run.folder


def test_reading_a_run_never_changes_it(run, take, given, tmp_path):
    before, scores = contents(run), evaluate_run(load_run(run))
    write_images(take, numbered(6)[::-1])
    write_images(given["masks"], [255 - MASK] * 6)
    Path(given["cameras"]).unlink()
    loaded = load_run(run)
    assert evaluate_run(loaded) == evaluate_run(loaded, source=take) == scores
    describe(run)
    render_frames(loaded, loaded.frames[:1], tmp_path / "rendered")
    bake(loaded, tmp_path / "bake", plate=True)
    assert contents(run) == before


def test_a_lost_frame_is_named_and_not_made_again(run):
    (run / "footage" / "frame_0002.png").unlink()
    before = contents(run)
    with pytest.raises(GeodgsError, match=r"frame_0002\.png is missing"):
        evaluate_run(load_run(run))
    assert contents(run) == before


def test_the_subject_is_scored_on_its_own_pixels(run):
    loaded = load_run(run)
    rgba = loaded.reproduce(loaded.test_frames[0]).clamp(0, 1).double().numpy()
    error = (rgba[:3] * rgba[3] + 1 - rgba[3] - 16 / 255)[:, 14:34, 22:42]
    expected = -10 * np.log10(np.mean(error**2))
    scores = evaluate_run(loaded)
    assert scores["subject_psnr"] == pytest.approx(expected, abs=1e-3)
    assert scores["frames"][0]["subject_psnr"] == scores["subject_psnr"] != scores["psnr"]


def test_the_report_scores_the_subject_if_there_are_masks(take, given, tmp_path, no_plots):
    masked = evaluate_run(train_run(take, tmp_path / "a", holdout=4, **given))
    bare = evaluate_run(train_run(take, tmp_path / "b", holdout=4, **given | {"masks": None}))
    assert no_plots[0].endswith(f"{masked['subject_psnr']:.1f} dB on the subject")
    assert "subject" not in no_plots[1] and "subject_psnr" not in bare


def test_a_refused_overwrite_leaves_the_run_as_it_was(run, take, given):
    before = contents(run)
    Image.new("L", (10, 40), 255).save(given["masks"] / "004.png")
    with pytest.raises(GeodgsError, match=r"004\.png"):
        train_run(take, run, overwrite=True, **given)
    assert contents(run) == before
    shutil.rmtree(given["masks"])
    assert train_run(take, run, resume=True).record.id == json.loads(before["run.json"])["id"]


@pytest.mark.parametrize("when", ["at once", "in the first step"])
def test_a_stopped_overwrite_keeps_the_old_run_and_resumes_as_the_new(
    run, take, given, monkeypatch, when
):
    before, options = contents(run), given | {"frames": "2:5", "overwrite": True}

    def die(trainer):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises((StoppedEarly, Killed)):
        patch.setattr(FootageTrainer, "step", die)
        train_run(take, run, **options, **(stopped() if when == "at once" else {}))
    assert contents(run).items() >= before.items() and plate_levels(run) == [0, 1, 2, 3, 4, 5]
    with pytest.raises(GeodgsError, match="selects none"):
        train_run(take, run, **options | {"frames": "50:60"})
    assert train_run(take, run, resume=True, device="cpu").is_finished
    assert plate_levels(run) == [2, 3, 4] and not list(run.glob(".geodgs-next"))


@pytest.mark.parametrize("with_dataset", [False, True])
def test_the_swap_survives_a_kill_at_any_point(
    run, take, given, tmp_path, monkeypatch, with_dataset
):
    source = write_toy_dataset(tmp_path / "data", frames=3) if with_dataset else take
    options = QUICK if with_dataset else given | {"frames": "3:5"}
    (run / "footage" / "mine.txt").write_text("mine")
    settle, snapshots = RunFolder.settle, []

    def watched(folder):
        """Copies the folder as a kill before each change to it would leave it."""

        def spy(real):
            def change(*arguments, **more):
                copy = shutil.copytree(run, tmp_path / f"killed {len(snapshots)}")
                snapshots.append(copy)
                return real(*arguments, **more)

            return change

        with monkeypatch.context() as patch:
            for owner, name in (Path, "unlink"), (Path, "replace"), (shutil, "rmtree"):
                patch.setattr(owner, name, spy(getattr(owner, name)))
            settle(folder)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "settle", watched)
        new = train_run(source, run, overwrite=True, **options)
    scores, whole = evaluate_run(new, split="train"), contents(run)
    assert len(snapshots) > 15 and whole["footage/mine.txt"] == b"mine"
    assert sum(name.startswith("footage/") for name in whole) == (1 if with_dataset else 6)
    del whole["preview.png"]
    for folder in snapshots:
        before, found = contents(folder), load_run(folder, "cpu")
        assert found.record.id == new.record.id and evaluate_run(found, split="train") == scores
        assert found.plate(0) is None if with_dataset else plate_levels(folder) == [3, 4]
        assert contents(folder) == before
        train_run(source, folder, resume=True, device="cpu")
        assert contents(folder) == whole


def test_only_the_runs_own_files_are_deleted(take, given, tmp_path, caplog):
    footage = train_run(take, tmp_path / "run", frames="0:3", **given).folder / "footage"
    for name in "frame_0500.png", "mask_0007.png", "frame_0004.png":
        (footage / name).write_text(name)
    train_run(take, tmp_path / "run", overwrite=True, **given)
    assert plate_levels(tmp_path / "run") == [0, 1, 2, 3, 4, 5]
    kept = (footage / name for name in ("frame_0500.png", "mask_0007.png", "frame_0004 (1).png"))
    assert [path.read_text()[-8:-4] for path in kept] == ["0500", "0007", "0004"]
    assert "is now frame_0004 (1).png" in caplog.text


def test_overwriting_with_the_same_footage_decodes_nothing(run, take, given, monkeypatch):
    old = load_run(run).record.id
    monkeypatch.setattr(prepare, "prepare", None)
    assert train_run(take, run, overwrite=True, **given).record.id != old
    assert plate_levels(run) == [0, 1, 2, 3, 4, 5]


def test_a_run_cannot_be_replaced_by_one_of_its_own_frames(run):
    with pytest.raises(GeodgsError, match="this run's own folder"):
        train_run(run / "footage", run, overwrite=True, **QUICK)


CHANGES = {
    "source": lambda folder: write_images(folder / "take", numbered(1), ["003.png"]),
    "masks": lambda folder: write_images(folder / "masks", [MASK[::-1, 1:]], ["003.png"]),
    "cameras": lambda folder: write_cameras(folder / "c.json", range(6), fx=65),
}


@pytest.mark.parametrize("name", CHANGES)
def test_resuming_refuses_a_changed_input_by_name(paused, take, given, tmp_path, name):
    before = contents(paused)
    with pytest.raises(StoppedEarly):
        train_run(take, tmp_path / "early", **given, **stopped())
    CHANGES[name](tmp_path)
    for folder in paused, tmp_path / "early":
        with pytest.raises(GeodgsError, match=f"cannot resume: .* differs from the {name} "):
            train_run(take, folder, resume=True)
    assert contents(paused) == before


def test_resuming_needs_only_the_content_of_the_inputs(paused, take, given, tmp_path):
    moved = given["masks"].rename(tmp_path / "moved")
    shutil.rmtree(take)
    assert train_run(take, paused, resume=True, masks=moved, device="cpu").is_finished


def test_a_dataset_is_known_by_its_pictures(tmp_path):
    source = write_toy_dataset(tmp_path / "data", frames=3)
    run = train_run(source, tmp_path / "run", **QUICK)
    Image.new("RGBA", (48, 48)).save(source / "test" / "r_0.png")
    with pytest.raises(GeodgsError, match="differs from the source"):
        evaluate_run(run)


def test_a_run_has_every_frame_whichever_it_was_trained_on(take, given, tmp_path):
    run = train_run(take, tmp_path / "run", frames="1::2", fps=24, **given)
    assert [frame.source_index for frame in run.train_frames] == [1, 3, 5] and run.fps == 24
    assert [frame.time for frame in run.frames] == pytest.approx(np.arange(1, 6) / 24)
    manifest = bake(run, tmp_path / "bake", plate=True)
    assert plate_levels(run.folder) == [1, 2, 3, 4, 5]
    assert (len(manifest.frames), manifest.fps) == (5, 24)


def test_a_tripod_solve_without_points_trains_in_its_own_world(tmp_path):
    clip = write_video(tmp_path / "pan.mp4", numbered(4))
    poses = [looking((30, -23, 5), (30 + i / 5, 0, 5)) for i in range(4)]
    frames = [{"source_index": i, "camera_to_world": p.tolist()} for i, p in enumerate(poses)]
    cameras = write_cameras(tmp_path / "c.json", [], frames=frames)
    options = QUICK | {"settings": SMALL | {"budget": 500}}
    run = train_run(clip, tmp_path / "run", cameras=cameras, **options)
    assert run.record.camera_motion == "pan"
    np.testing.assert_allclose([f.camera.camera_to_world for f in run.frames], poses, atol=1e-3)
    assert run.record.normalisation.origin == pytest.approx((30, -19, 5), abs=0.1)
    assert 2 < np.median(run.splats(0).position[1]) + 23 < 20


def test_the_cap_after_memory_ran_out_is_kept_by_a_later_resume(toy_dataset, tmp_path, monkeypatch):
    step, counter, sizes = Trainer.step, itertools.count(), []

    def failing(trainer):
        sizes.append(len(trainer.model))
        if (call := next(counter)) in (9, 10):
            raise MemoryError if call == 9 else Killed
        return step(trainer)

    options = QUICK | {"steps": 40, "settings": SETTINGS | {"budget": 2500}}
    free = train_run(toy_dataset, tmp_path / "free", **options)
    monkeypatch.setattr(Trainer, "step", failing)
    with pytest.raises(Killed):
        train_run(toy_dataset, tmp_path / "run", **options)
    assert train_run(toy_dataset, tmp_path / "run", resume=True, device="cpu").is_finished
    assert max(sizes[10:]) == sizes[10] < 0.8 * len(free.model)


def test_a_run_of_many_frames_opens_quickly(run):
    record, count = json.loads((run / "run.json").read_text()), 6000
    tensors = {k: v.clone() for k, v in load_file(run / "model.safetensors").items()}
    frames = [record["frames"][0] | {"source_index": i, "time": i / 30} for i in range(count)]
    (run / "run.json").write_text(json.dumps(record | {"frames": frames, "train": frames}))
    tensors |= {f"corrections.{k}": v for k, v in Corrections(count).state_dict().items()}
    save_file(tensors, run / "model.safetensors", {"run": record["id"], "steps_done": "1"})
    began = time.process_time()
    assert len(load_run(run, "cpu").frames) == count
    assert time.process_time() - began < 6

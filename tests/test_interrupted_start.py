"""Work before the first step is not repeated after a cut, and ends as it would have."""

from collections import Counter

import numpy as np
import pytest
import torch

from capture.synthetic_footage import arc, film, poses_of, write_cameras, write_video
from geodgs import train_run
from geodgs.capture import Selection, load_capture
from geodgs.capture.centring import find_normalisation
from geodgs.capture.footage import decoding, prepare
from geodgs.capture.solve import flow, matching
from geodgs.io.cache import StageCache
from geodgs.priors import Priors, layers
from geodgs.train.config import make_config
from geodgs.train.fit import fit
from trainers import SMALL, toy_video


class Cut(BaseException):
    pass


def cut_in_every_stage(job):
    """Runs `job(report)` until it ends, cutting it off once in the middle of each stage."""
    stages = []

    def report(progress):
        if progress.stage not in stages and 2 * progress.step >= progress.total:
            stages.append(progress.stage)
            raise Cut

    while True:
        try:
            return job(report), stages
        except Cut:
            continue


def count_calls(monkeypatch, *functions):
    calls = Counter()
    for module, name in functions:

        def counted(*arguments, name=name, real=getattr(module, name), **options):  # noqa: B008
            result = real(*arguments, **options)
            calls[name] += 1
            return result

        monkeypatch.setattr(module, name, counted)
    return calls


def test_decoding_the_solve_and_undistortion_go_on_where_they_stopped(tmp_path, monkeypatch):
    clip = write_video(tmp_path / "a.mp4", [film(pose, k1=-0.2) for pose in arc(10)])
    calls = count_calls(
        monkeypatch,
        (decoding, "write_png"),
        (prepare, "write_png"),
        (flow, "track"),
        (matching, "detect"),
        (matching, "_verified"),
    )
    whole = load_capture(clip, None, tmp_path / "whole")
    once = calls.copy()
    calls.clear()
    broken, stages = cut_in_every_stage(lambda r: load_capture(clip, None, tmp_path / "cut", r))
    assert stages == ["decode", "track", "features", "match", "solve", "localise", "undistort"]
    assert calls == once and len(once) == 4
    np.testing.assert_allclose(poses_of(broken), poses_of(whole), atol=0.02)
    for ours, theirs in zip(broken.train, whole.train, strict=True):
        assert np.abs(ours.pixels() - theirs.pixels().astype(int)).mean() < 1
    assert len(list((tmp_path / "cut").iterdir())) == 10 + 1


def test_other_footage_gains_nothing_from_a_cut_off_load(tmp_path):
    def cut(progress):
        if progress.step == 3:
            raise Cut

    chosen = Selection(cameras=write_cameras(tmp_path / "c.json", range(5)))
    clip = write_video(tmp_path / "a.mp4", [np.full((48, 64, 3), 50, np.uint8)] * 5)
    with pytest.raises(Cut):
        load_capture(clip, chosen, tmp_path / "footage", cut)
    write_video(clip, [np.full((48, 64, 3), 200, np.uint8)] * 5)
    capture = load_capture(clip, chosen, tmp_path / "footage")
    assert min(shot.pixels().min() for shot in capture.train) > 190
    assert len(list((tmp_path / "footage").iterdir())) == 5 + 1


def test_flow_goes_on_where_it_stopped(tmp_path, monkeypatch):
    calls = count_calls(
        monkeypatch,
        (layers, "picture_flow"),
        (layers, "subject_flow"),
    )
    capture = toy_video(masks=True, frames=8)
    config = make_config("draft", {}, capture)

    def first_model(report, folder=tmp_path):
        given = StageCache(folder), report
        priors = Priors(capture, find_normalisation(capture), *given)
        return fit(priors, config, torch.device("cpu")).model

    whole = first_model(lambda *_: None, None)
    once = calls.copy()
    calls.clear()
    broken, stages = cut_in_every_stage(first_model)
    assert stages == ["load", "flow", "depth", "seed"] and calls == once and len(once) == 2
    torch.testing.assert_close(broken.tensors(), whole.tensors(), atol=0, rtol=0)


def test_a_run_keeps_no_notes_once_it_has_a_model(tmp_path):
    clip = write_video(tmp_path / "a.mp4", [film(pose) for pose in arc(4)])
    cameras, seen = write_cameras(tmp_path / "c.json", range(4), (256, 160)), set()

    def report(progress):
        seen.update(tmp_path.rglob("*.npz"))

    options = {"preset": "draft", "steps": 2, "settings": SMALL, "cameras": cameras}
    train_run(clip, tmp_path / "run", report=report, **options)
    assert seen and not any(path.parent.exists() for path in seen)


def test_a_damaged_or_pickled_note_is_worked_out_again(tmp_path):
    cache = StageCache(tmp_path)
    cache.remember(lambda: {"x": 1}, "a")
    (path,) = tmp_path.iterdir()
    assert cache.remember(lambda: {"x": 2}, "a")["x"] == 1
    path.write_bytes(path.read_bytes()[:50])
    assert cache.remember(lambda: {"x": 3}, "a")["x"] == 3
    np.savez(path, x=np.array([{}]))
    assert cache.remember(lambda: {"x": 4}, "a")["x"] == 4
    (tmp_path / "mine.npz").touch()
    cache.discard()
    assert [path.name for path in tmp_path.iterdir()] == ["mine.npz"]

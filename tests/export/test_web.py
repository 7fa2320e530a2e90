"""The web page, in a real browser."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect
from staged_run import BlinkingRun, StagedRun, looking_from, make_splats, storable_splats
from test_edits import GRADE, write_edits
from web_viewer import BARS, WIDTH, Viewer, chromium

from geodgs import LOOKS, GeodgsError, load_run, render_splats
from geodgs.evaluate.metrics import psnr
from geodgs.render.images import over
from geodgs_export.bake import bake
from geodgs_export.ply import read_ply
from geodgs_export.web import budget, renderer

TITLE = '</title></h1><script>document.title = "run"</script> $scene & Zoë'


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("there is no chromium")
    with chromium() as browser:
        yield browser


def rendered(run, index):
    frame = run.frames[index]
    return over(run.render(frame.camera, frame.time, "viewer").rgba, 0).clamp(0, 1)


def test_a_video_plays_scrubs_orbits_and_returns_to_the_filmed_camera(browser, video_run, tmp_path):
    run = load_run(video_run)
    viewer = Viewer(browser, tmp_path, bake(run, tmp_path, file_format="web", title=TITLE))
    page = viewer.page
    assert page.title() == page.inner_text("h1") == TITLE
    for index in 21, 4, 13:
        assert psnr(viewer.picture(index), rendered(run, index)) > 33

    page.mouse.move(WIDTH / 2, BARS + 40)
    page.mouse.down()
    page.mouse.move(WIDTH / 2 + 15, BARS + 40)
    page.mouse.up()
    viewer.expect_filmed(False)
    turned, filmed = viewer.picture(13), rendered(run, 13)
    assert psnr(turned, filmed) < 22
    assert (turned - filmed)[:, 40:56, 56:72].mean((1, 2)).abs().max() < 0.1  # still on the subject
    page.click("#filmed")
    viewer.expect_filmed(True)
    assert psnr(viewer.picture(13), filmed) > 33

    page.click("#play")
    expect(page.locator("#play")).to_have_text("Pause")
    expect(page.locator("#frame")).not_to_have_text("13")
    page.close()


def test_a_dataset_in_slow_motion_starts_in_an_orbit(browser, tiny_run, tmp_path):
    """Its tracks are longer than a block."""
    run = load_run(tiny_run)
    viewer = Viewer(browser, tmp_path, bake(run, tmp_path, file_format="web", speed=0.5))
    viewer.expect_filmed(False)
    viewer.page.click("#filmed")
    for index in 1, 15, 23:
        assert psnr(viewer.picture(2 * index), rendered(run, index)) > 33
    viewer.page.close()


def test_harmonics_edits_and_an_off_centre_lens_look_as_in_ply_files(browser, tmp_path):
    splats = storable_splats(300, 3)
    splats.log_scale.add_(1)
    cameras = [looking_from((i - 2, -4, 2)).replace(cx=25, cy=28, fy=70) for i in range(5)]
    run = StagedRun(tmp_path / "run", splats, 200, cameras=cameras)
    erased = [{"start": 0.06, "end": 0.1, "rows": [*range(120)]}, {"rows": [*range(250, 290)]}]
    edits = write_edits(tmp_path, {"splats": {"erased": erased, "grade": GRADE}})
    options = {"frames": "1:", "edits": edits, "layers": "merged", "target": "viewer"}
    manifest = bake(run, tmp_path / "web", file_format="web", **options)
    bake(run, tmp_path / "ply", **options)
    viewer = Viewer(browser, tmp_path / "web", manifest)
    viewer.page.click("#filmed")
    for position, frame in enumerate(manifest.frames[:3]):
        splats = read_ply(tmp_path / "ply" / f"frame_000{frame.index}.ply")
        truth = over(render_splats(splats, frame.camera, LOOKS["viewer"]).rgba, 0).clamp(0, 1)
        assert psnr(viewer.picture(position, frame.index), truth) > 33
    viewer.page.close()


def test_the_splats_take_a_tenth_of_the_spz_frames_and_no_path_is_written(video_run, tmp_path):
    run = load_run(video_run)
    for name in "web", "spz":
        bake(run, tmp_path / name, file_format=name, target="viewer")
    page = (tmp_path / "web" / "index.html").read_text("utf-8")
    scene = next(line for line in page.splitlines() if 'id="scene"' in line)
    assert len(scene) < sum(path.stat().st_size for path in tmp_path.glob("spz/*.spz")) / 10
    assert "<title>video</title>" in page and video_run.parent.name not in page


def test_a_busy_video_fills_its_budget_and_loses_what_does_not_show(browser, tmp_path, monkeypatch):
    """Three in four of the splats beside the subject are out of view."""
    places = np.random.default_rng(0).uniform(-1, 1, (4020, 3))
    colours = 0.5 + 0.3 * places
    places[20:, 0] += 50 * (np.arange(4000) % 4 > 0)
    splats = make_splats(places, 0.06, colours, 0.3)
    run = StagedRun(tmp_path / "run", splats, 4020, cameras=[looking_from((0, -4, 1))] * 3)
    run.has_lifespans, run.subject_count = True, 20

    def page(name):
        manifest = bake(run, tmp_path / name, file_format="web")
        scene = re.search('id="scene">(.*)</script', (tmp_path / name / "index.html").read_text())
        return manifest, sum(len(block["data"]) for block in json.loads(scene[1])["moving"])

    room = 0.55 * page("whole")[1]
    monkeypatch.setattr(budget, "_BYTES_A_SECOND", (room + budget._RENDERER_BYTES) / 5)
    manifest, size = page("small")
    assert size == pytest.approx(room, rel=0.1)
    viewer = Viewer(browser, tmp_path / "small", manifest)
    whole = render_splats(run.splats(run.frames[1].time), run.frames[1].camera, LOOKS["viewer"])
    assert psnr(viewer.picture(1), over(whole.rgba, 0).clamp(0, 1)) > 30
    viewer.page.close()


@pytest.mark.parametrize("moving_count", [0, 60])
def test_a_page_needs_neither_motion_nor_a_background(tmp_path, moving_count):
    run = BlinkingRun(tmp_path / "run", storable_splats(60, 0), moving_count)
    bake(run, tmp_path / "b", file_format="web", frames="::2")
    page = (tmp_path / "b" / "index.html").read_text("utf-8")
    assert ('"static":[]' in page, '"moving":[]' in page) == (moving_count == 60, not moving_count)
    with pytest.raises(GeodgsError, match="other settings"):
        bake(run, tmp_path / "b", file_format="web", frames="1:2")


def test_a_page_of_the_users_is_not_replaced(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(GeodgsError, match="not part of a bake"):
        bake(StagedRun(tmp_path / "run"), tmp_path, file_format="web", overwrite=True)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.parametrize("options", [{"target": "blender"}, {"layers": "none"}])
def test_options_that_make_no_page_are_refused(tmp_path, options):
    with pytest.raises(GeodgsError, match="takes neither"):
        bake(StagedRun(tmp_path / "run"), tmp_path / "b", file_format="web", **options)


def test_only_the_tested_renderer_is_used_and_it_is_fetched_once(tmp_path, monkeypatch):
    real, downloads = renderer.renderer_files(), []

    def install(command, cwd, **options):
        if (files := downloads.pop()) is None:
            raise subprocess.CalledProcessError(1, command, stderr=b"error: no\nroute")
        for name, data in files.items():
            (cwd / "node_modules" / name).parent.mkdir(parents=True, exist_ok=True)
            (cwd / "node_modules" / name).write_bytes(data)

    monkeypatch.setattr(renderer, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(subprocess, "run", install)
    downloads += [real, real, real | {renderer.MODULES["three"]: b"changed"}, None]
    for said in r"could not be downloaded \(error: no route\)", "wrong SHA-256":
        with pytest.raises(GeodgsError, match=said):
            renderer.renderer_files()
    assert renderer.renderer_files() == renderer.renderer_files() == real
    assert len(downloads) == 1

    next(tmp_path.rglob("three.core.js")).write_text("damaged")
    monkeypatch.setenv("npm_config_offline", "true")
    with pytest.raises(GeodgsError, match="online access is off"):
        renderer.renderer_files()
    monkeypatch.delenv("npm_config_offline")
    assert renderer.renderer_files() == real

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from capture.synthetic_footage import (
    FOCAL,
    SIZE,
    arc,
    film,
    numbered,
    pan,
    turn_errors_degrees,
    with_subject,
    write_images,
    write_video,
)
from geodgs import load_run
from geodgs.capture import Distortion
from geodgs.capture.cameras_file import Cameras

COUNT = 8
QUICK = {"quality": "draft", "steps": 60, "max_size": 64}
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs signals or a script as a program")


@pytest.fixture(scope="session")
def pictures():
    return [with_subject(film(pose), 60 + 6 * i)[0] for i, pose in enumerate(arc(COUNT))]


@pytest.fixture(scope="session")
def clip(pictures, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "-Säule 日本 $x.mp4", pictures)


@pytest.fixture
def panel(clip, tmp_path):
    settings = QUICK | {"source": clip, "output": tmp_path / "my output"}
    return {"python": sys.executable, "settings": settings}


def pixels(lens, points, poses):
    local = [(points - pose[:3, 3]) @ pose[:3, :3] for pose in np.array(poses)]
    return lens.project(np.stack(local, 1))


def read_bake(output):
    [path] = output.glob("bake-*/manifest.json")
    return json.loads(path.read_text("utf-8"))


def first_step(log):
    return int(re.search(r"^Training: (\d+) of", log, re.MULTILINE)[1])


def test_a_clip_is_trained_cancelled_resumed_and_put_on_the_timeline(blender, clip, panel):
    panel["settings"] |= {"steps": 200}
    result = blender.call("jobs.train_cancel_resume", **panel)
    assert (result["cancelled"]["state"], result["objects_after_cancel"]) == ("cancelled", 0)
    assert "already holds a run" in result["refusal"]
    assert first_step(result["resumed"]["log"]) > first_step(result["cancelled"]["log"])
    assert {"Training", "Baking"} <= {*result["stages"]}
    first, later = result["shown"][f"{clip.stem} camera"]
    assert first != later
    assert None not in result["shown"][f"{clip.stem} static"]
    assert (Path(result["footage"]), result["range"]) == (clip, [1, COUNT])


def test_a_preview_plays_during_training_and_gives_way_to_the_result(
    blender, clip, panel, tmp_path
):
    panel["settings"] |= {"steps": 100_000}
    result = blender.call("jobs.train_with_preview", **panel, blend=tmp_path / "early.blend")
    assert (result["stage"], result["active"], result["state"]) == ("Training", "prop", "done")
    assert result["set_up"]  # the refusal
    early, late = result["early"], result["late"]
    assert None not in early[f"{clip.stem} preview static"]
    assert early[f"{clip.stem} preview camera"][0] != early[f"{clip.stem} preview camera"][1]
    assert None not in late[f"{clip.stem} static"]
    assert not [name for name in result["names"] + result["files"] if "preview" in name]
    assert (result["camera"], result["prop"]) == (f"{clip.stem} camera", [clip.stem, 3])
    assert result["reopened"] == {"prop": 3}


def test_a_solve_and_a_mask_from_blender_are_trained_with(each_blender, pictures, panel, tmp_path):
    terms = {"k1": -0.05, "p1": 0.01, "p2": -0.02}
    lens = Distortion(width=SIZE[0], height=SIZE[1], fx=FOCAL, fy=FOCAL, cx=124, cy=83, **terms)
    points = np.random.default_rng(0).uniform((-1.4, -1, 0), (1.4, 2, 0.8), (60, 3))

    markers = pixels(lens, points, arc(COUNT))
    folder = write_images(tmp_path / "take", pictures, [f"a{i + 101}.png" for i in range(COUNT)])
    panel["settings"] |= {"use_range": True, "first": 2, "last": 7}
    result = each_blender.call(
        "jobs.train_with_solve_and_mask",
        **panel,
        picture=folder / "a101.png",
        markers=markers.tolist(),
        lens={
            "focal_length_pixels": FOCAL,
            "principal_point_pixels": (124, SIZE[1] - 83),
            "distortion_model": "BROWN",
            **{"brown_k1": -0.05, "brown_p1": -0.02, "brown_p2": -0.01},
        },
    )
    assert "has no camera solve" in result["unsolved"]
    solve = Cameras.read(panel["settings"]["output"] / "tracker_cameras.json")
    poses = [frame.camera_to_world for frame in solve.frames]
    assert np.abs(pixels(solve.lens, np.array(solve.points), poses) - markers).max() < 0.02
    np.testing.assert_allclose(result["shown"]["take camera"], result["shown"]["Camera"], atol=0.02)

    assert result["masks"] == [f"mask_{i:06d}.png" for i in range(1, 7)]
    mask = np.array(Image.open(panel["settings"]["output"] / "drawn_masks" / result["masks"][0]))
    assert mask[SIZE[1] // 2 :, : SIZE[0] // 4].mean() > 250
    assert mask.mean() == pytest.approx(255 / 8, rel=0.05)
    assert read_bake(panel["settings"]["output"])["fps"] == 24  # the scene's
    assert result["scenes"] == 1 and result["has_preview"]


def test_the_trainers_refusal_is_shown_in_its_own_words(blender, panel, tmp_path):
    (tmp_path / "broken.mp4").write_text("no video")
    panel["settings"]["source"] = tmp_path / "broken.mp4"
    result = blender.call("jobs.train_once", **panel)
    assert result["state"] == "failed"
    assert "broken.mp4" in result["message"]
    assert "unexpectedly" not in result["message"]


@posix_only
def test_a_killed_trainer_is_explained(blender, panel):
    result = blender.call("jobs.train_once", **panel, kill=True)
    assert result["state"] == "failed"
    assert "memory ran out" in result["message"]


@posix_only
def test_a_crash_shows_its_last_words_and_keeps_the_rest_in_the_log(each_blender, panel, tmp_path):
    broken = tmp_path / "python"
    broken.write_text(
        "#!/bin/sh\necho offline=$HF_HUB_OFFLINE >&2\necho 'ImportError: no torch' >&2\nexit 3\n"
    )
    broken.chmod(0o755)
    result = each_blender.call("jobs.train_once", **panel | {"python": broken})
    assert result["message"] == "The trainer stopped unexpectedly (code 3). ImportError: no torch"
    assert "offline=1" in result["shown_log"]  # as Blender is, until its user allows otherwise


@posix_only
@pytest.mark.parametrize("way", ["quit", "load", "disable"])
def test_leaving_leaves_no_process(each_blender, panel, way, tmp_path):
    panel["python"] = tmp_path / "python"  # a trainer that starts at once, and waits for `stop`
    panel["python"].write_text("#!/bin/sh\nuntil read line && [ $line = stop ]; do sleep 1; done\n")
    panel["python"].chmod(0o755)
    result = each_blender.call("jobs.leave_while_training", **panel, way=way)
    assert result["running"] == (way == "quit")
    assert not psutil.pid_exists(result["pid"])


FAKE_UV = """#!/bin/sh
for last; do :; done
if [ "$1" = venv ]; then mkdir -p "$last/bin"
    printf '#!/bin/sh\\n' > "$last/bin/python"; chmod +x "$last/bin/python"
else echo 'Downloading torch (1.5GiB)' >&2; sleep 0.5
fi
"""


@posix_only
def test_set_up_asks_for_online_access_and_keeps_to_its_own_folder(blender, tmp_path):
    (tmp_path / "geodgs-1-py3-none-any.whl").write_text("the trainer")
    (tmp_path / "python-version").write_text("3.14\n")
    with zipfile.ZipFile(tmp_path / "uv-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("uv-1.data/scripts/uv", FAKE_UV)
    result = blender.call("jobs.set_up_trainer", bundled=tmp_path)
    assert "carries no trainer" in result["bare"]
    assert "Allow Online Access" in result["offline"]
    assert result["untrained"] == "Press Set Up Trainer first"
    assert result["state"] == "done"
    assert "Downloading 1,536 MB" in result["stages"]
    for option in "--torch-backend auto", "--only-binary=:all:", "--constraints=constraints.txt":
        assert option in result["log"]
    assert (tmp_path / "geodgs-1-py3-none-any.whl").as_uri() in result["log"]
    assert Path(result["python"]).is_relative_to(blender.folder / "profile")
    assert result["after_update"] is None
    assert result["removal"] == "done" and not Path(result["python"]).parents[2].exists()


def test_any_picture_stands_for_its_sequence_which_gets_the_scenes_rate(
    each_blender, clip, tmp_path
):
    pictures = [tmp_path / f"a.0001.{suffix}" for suffix in ("exr", "DPX", "HEIC", "heif", "png")]
    for path in pictures:
        path.touch()
    *sequences, video = each_blender.call(
        "jobs.requests", python=sys.executable, sources=[*pictures, clip], camera_motion="pan"
    )
    for source, fps, _ in sequences:
        assert (Path(source), fps) == (tmp_path, pytest.approx(24000 / 1001))
    assert video == [str(clip), None, ["--preset=standard", "--camera-motion=pan"]]


def test_a_tripod_solve_of_a_clip_with_dropped_frames_trains_as_a_pan(blender, panel, tmp_path):
    ticks, poses = [0, 1, 2, 5, 6, 7, 8, 9], pan(10)
    pictures = [with_subject(film(poses[tick]), 60 + 6 * tick)[0] for tick in ticks]
    clip = write_video(tmp_path / "pan.mp4", pictures, [40 * tick for tick in ticks])
    lens = Distortion(width=SIZE[0], height=SIZE[1], fx=FOCAL, fy=FOCAL, cx=128, cy=80)
    points = np.random.default_rng(0).uniform((-0.6, 0, 0), (0.6, 2, 1.5), (20, 3))
    shown = [poses[max(t for t in ticks if t <= frame)] for frame in range(10)]
    panel["settings"] |= {"source": clip, "steps": 30}
    result = blender.call(
        "jobs.train_with_tripod_solve",
        **panel,
        markers=pixels(lens, points, shown).tolist(),
        focal=FOCAL,
    )
    assert result["state"] == "done", result["log"]
    output = panel["settings"]["output"]
    solve = Cameras.read(output / "tracker_cameras.json")
    assert (solve.points, [frame.source_index for frame in solve.frames]) == ([], [*range(8)])
    given = [frame.camera_to_world for frame in solve.frames]
    assert turn_errors_degrees(given, [poses[tick] for tick in ticks]).max() < 0.05
    assert load_run(output / "run").record.camera_motion == "pan"
    bake = read_bake(output)
    assert (bake["fps"], len(bake["frames"])) == (25, 10)


def test_a_mask_is_read_on_the_frames_where_blender_shows_each_picture(each_blender, tmp_path):
    write_images(tmp_path, numbered(4), [f"a{number}.png" for number in (11, 12, 15, 16)])
    movie = write_video(tmp_path / "a.mp4", numbered(6), [0, 40, 160, 200, 240, 280])
    timing = {"times": [0, 0.04, 0.16, 0.2], "start": 101, "offset": 1}
    for path in tmp_path / "a11.png", movie:
        assert each_blender.call("jobs.clip_frames", path=path, **timing) == [100, 101, 104, 105]


@posix_only
def test_a_crash_is_shown_while_the_trainers_own_child_lives_on(blender, panel, tmp_path):
    broken = tmp_path / "python"
    broken.write_text("#!/bin/sh\nsleep 60 &\necho $!\nexit 3\n")
    broken.chmod(0o755)
    result = blender.call("jobs.train_once", **panel | {"python": broken})
    survivor = psutil.Process(int(result["message"].split()[-1]))
    assert result["state"] == "failed" and survivor.status() == psutil.STATUS_SLEEPING
    survivor.kill()


def test_the_panels_draw_a_sequence_at_the_scenes_rate(blender, tmp_path):
    write_images(tmp_path / "take", numbered(4))
    drawn = blender.call("jobs.draw", python=sys.executable, source=tmp_path / "take/000.png")
    assert {"4 frames, 64 x 48, 24 fps", "camera_motion", "geodgs.set_up_trainer"} <= {*drawn}
    assert "geodgs.pick_subject" in drawn
    assert any(text.startswith("take_splats will take about") for text in drawn)

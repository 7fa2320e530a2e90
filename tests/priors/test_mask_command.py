import json

import av
import numpy as np
import pytest
from moving_shapes import BLUE, RED, ColourSam, film, overlap
from PIL import Image
from typer.testing import CliRunner

from geodgs.capture.masks import find_masks, open_masks
from geodgs.cli.commands import app
from geodgs.cli.console import Console
from geodgs.errors import GeodgsError
from geodgs.io.outputs import write_video
from geodgs.priors.masks import subject

FRAMES, TRUTH = film(8, {RED: lambda f: (60 + 3 * f, 70, 24), BLUE: lambda f: (160, 40, 18)})


def run(*arguments):
    result = CliRunner().invoke(app, ["mask", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def read(paths):
    return [decode(192, 128) for decode in open_masks(paths)]


@pytest.fixture(autouse=True)
def no_signal_handlers(monkeypatch):
    monkeypatch.setattr(Console, "listen_for_stop", lambda self: None)


@pytest.fixture
def colour_sam(monkeypatch):
    monkeypatch.setattr(subject, "Sam", ColourSam)
    monkeypatch.setattr(subject, "fetch_model", lambda folder: folder)


@pytest.fixture
def clip(tmp_path):
    write_video((frame[..., :3] for frame in FRAMES), np.arange(8) / 24, tmp_path / "clip.mp4", 24)
    return tmp_path / "clip.mp4"


def test_one_frame_is_outlined_by_sam_from_a_folder(clip, tmp_path):
    model = json.loads(run("--fetch", "--progress", "json").splitlines()[-1])["path"]
    run(clip, "-o", tmp_path / "m", "--frames", "5:6", "--at", "5:160,40", "--model", model)
    assert overlap(read([tmp_path / "m" / "00005.png"]), TRUTH[BLUE][5:6]) > 0.9


def test_training_reads_the_masks_as_they_are(colour_sam, clip, tmp_path):
    out = tmp_path / "m"
    lines = run(clip, "-o", out, "--frames", "2:8", "--progress", "json").splitlines()
    assert json.loads(lines[-1]) == {"event": "done", "path": str(out)}
    assert overlap(read(find_masks(out, 8, range(2, 8), None)), TRUTH[RED][2:]) > 0.9
    with av.open(out / "overlay.mp4") as video:
        shown = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(shown) == 6
    assert shown[0][TRUTH[RED][2], 0].mean() > 160 and shown[0][TRUTH[BLUE][2], 2].mean() < 100


def test_masks_are_named_after_a_folders_pictures(colour_sam, tmp_path):
    (source := tmp_path / "shot").mkdir()
    for i, frame in enumerate(FRAMES[:3]):
        Image.fromarray(frame).save(source / f"take.{101 + i}.png")
    run(source, "-o", tmp_path / "m", "--at", "1:160,40")
    paths = [tmp_path / "m" / f"take.{101 + i}.png" for i in range(3)]
    assert overlap(read(paths), TRUTH[BLUE][:3]) > 0.9
    with pytest.raises(GeodgsError, match="did not write"):
        run(source, "-o", source, "--overwrite")


def test_only_its_own_files_are_replaced(colour_sam, clip, tmp_path):
    out = tmp_path / "m"
    run(clip, "-o", out, "--frames", "0:3", "--at", "0:160,40")
    (out / "notes.txt").write_text("mine")
    again = clip, "-o", out, "--frames", "1:2", "--at", "1:60,70"
    with pytest.raises(GeodgsError, match="--overwrite"):
        run(*again)
    run(*again, "--overwrite")
    assert {path.name for path in out.iterdir()} == {"00001.png", "notes.txt", "overlay.mp4"}
    Image.fromarray(np.zeros((128, 192), np.uint8)).save(out / "00001.png")  # retouched
    with pytest.raises(GeodgsError, match=r"did not write .*00001\.png"):
        run(*again, "--overwrite")
    (out / "00001.png").unlink()
    (out / "overlay.mp4").write_bytes(clip.read_bytes())
    with pytest.raises(GeodgsError, match=r"did not write .*overlay\.mp4"):
        run(*again, "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--at", "3"], "takes FRAME:X,Y"),
        (["--not", "0:-4,5"], "--not takes FRAME:X,Y"),
        (["--at", "8:1,1"], "which are 0 to 7"),
        (["--at", "1:1,1", "--frames", "0:8:2"], "0 to 6 in steps of 2"),
        (["--at", "0:192,5"], "which is 192x128"),
        (["--frames", "0:1"], "no subject was found"),
        (["--model", "nowhere"], "has no config.json"),
        (["--fetch"], "either a clip"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(clip, tmp_path, arguments, words):
    with pytest.raises(GeodgsError, match=words):
        run(clip, "-o", tmp_path / "m", *arguments)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("config", ["{", "{}", '{"architectures": ["Sam2VideoModel"]}'])
def test_a_damaged_model_is_named(clip, tmp_path, config):
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(GeodgsError, match=r"does not hold SAM 2\.1"):
        run(clip, "-o", tmp_path / "m", "--at", "0:5,5", "--model", tmp_path)

"""Runs, bakes and datasets from elsewhere: nothing is executed, leaked or written outside them."""

import json
import os
import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import EpsImagePlugin, Image
from safetensors.torch import load_file, save_file

from capture.synthetic_footage import numbered, write_cameras, write_images, write_video
from geodgs import GeodgsError, evaluate_run, limits, load_run, train_run
from geodgs.capture import load_capture
from geodgs.capture.datasets import nerfies
from geodgs.cli import commands as cli
from geodgs.cli.info import describe
from geodgs_export.bake import bake
from geodgs_export.ply import read_ply
from trainers import SMALL

QUICK = {"preset": "draft", "settings": SMALL | {"budget": 500}, "device": "cpu", "steps": 1}
SECRET = "+48.8584+002.2945/"
needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filmed_run(tmp_path_factory):
    """Of a clip that tells where it was filmed, in its metadata and in its name."""
    folder = tmp_path_factory.mktemp("client")

    def tag(stream):
        stream.container.metadata.update(location=SECRET, title="confidential")

    clip = write_video(folder / "confidential.mkv", numbered(4), prepare=tag)
    assert SECRET.encode() in clip.read_bytes()
    cameras = write_cameras(folder / "c.json", range(4), distortion={"k1": -0.1})
    return train_run(clip, folder / "shot", cameras=cameras, **QUICK).folder


@pytest.fixture
def theirs(filmed_run, tmp_path):
    return shutil.copytree(filmed_run, tmp_path / "theirs")


@pytest.fixture
def mine(tmp_path):
    return write_images(tmp_path / "mine", numbered(2), ["frame_0000.png", "frame_0001.png"])


@pytest.mark.parametrize("file_format", ["ply", "usd", "spz"])
def test_no_metadata_or_path_of_the_footage_reaches_a_bake(filmed_run, tmp_path, file_format):
    manifest = bake(load_run(filmed_run), tmp_path / "b", file_format=file_format, plate=True)
    assert manifest.plate and manifest.lens
    for path, data in contents(tmp_path / "b").items():
        for text in SECRET, "confidential", filmed_run.parent.name, tmp_path.name, ".partial":
            assert text.encode() not in data, path
        assert path.suffix != ".png" or not Image.open(path).info


@needs_links
def test_a_linked_footage_folder_is_not_rebuilt(filmed_run, theirs, mine):
    shutil.rmtree(theirs / "footage")
    (theirs / "footage").symlink_to(mine)
    before = contents(mine)
    with pytest.raises(GeodgsError, match="is missing"):
        evaluate_run(load_run(theirs), split="train")
    with pytest.raises(GeodgsError, match="is a link"):
        train_run(filmed_run.with_name("confidential.mkv"), theirs, overwrite=True, **QUICK)
    assert contents(mine) == before


@needs_links
def test_a_linked_picture_is_not_copied_into_a_bake(theirs, mine, tmp_path):
    (theirs / "footage" / "frame_0001.png").unlink()
    (theirs / "footage" / "frame_0001.png").symlink_to(mine / "frame_0001.png")
    with pytest.raises(GeodgsError, match="is a link"):
        bake(load_run(theirs), tmp_path / "b", plate=True)


@needs_links
def test_a_link_in_a_bake_is_neither_written_nor_deleted_through(theirs, mine, tmp_path):
    run, before = load_run(theirs), contents(mine)
    bake(run, tmp_path / "b", plate=True)
    shutil.rmtree(tmp_path / "b" / "plate")
    (tmp_path / "b" / "plate").symlink_to(mine)
    for options in {"plate": True}, {"overwrite": True}:
        with pytest.raises(GeodgsError, match="is a link"):
            bake(run, tmp_path / "b", **options)
    assert contents(mine) == before


@needs_links
def test_a_link_in_place_of_an_output_is_replaced_and_not_followed(theirs, mine):
    before = contents(mine)
    (theirs / "eval.png").symlink_to(mine / "frame_0000.png")
    evaluate_run(load_run(theirs), split="train", picture=theirs / "eval.png")
    assert contents(mine) == before and not (theirs / "eval.png").is_symlink()


def test_postscript_named_png_is_not_run(mine, monkeypatch):
    Image.new("RGB", (64, 48)).save(mine / "frame_0001.png", "EPS")
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("it was run"))
    with pytest.raises(GeodgsError, match=r"frame_0001\.png cannot be read"):
        describe(mine)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickled_points_are_not_loaded(tmp_path):
    np.save(tmp_path / "points.npy", np.array([MakesAFolder(tmp_path / "made")] * 3))
    with pytest.raises(GeodgsError, match="not an array of points"):
        nerfies._points(tmp_path / "points.npy")
    assert not (tmp_path / "made").exists()


def test_a_dataset_cannot_name_a_file_on_another_computer(toy_dataset, tmp_path):
    index = shutil.copy(toy_dataset / "transforms_train.json", tmp_path / "transforms.json")
    edit_json(index, lambda data: data["frames"][0].update(file_path=r"\\nowhere.invalid\a\b.png"))
    with pytest.raises(GeodgsError, match="another computer"):
        describe(index)


def test_a_run_cannot_name_a_source_on_another_computer(tiny_run, toy_dataset, tmp_path):
    theirs = shutil.copytree(tiny_run, tmp_path / "theirs")
    edit_json(theirs / "run.json", lambda run: run["source"].update(path=r"\\nowhere.invalid\a\b"))
    with pytest.raises(GeodgsError, match="another computer"):
        evaluate_run(load_run(theirs))
    assert evaluate_run(load_run(theirs), source=toy_dataset)["psnr"] > 20


def test_a_newer_bake_is_refused_by_every_reader(theirs, tmp_path):
    run = load_run(theirs)
    bake(run, tmp_path / "b")
    edit_json(tmp_path / "b" / "manifest.json", lambda data: data.update(version=99))
    for read in describe, lambda folder: bake(run, folder, overwrite=True):
        with pytest.raises(GeodgsError, match=r"version 99.*upgrade geodgs"):
            read(tmp_path / "b")


def test_a_name_reaches_the_terminal_as_text(theirs, capsys):
    edit_json(theirs / "run.json", lambda run: run.update(preset="\x1b[2J"))
    cli.info(theirs)
    assert r"\x1b[2J" in capsys.readouterr().out


def test_a_model_with_a_nan_does_not_open(theirs):
    path, header = theirs / "model.safetensors", {"run": load_run(theirs).record.id}
    tensors = {name: value.clone() for name, value in load_file(path).items()}
    tensors["layers.static.table"][0, 0] = np.nan
    save_file(tensors, path, header | {"steps_done": "1"})
    with pytest.raises(GeodgsError, match="not finite"):
        load_run(theirs)


def refused_at_once(cause, function, *arguments, **options):
    tracemalloc.start()
    try:
        with pytest.raises(GeodgsError, match=cause):
            function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        (f"vertex {10**12}", "1,000,000,000,000 Gaussians, and the limit is 50,000,000"),
        (f"vertex {4 * 10**7}", "too short"),
        (f"face {10**12}\nproperty list uchar int v\nelement vertex 1", "too short"),
    ],
)
def test_a_ply_header_is_not_believed(tmp_path, encoding, elements, cause):
    header = f"ply\nformat {encoding} 1.0\nelement {elements}\nproperty float x\nend_header\n1\n"
    (tmp_path / "a.ply").write_text(header)
    assert refused_at_once(cause, read_ply, tmp_path / "a.ply")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_picture_header_is_not_believed(mine):
    data = bytearray((mine / "frame_0000.png").read_bytes())
    data[16:24] = struct.pack(">II", 12_000, 12_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (mine / "frame_0000.png").write_bytes(data)
    assert refused_at_once("144,000,000 pixels", load_capture, mine)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda run: run["frames"][1]["camera"].update(width=10**6, height=10**6), "pixels"),
        (lambda run: run["distortion"].update(width=10**400), "too many pixels"),
        (lambda run: run["model"].update(decoder_width=30_000), "weights"),
        (lambda run: run["model"].update(decoder_layers=10**9), "weights"),
    ],
)
def test_a_runs_record_is_not_believed(theirs, change, cause):
    edit_json(theirs / "run.json", change)
    assert refused_at_once(cause, load_run, theirs)


def test_a_recipe_past_the_limits_is_refused(toy_dataset, tmp_path):
    for cause, settings in ("steps", {"steps": 10**12}), ("Gaussians", {"random_seeds": 10**12}):
        assert refused_at_once(cause, train_run, toy_dataset, tmp_path / "run", settings=settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("quantity", ["frames", "pixels", "Gaussians"])
def test_the_limits_apply_to_every_kind_of_input(
    quantity, filmed_run, toy_dataset, monkeypatch, tmp_path
):
    monkeypatch.setitem(limits.LIMITS, quantity, 3)
    assert refused_at_once(f"{quantity}, and the limit is 3", load_run, filmed_run)
    sources = [toy_dataset, filmed_run.with_name("confidential.mkv")]
    for source in [] if quantity == "Gaussians" else sources:
        assert refused_at_once(f"{quantity}, and", load_capture, source, None, tmp_path / "footage")

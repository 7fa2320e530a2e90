"""`--depths`, as other programs save their maps."""

import numpy as np
import OpenEXR
import pytest
from matplotlib import colormaps
from PIL import Image
from synthetic_footage import numbered, write_cameras, write_images

from geodgs import GeodgsError
from geodgs.capture import Selection, load_capture
from geodgs.capture.depths import read_depth

DEPTH = np.float32(np.random.default_rng(0).integers(1, 250, (48, 64)))


def exr(channels):
    return lambda path: OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(path))


def picture(values):
    return Image.fromarray(values).save


@pytest.mark.parametrize(
    ("name", "save", "scale"),
    [
        ("a.npy", lambda path: np.save(path, DEPTH[None].astype(">f8")), 1),
        ("a.exr", exr({"Z": DEPTH}), 1),
        ("a.exr", exr({"ViewLayer.Combined.R": 0 * DEPTH, "ViewLayer.Depth.Z": DEPTH}), 1),
        ("a.png", picture(np.uint16(DEPTH * 200)), 200),
        ("a.png", picture(np.uint8(np.dstack([DEPTH] * 3))), 1),
        ("a.tif", picture(DEPTH / 8), 1 / 8),
        ("a.png", picture(np.uint8(DEPTH).repeat(3, 0).repeat(3, 1)), 1),
    ],
)
def test_a_map_is_read_as_it_was_saved(tmp_path, name, save, scale):
    save(tmp_path / name)
    assert np.array_equal(read_depth(tmp_path / name, 64, 48), DEPTH * scale)


def test_holes_and_blenders_sky_are_unknown(tmp_path):
    values = DEPTH.copy()
    values[0, :4] = 0, np.nan, np.inf, 1e10
    np.save(tmp_path / "a.npy", values)
    assert np.isnan(read_depth(tmp_path / "a.npy", 64, 48)).sum(1).tolist() == [4] + [0] * 47


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.png", picture(colormaps["turbo"](DEPTH / 250, bytes=True)), "in colour"),
        ("a.png", picture(np.uint8(DEPTH.T)), "not the shape of its frame"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "cannot be read"),
        ("a.npy", lambda path: path.write_bytes(b""), "cannot be read"),
        ("a.exr", lambda path: path.write_bytes(b"v/1"), "cannot be read"),
    ],
)
def test_what_is_no_depth_map_is_named(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(GeodgsError, match=message):
        read_depth(tmp_path / name, 64, 48)


def test_each_frame_gets_its_own_map(tmp_path):
    source = write_images(tmp_path / "take", numbered(12))
    maps = [np.full((48, 64), i + 1, np.uint8) for i in range(12)]
    depths = write_images(tmp_path / "depth", maps, [f"d{i}.png" for i in range(12)])
    cameras = write_cameras(tmp_path / "cameras.json", range(12))
    selection = Selection(frames="2:12:3", cameras=cameras, depths=str(depths))
    capture = load_capture(source, selection, tmp_path / "store")
    assert [image.depth(8, 6).mean() for image in capture.train] == [3, 6, 9, 12]
    (depths / "d5.png").unlink()
    with pytest.raises(GeodgsError, match="depth map"):
        load_capture(source, selection, tmp_path / "store")

"""Folders of frames as compositors, phones and other tools leave them."""

from pathlib import Path

import av
import numpy as np
import OpenEXR
import pytest
from colours import ACESCG, COLOURS, P3, light, patches, srgb
from PIL import Image
from synthetic_footage import numbered, texture, write_images

from geodgs.capture import describe_source
from geodgs.capture.footage.clip import ticks_by_name
from geodgs.capture.footage.sequence import open_images
from geodgs.errors import GeodgsError
from geodgs.io.images import read_rgba

LIGHT = patches(light(COLOURS)).astype(np.float32)


def colours_in(folder):
    clip = open_images(folder, 24)
    assert clip.size == (160, 48)
    return next(clip.stream([0], clip.size))[8, 16::32].astype(int)


def write_exr(path, channels, **header):
    planes = {name: np.ascontiguousarray(plane) for name, plane in channels.items()}
    with path.open("wb") as file:
        OpenEXR.File({"type": OpenEXR.scanlineimage, **header}, planes).write(file)


def layer(name, pixels):
    return {name + channel: pixels[..., i] for i, channel in enumerate("RGBA"[: pixels.shape[2]])}


def write_with_ffmpeg(path, frame, pix_fmt, **options):
    encoder = av.CodecContext.create(path.suffix[1:], "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, pix_fmt
    encoder.options = options
    path.write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode())))


def test_a_rate_is_given_or_said_to_be_assumed(tmp_path, caplog):
    write_images(tmp_path, numbered(3))
    clip = open_images(tmp_path, 24)
    assert (clip.fps, clip.times, caplog.text) == (24, [0, 1 / 24, 2 / 24], "")
    assert open_images(tmp_path).fps == 30 and "30 is assumed: --fps" in caplog.text


@pytest.mark.parametrize(
    ("numbers", "ticks"),
    [
        ([1, 2, 4, 6, 8], [0, 1, 3, 5, 7]),
        ([1, 2, 3, 41, 42], [0, 1, 2, 40, 41]),
        ([10, 20, 40, 50], [0, 1, 3, 4]),
        ([0, 33, 67, 133, 167], [0, 1, 2, 4, 5]),
        ([1, 2, 9998, 9999], [0, 1, 2, 3]),
        ([7, 120, 153, 800], [0, 1, 2, 3]),
    ],
)
def test_numbers_give_frames_their_places(numbers, ticks):
    assert ticks_by_name([Path(f"v2_{number}.png") for number in numbers]) == ticks


@pytest.mark.parametrize("depth", ["half", "float"])
def test_exr_is_linear_and_premultiplied(tmp_path, depth):
    planes = np.dstack([LIGHT * 0.5, np.full((48, 160), 0.5, np.float32)])
    frame = av.VideoFrame.from_ndarray(planes, "gbrapf32le")
    write_with_ffmpeg(tmp_path / "日本.1001.exr", frame, "gbrapf32le", format=depth)
    np.testing.assert_allclose(colours_in(tmp_path), np.c_[COLOURS, [128] * 5], atol=1)


@pytest.mark.parametrize(
    "header",
    [
        {"chromaticities": (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, 0.32168, 0.33767)},
        {"colorInteropID": "lin_ap1_scene", "compression": OpenEXR.PIZ_COMPRESSION},
    ],
)
def test_exr_in_acescg_is_converted(tmp_path, header):
    write_exr(tmp_path / "1.exr", layer("", (LIGHT @ ACESCG.T).astype(np.float16)), **header)
    np.testing.assert_allclose(colours_in(tmp_path)[:, :3], COLOURS, atol=1)


def test_the_picture_is_found_among_an_exrs_layers(tmp_path):
    passes = layer("View.AO.", LIGHT / 2) | layer("View.DiffCol.", LIGHT / 3)
    write_exr(tmp_path / "1.exr", passes | layer("View.Combined.", LIGHT))
    np.testing.assert_allclose(colours_in(tmp_path)[:, :3], COLOURS, atol=1)
    write_exr(tmp_path / "1.exr", passes)
    with pytest.raises(GeodgsError, match=r"no layer.*View\.AO"):
        colours_in(tmp_path)


def test_an_exrs_pixels_are_placed_in_its_frame_and_clipped(tmp_path):
    stored = np.array([[[9, np.inf, 1], [np.nan, -1, 0]]], np.float32)
    windows = {"dataWindow": [[1, 1], [2, 1]], "displayWindow": [[0, 0], [3, 1]]}
    header = {name: tuple(np.array(corners, np.int32)) for name, corners in windows.items()}
    write_exr(tmp_path / "1.exr", layer("", stored), **header)
    expected = [[0, 0, 0, 0], [0, 255, 0, 0]]
    assert (read_rgba(tmp_path / "1.exr", 4, 2)[..., :3] == np.array(expected)[..., None]).all()


@pytest.mark.parametrize("pix_fmt", ["rgb24", "gbrp10le", "gbrp12le", "rgb48be", "rgba64le"])
def test_dpx_of_every_depth(tmp_path, pix_fmt):
    frame = av.VideoFrame.from_ndarray(patches(COLOURS * 257).astype(np.uint16), "rgb48le")
    write_with_ffmpeg(tmp_path / "1.dpx", frame, pix_fmt)
    np.testing.assert_allclose(colours_in(tmp_path), np.c_[COLOURS, [255] * 5], atol=1)


@pytest.mark.parametrize(("primaries", "gamut"), [(1, np.eye(3)), (12, P3)])
def test_heic_is_upright_and_in_srgb(tmp_path, primaries, gamut):
    upright = np.rint(255 * patches(srgb(light(COLOURS) @ gamut.T))).astype(np.uint8)
    exif = Image.Exif()
    exif[0x112] = 6
    tags = {"color_primaries": primaries, "transfer_characteristics": 13, "matrix_coefficients": 0}
    Image.fromarray(np.rot90(upright)).save(
        tmp_path / "IMG_1.HEIC", quality=-1, chroma=444, exif=exif.tobytes(), **tags
    )
    np.testing.assert_allclose(colours_in(tmp_path)[:, :3], COLOURS, atol=2)


@pytest.mark.parametrize("keep", [0.02, 0.6])
@pytest.mark.parametrize("name", ["1.exr", "1.dpx", "1.heic"])
def test_a_truncated_frame_is_named(tmp_path, name, keep):
    path, picture = tmp_path / name, texture()[:48, :160].copy()
    if name == "1.exr":
        write_exr(path, layer("", picture.astype(np.float32)))
    elif name == "1.dpx":
        write_with_ffmpeg(path, av.VideoFrame.from_ndarray(picture, "rgb24"), "rgb24")
    else:
        Image.fromarray(picture).save(path)
    path.write_bytes(path.read_bytes()[: round(keep * path.stat().st_size)])
    with pytest.raises(GeodgsError, match=f"{name} cannot be read"):
        colours_in(tmp_path)


@pytest.mark.parametrize("pattern", ["take.{:04d}", "{}.dat", "{}.exr"])
def test_frames_are_known_by_their_content(tmp_path, pattern):
    for number, picture in zip((1, 2, 4), numbered(3), strict=True):
        Image.fromarray(picture).save(tmp_path / pattern.format(number), "PNG")
    (tmp_path / "notes").write_text("take 2")
    clip = open_images(tmp_path, 1)
    assert clip.times == [0, 1, 3] and next(clip.stream([2], clip.size))[0, 0, 0] == 16


def fill(folder, **series):
    """Four pictures for each pattern, of the kind that it is listed under."""
    shots = {"shot": texture()[:48, :64], "other": texture()[200:248, 300:364]}
    shots["mask"] = patches(np.array([[0] * 3, [255] * 3], np.uint8), (64, 48))
    for kind, patterns in series.items():
        for pattern in patterns.split():
            write_images(folder, [shots[kind].copy()] * 4, [pattern.format(i) for i in range(4)])


@pytest.mark.parametrize(
    ("series", "chosen"),
    [
        ({"shot": "{}.jpg {}.png"}, "{}.png"),
        ({"shot": "{}.jpg", "mask": "{}.png"}, "{}.jpg"),
        ({"shot": "frame_{}.png", "mask": "mask_{}.png"}, "frame_{}.png"),
        ({"shot": "r_{}.png", "other": "r_{}_depth_0001.png r_{}_normal.png"}, "r_{}.png"),
        ({"shot": "{}.jpg", "mask": "{}.jpg.png"}, "{}.jpg"),
        ({"shot": "f{}.png", "other": "poster.jpg"}, "f{}.png"),
    ],
)
def test_one_series_is_chosen_and_named(tmp_path, caplog, series, chosen):
    fill(tmp_path, **series)
    assert open_images(tmp_path, 24).names == [chosen.format(i) for i in range(4)]
    assert f"using {chosen.format(0)} to {chosen.format(3)}" in caplog.text


@pytest.mark.parametrize(
    "patterns",
    [("left_{}.png", "right_{}.png"), ("cam1_{}.png", "cam2_{}.png"), ("{}.jpg", "{}.png")],
)
def test_two_shots_in_one_folder_are_refused(tmp_path, patterns):
    fill(tmp_path, shot=patterns[0], other=patterns[1])
    with pytest.raises(GeodgsError, match="more than one series"):
        open_images(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["1.jpg", "2.png", "3.jpeg"],
        ["a.png", "b.png", "c.png"],
        [f"12.0{minute}.{second}.png" for minute in (0, 1) for second in (10, 30, 50)],
        ["1700000000.933.png", "1700000000.966.png", "1700000001.000.png"],
    ],
)
def test_one_series_with_uneven_names_stays_whole(tmp_path, names):
    assert open_images(write_images(tmp_path, numbered(len(names)), names), 24).names == names


def test_a_runs_footage_is_its_frames_without_its_masks():
    facts = describe_source(Path(__file__).parents[1] / "fixtures" / "run" / "footage")
    assert (facts["frames"], facts["first_image"]) == (5, "frame_0000.png")

from fractions import Fraction

import av
import numpy as np
import pytest
from synthetic_footage import numbered, texture, write_cameras, write_video

from geodgs.capture import Selection, describe_source, load_capture
from geodgs.capture.footage.video import open_video
from geodgs.errors import GeodgsError
from geodgs.io.hdr import hdr_to_srgb


def decode(path, indices=None, size=None):
    clip = open_video(path)
    return list(clip.stream(indices or range(len(clip.times)), size or clip.size))


def numbers(pictures):
    return [round(picture[..., :3].mean() / 8) for picture in pictures]


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_tagged_rotation_is_applied(tmp_path, degrees):
    upright = np.zeros((64, 48, 3), np.uint8)
    upright[:16, :16] = 255
    stored = np.ascontiguousarray(np.rot90(upright, -degrees // 90))
    path = write_video(
        tmp_path / "a.mov", [stored] * 2, prepare=lambda s: s.set_display_rotation(degrees)
    )
    assert np.abs(decode(path)[0][..., :3].astype(int) - upright).mean() < 2


def test_a_variable_rate_gives_each_frame_once_at_its_own_time(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(6), [0, 33, 66, 200, 208, 500])
    capture = load_capture(path, Selection(cameras=write_cameras(tmp_path / "c.json", range(6))))
    assert [f.time for f in capture.frames] == pytest.approx([0, 0.033, 0.066, 0.2, 0.208, 0.5])
    assert numbers(shot.pixels() for shot in capture.train) == list(range(6))


def test_the_main_one_of_two_tracks_is_read(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        tracks = [(container.add_stream("libx264", 25), n) for n in (1, 8)]
        for stream, count in tracks:
            stream.codec_context.width, stream.codec_context.height = 64, 48
            stream.disposition = av.stream.Disposition.default if count > 1 else 0
        for stream, count in tracks:
            for picture in numbered(count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
    assert numbers(decode(tmp_path / "a.mp4")) == list(range(8))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_frames_deep_in_a_clip_are_the_right_ones(tmp_path, suffix):
    path = write_video(tmp_path / f"Säule 日本 (1).{suffix}", numbered(200))
    assert numbers(decode(path, [150, 153, 199])) == [150 % 32, 153 % 32, 199 % 32]
    assert open_video(path).times[150] == pytest.approx(6)


def test_wide_pixels_are_made_square(tmp_path):
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "a.mp4", numbered(2), prepare=anamorphic)
    assert decode(path)[0].shape == (48, 128, 4)


@pytest.mark.parametrize(("matrix", "tag"), [("ITU709", 1), ("ITU601", 6)])
@pytest.mark.parametrize("levels", [1, 2])
def test_the_colour_matrix_and_range_are_honoured(tmp_path, matrix, tag, levels):
    colour = np.full((48, 64, 3), (200, 60, 30), np.uint8)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48)
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, levels
        frame = av.VideoFrame.from_ndarray(colour, "rgb24").reformat(
            format="yuv420p", dst_colorspace=matrix, dst_color_range=levels
        )
        container.mux(stream.encode(frame) + stream.encode())
    assert decode(tmp_path / "a.mp4")[0][9, 9, :3].tolist() == pytest.approx([200, 60, 30], abs=3)


# BT.2408 puts a grey card at 38% of either signal: 26 nits, where white has 203.
@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_a_grey_card_in_ten_bit_hdr_is_a_natural_grey(tmp_path, transfer):
    card = np.full((48, 64, 3), round(0.38 * 65535), np.uint16)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=64, height=48, pix_fmt="yuv420p10le")
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = transfer, 9, 9
        frame = av.VideoFrame.from_ndarray(card, "rgb48le").reformat(format="yuv420p10le")
        container.mux(stream.encode(frame) + stream.encode())
    assert decode(tmp_path / "a.mkv")[0][9, 9, :3].tolist() == pytest.approx([101] * 3, abs=3)


@pytest.mark.parametrize("transfer", ["PQ", "HLG"])
def test_hdr_highlights_roll_off_and_keep_their_hue(transfer):
    ramp = np.linspace(0, 65535, 12).astype(np.uint16)[:, None].repeat(3, 1)
    assert (np.diff(hdr_to_srgb(ramp, transfer)[:10, 0].astype(int)) > 0).all()
    red, green, blue = hdr_to_srgb(np.array([[44000, 48000, 54000]], np.uint16), transfer)[0]
    assert red < green < blue


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
def test_a_truncated_video_is_named_and_leaves_no_workspace(tmp_path, name, options):
    pictures = [texture()[50 * i : 50 * i + 48, :64].copy() for i in range(20)]
    path = write_video(tmp_path / name, pictures, options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(GeodgsError, match="is truncated"):
        load_capture(path, workspace=tmp_path / "run" / "footage")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_another_kind_of_file_is_named(tmp_path, content):
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(GeodgsError, match="not a video"):
        load_capture(tmp_path / "a.mp4")


def test_one_frame_is_not_a_clip(tmp_path):
    with pytest.raises(GeodgsError, match="only one frame"):
        load_capture(write_video(tmp_path / "a.mp4", numbered(1)))


@pytest.mark.parametrize(
    ("name", "frames", "size", "hdr"),
    [
        ("portrait-4k60.mp4", 18, (2160, 3840), None),
        ("portrait-hlg.MOV", 5, (720, 1280), "HLG"),
        ("two-tracks-variable-rate.mp4", 58, (768, 1024), None),
    ],
)
def test_phone_files_decode_upright_at_their_own_times(shared_data, name, frames, size, hdr):
    path = shared_data / "phone" / name
    found = describe_source(path)
    assert (found["frames"], found["width"], found["height"], found["hdr"]) == (frames, *size, hdr)
    with av.open(str(path)) as container:
        times = [frame.time for frame in container.decode(video=0)]
    assert open_video(path).times == pytest.approx(times, abs=1e-4)
    pictures = decode(path, size=(90, 160))
    assert len(pictures) == frames
    assert 50 < pictures[-1][..., :3].mean() < 200

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from colours import COLOURS, P3, REC2020, light, patches, srgb
from synthetic_footage import numbered, texture, write_cameras, write_video

from geodgs.capture import Selection, describe_source, load_capture
from geodgs.capture.footage.video import open_video
from geodgs.cli.info import describe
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


def encode(path, frames, codec, pix_fmt, options=None, muxing=None, rate=30, **tags):
    with av.open(str(path), "w", options=muxing or {}) as container:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = container.add_stream(codec, rate, options or {}, pix_fmt=pix_fmt, **size)
        for name, code in tags.items():
            setattr(stream.codec_context, name, code)
        for frame in frames:
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def yuv(signal, red=0.2126, blue=0.0722, bits=10):
    """R'G'B' of 0..1 as a limited-range 4:4:4 frame, by the weights of red and blue in luma."""
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = (signal[..., 2] - luma) / (2 - 2 * blue), (signal[..., 0] - luma) / (2 - 2 * red)
    frame = av.VideoFrame(*luma.shape[::-1], "yuv444p10le" if bits == 10 else "yuv444p")
    for plane, codes in zip(
        frame.planes, [16 + 219 * luma, *(128 + 224 * c for c in chroma)], strict=True
    ):
        rows = np.frombuffer(plane, "<u2" if bits == 10 else "u1").reshape(frame.height, -1)
        rows[:, : frame.width] = np.rint(codes * 2 ** (bits - 8))
    return frame


def colour_error(path):
    picture = decode(path)[0]
    width = picture.shape[1] // len(COLOURS)
    return np.abs(picture[8, width // 2 :: width, :3] - COLOURS).max()


@pytest.mark.parametrize("down", [1, -1])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("swapped", [False, True])
def test_every_display_matrix_moves_pixels_where_it_says(tmp_path, swapped, across, down):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[8:16, 16:24] = 255
    path = write_video(tmp_path / "a.mp4", [stored] * 2)
    a, b, c, d = (0, down, across, 0) if swapped else (across, 0, 0, down)
    data = bytearray(path.read_bytes())
    matrix = (np.array([a, b, 0, c, d, 0, 0, 0, 1 << 14]) << 16).tolist()
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(data)
    shown = decode(path)[0][..., 0]
    assert shown.shape == ((64, 48) if swapped else (48, 64))
    x, y = 19.5 - 31.5, 11.5 - 23.5  # from the centre; ISO 14496-12 gives the transform
    found = np.argwhere(shown > 128).mean(0) - (np.array(shown.shape) - 1) / 2
    assert found.tolist() == pytest.approx([b * x + d * y, a * x + c * y])


@pytest.mark.parametrize(
    ("primaries", "gamut", "transfer", "curve"),
    [
        (12, P3, 13, srgb),
        (12, P3, 1, srgb),
        (9, REC2020, 14, srgb),
        (1, np.eye(3), 8, lambda x: x),
        (1, np.eye(3), 4, lambda x: x ** (1 / 2.2)),
        (6, np.eye(3), 6, srgb),
    ],
)
def test_primaries_and_transfer_are_converted(tmp_path, primaries, gamut, transfer, curve):
    weights, matrix = ((0.2627, 0.0593), 9) if primaries == 9 else ((), 1)
    frame = yuv(patches(curve(light(COLOURS) @ gamut.T)), *weights)
    tags = {"color_primaries": primaries, "color_trc": transfer, "colorspace": matrix}
    assert colour_error(encode(tmp_path / "a.mkv", [frame], "ffv1", "yuv444p10le", **tags)) <= 2


@pytest.mark.parametrize(
    ("size", "weights"), [((1280, 536), ()), ((540, 1280), ()), ((720, 576), (0.299, 0.114))]
)
def test_untagged_video_gets_the_matrix_of_its_size(tmp_path, size, weights):
    frame = yuv(patches(COLOURS / 255, size), *weights, bits=8)
    assert colour_error(encode(tmp_path / "a.mkv", [frame], "ffv1", "yuv444p")) <= 2


def test_tags_in_the_container_count_where_the_frames_have_none(tmp_path):
    frame = yuv(patches(srgb(light(COLOURS) @ P3.T)))
    tags = {"color_primaries": 12, "color_trc": 1, "colorspace": 1}
    path = encode(tmp_path / "a.mov", [frame], "prores_ks", "yuv444p10le", **tags)
    data = bytearray(path.read_bytes())
    struct.pack_into("3B", data, data.index(b"icpf") + 18, 2, 2, 2)
    path.write_bytes(data)
    assert colour_error(path) <= 2


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.webm", "libvpx", "yuva420p"),
        ("a.mov", "prores_ks", "yuva444p10le"),
    ],
)
def test_alpha_is_kept(tmp_path, name, codec, pix_fmt):
    pictures = [
        np.dstack([p, patches(np.array([[0], [128], [255]]), (64, 48))]) for p in numbered(9)
    ]
    frames = [av.VideoFrame.from_ndarray(p.astype(np.uint8), "rgba") for p in pictures]
    options = {"auto-alt-ref": "0"} if "vpx" in codec else {}
    path = encode(tmp_path / name, frames, codec, pix_fmt, options, rate=2)
    [picture] = decode(path, [8])
    assert picture[9, 10::22, 3].tolist() == pytest.approx([0, 128, 255], abs=3)
    assert numbers([picture]) == [8]


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_reordered_frames_in_avi_keep_their_rate_and_order(tmp_path, codec):
    frames = [av.VideoFrame.from_ndarray(picture, "rgb24") for picture in numbered(150)]
    options = {"bf": "2", "qmax": "2", "g": "20", "x264-params": "b-adapt=0:scenecut=0"}
    path = encode(tmp_path / "a.avi", frames, codec, "yuv420p", options)
    clip = open_video(path)
    assert (clip.fps, clip.times) == (30, pytest.approx(np.arange(150) / 30))
    assert numbers(decode(path, [130, 131, 149])) == [130 % 32, 131 % 32, 149 % 32]


def test_dropped_frames_do_not_lower_the_rate(tmp_path):
    milliseconds = [0, 40, 80, 120, 240, 280, 320, 400]
    facts = describe(write_video(tmp_path / "a.mp4", numbered(8), milliseconds), with_times=True)
    assert (facts["fps"], facts["seconds"]) == pytest.approx((25, 0.44))
    assert facts["times"] == pytest.approx(np.divide(milliseconds, 1000))
    assert "times" not in describe(tmp_path / "a.mp4")


def test_a_cover_picture_is_not_a_video(tmp_path):
    with av.open(str(tmp_path / "a.mp3"), "w") as container:
        sound = container.add_stream("libmp3lame", 44100, layout="mono")
        cover = container.add_stream("png", width=64, height=48, pix_fmt="rgb24")
        container.mux(
            cover.encode(av.VideoFrame.from_ndarray(numbered(1)[0], "rgb24")) + cover.encode()
        )
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 44100), np.float32), "fltp", "mono")
        silence.sample_rate = 44100
        container.mux(sound.encode(silence) + sound.encode())
    with pytest.raises(GeodgsError, match="sound with a cover picture"):
        describe_source(tmp_path / "a.mp3")


@pytest.mark.parametrize("name", ["take", "take.png", "take.avi", "take.txt"])
def test_a_video_is_known_by_its_content(tmp_path, name):
    path = write_video(tmp_path / "a.mp4", numbered(3)).rename(tmp_path / name)
    assert numbers(decode(path)) == [0, 1, 2]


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
        load_capture(path, store=tmp_path / "run" / "footage")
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
    assert found["fps"] == pytest.approx(60 if "60" in name else 30, abs=0.1)
    pictures = decode(path, size=(90, 160))
    assert len(pictures) == frames
    assert 50 < pictures[-1][..., :3].mean() < 200

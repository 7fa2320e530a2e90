import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms
from synthetic_footage import numbered, write_cameras, write_images

from geodgs.capture import Selection, describe_source, load_capture
from geodgs.capture.footage.sequence import open_images
from geodgs.errors import GeodgsError
from geodgs.io.images import read_rgba


def test_file_managers_litter_is_ignored_and_order_is_numeric(tmp_path):
    folder = write_images(tmp_path / "Säule 日本", numbered(2), ["IMG_2.JPG", "IMG_10.jpg"])
    for name in (".DS_Store", "._IMG_2.JPG", "Thumbs.db"):
        (folder / name).write_bytes(b"\0\5\26\7")
    assert open_images(folder).names == ["IMG_2.JPG", "IMG_10.jpg"]
    assert describe_source(folder)["frames"] == 2


def test_a_gap_in_unpadded_numbers_is_named_and_keeps_its_time(tmp_path, caplog):
    kept = [1, 2, 3, 4, 7, 8, 9, 10, 11, 12]
    clip = open_images(write_images(tmp_path, numbered(10), [f"a ({n}).png" for n in kept]))
    assert [p[0, 0, 0] for p in clip.stream(range(10), clip.size)] == list(range(0, 80, 8))
    assert clip.times == pytest.approx([(n - 1) / 30 for n in kept])
    assert "skips 5-6" in caplog.text


def test_regular_steps_are_not_gaps(tmp_path, caplog):
    clip = open_images(
        write_images(tmp_path, numbered(4), [f"{n}.png" for n in (0, 5, 10, 15)]), 30
    )
    assert clip.times == pytest.approx(np.arange(4) / 30)
    assert not caplog.text


def test_exif_turns_the_picture_and_stays_out_of_the_plate(tmp_path):
    upright = np.zeros((64, 48, 3), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    for name in ("1.jpg", "2.jpg"):
        Image.fromarray(np.rot90(upright)).save(tmp_path / name, exif=exif)
    cameras = write_cameras(tmp_path / "c.json", range(2), (48, 64))
    load_capture(tmp_path, Selection(cameras=cameras), tmp_path / "footage")
    with Image.open(tmp_path / "footage" / "frame_0000.png") as plate:
        assert np.abs(np.asarray(plate).astype(int) - upright).mean() < 2
        assert not plate.getexif()


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), [100, 100, 100, 255]),
        (Image.new("L", (4, 4), 100), [100, 100, 100, 255]),
        (Image.new("LA", (4, 4), (100, 50)), [100, 100, 100, 50]),
        (Image.new("RGB", (4, 4), (10, 200, 30)).quantize(), [10, 200, 30, 255]),
    ],
)
def test_every_png_kind_gives_its_colour(tmp_path, image, expected):
    image.save(tmp_path / "a.png")
    assert read_rgba(tmp_path / "a.png", 4, 4)[0, 0].tolist() == expected


def test_a_colour_profile_is_converted_to_srgb(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    Image.new("RGB", (4, 4), (200, 60, 30)).save(tmp_path / "a.png", icc_profile=swapped)
    assert read_rgba(tmp_path / "a.png", 4, 4)[0, 0].tolist() == pytest.approx(
        [30, 60, 200, 255], abs=1
    )


def test_mixed_sizes_are_named(tmp_path):
    write_images(tmp_path, numbered(2) + numbered(1, (48, 64)))
    with pytest.raises(GeodgsError, match=r"differ in size.*002\.png is 48x64"):
        load_capture(tmp_path)


def test_one_image_is_not_a_clip(tmp_path):
    write_images(tmp_path, numbered(1))
    for source in (tmp_path, tmp_path / "000.png"):
        with pytest.raises(GeodgsError, match="only one frame"):
            load_capture(source)


def test_the_folder_above_the_frames_gets_a_hint(tmp_path):
    write_images(tmp_path / "frames", numbered(2))
    with pytest.raises(GeodgsError, match=r"did you mean .*frames"):
        load_capture(tmp_path)

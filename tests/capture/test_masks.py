import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from geodgs.capture.masks import find_masks, open_masks
from geodgs.errors import GeodgsError

RNG = np.random.default_rng(0)


def objects(*values, background=0, dtype=np.uint8):
    mask = np.full((48, 64), background, dtype)
    for i, value in enumerate(values):
        mask[10:40, 4 + 14 * i : 16 + 14 * i] = value
    return mask


def truth(count):
    return objects(*[255] * count)


def write(folder, masks, names=None):
    paths = [folder / name for name in names or [f"{i}.png" for i in range(len(masks))]]
    for mask, path in zip(masks, paths, strict=True):
        path.parent.mkdir(exist_ok=True)
        (mask if isinstance(mask, Image.Image) else Image.fromarray(mask)).save(path)
    return paths


def read(folder, masks, suffix="png"):
    paths = write(folder, masks, [f"{i}.{suffix}" for i in range(len(masks))])
    return [mask(64, 48) for mask in open_masks(paths)]


def palette(mask):
    image = Image.fromarray(mask).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 0, 64, 255, 255, 0])
    return image


CLIPS = {
    "white": (objects(255, 255, 255), objects(255)),
    "one bit": (truth(3) > 0, truth(1) > 0),
    "cut-out": tuple(np.dstack([0 * truth(n)] * 3 + [truth(n)]) for n in (3, 1)),
    "numbers": (objects(1, 2, 4), objects(1)),
    "numbers and white": (objects(1, 2, 255), objects(2)),
    "numbers from two": (objects(2, 3, 4, background=1), objects(2, background=1)),
    "16-bit numbers": (objects(1, 2, 300, dtype="u2"), objects(1, dtype="u2")),
    "16-bit white": (truth(3).astype("u2") * 257, truth(1).astype("u2") * 257),
    "palette": (palette(objects(1, 2, 3)), palette(objects(2))),
    "video levels": (objects(235, 235, 235, background=16), objects(235, background=16)),
}
EMPTY = {
    "black": objects(),
    "grey": objects(background=16),
    "noise": RNG.integers(0, 3, (48, 64), np.uint8),
    "lifted noise": RNG.integers(1, 3, (48, 64), np.uint8),
}


@pytest.mark.parametrize("empty", EMPTY)
@pytest.mark.parametrize("clip", CLIPS)
def test_every_object_is_kept_and_an_empty_frame_stays_empty(tmp_path, caplog, clip, empty):
    found = read(tmp_path, [*CLIPS[clip], EMPTY[empty]])
    assert np.array_equal(found, [truth(3), truth(1), truth(0)])
    assert not caplog.text


@pytest.mark.parametrize("values", [(255, 255, 255), (85, 170, 255)])
def test_jpeg_ringing_is_not_subject(tmp_path, values):
    (found,) = read(tmp_path, [objects(*values)], "jpg")
    assert np.array_equal(found > 127, truth(3) > 0)
    assert (found[truth(3) == 0] == 0).mean() > 0.99


def test_a_matte_keeps_its_soft_edge(tmp_path):
    matte = gaussian_filter(truth(1), 1)
    (found,) = read(tmp_path, [matte])
    assert np.array_equal(found, np.where(matte > 32, matte, 0))


def test_inverted_masks_are_named_and_turned(tmp_path, caplog):
    found = read(tmp_path, [255 - truth(n) for n in (3, 1, 0)])
    assert np.array_equal(found, [truth(3), truth(1), truth(0)])
    assert "are inverted" in caplog.text


def test_a_close_up_is_not_inverted(tmp_path, caplog):
    mask = objects()
    mask[2:, 3:-3] = 255
    assert np.array_equal(read(tmp_path, [mask])[0], mask) and not caplog.text


def test_empty_masks_are_named(tmp_path, caplog):
    read(tmp_path, [truth(1), truth(0), truth(0)])
    assert "2 of the 3 masks" in caplog.text and "starting with 1.png" in caplog.text
    with pytest.raises(GeodgsError, match="all empty"):
        read(tmp_path, list(EMPTY.values()))


def test_a_mask_of_another_shape_is_named(tmp_path):
    with pytest.raises(GeodgsError, match=r"0\.png is 64x48, not the shape of its frame"):
        open_masks(write(tmp_path, [truth(1)]))[0](48, 64)


def numbered(folder, numbers):
    write(folder, [truth(1)] * len(numbers), [f"m{number}.png" for number in numbers])
    return folder


@pytest.mark.parametrize(
    ("numbers", "chosen", "expected"),
    [
        (range(1, 11), range(2, 5), [3, 4, 5]),
        (range(3), range(4, 7), [0, 1, 2]),
        (range(4, 9), range(4, 9, 2), [4, 6, 8]),
        (range(9), range(5), [0, 1, 2, 3, 4]),
    ],
)
def test_masks_are_matched_by_order_or_number(tmp_path, numbers, chosen, expected):
    found = find_masks(numbered(tmp_path, numbers), 10, chosen, None)
    assert [path.name for path in found] == [f"m{number}.png" for number in expected]


@pytest.mark.parametrize(
    ("numbers", "chosen", "cause"),
    [
        (range(9), range(1, 10), "a frame off"),
        (range(1, 10), range(1, 5), "a frame off"),
        (range(1, 10), range(9), "a frame off"),
        ([0, 1, 2, 3, 5, 6, 7, 8, 9], range(9), r"after m3\.png is missing"),
        (range(1, 9), range(1, 5), "one for each"),
        (range(2), range(10), "2 masks for 10 frames"),
    ],
)
def test_a_short_set_of_masks_is_refused(tmp_path, numbers, chosen, cause):
    with pytest.raises(GeodgsError, match=cause):
        find_masks(numbered(tmp_path, numbers), 10, chosen, None)


@pytest.mark.parametrize(
    ("files", "names", "expected"),
    [
        (["a.png", "b.png", "c.png"], ["a.jpg", "c.jpg", "B.jpg"], ["c.png", "b.png"]),
        (["b.jpg.png", "c.jpg.png"], ["a.jpg", "b.jpg", "c.jpg"], ["b.jpg.png", "c.jpg.png"]),
        (["1.png", "2.png", "3.png"], ["0.jpg", "1.jpg", "2.jpg"], ["2.png", "3.png"]),
        (["l/1.png", "r/1.png"], ["l/0.jpg", "r/1.jpg", "l/1.jpg"], ["r/1.png", "l/1.png"]),
    ],
)
def test_masks_are_matched_by_name(tmp_path, files, names, expected):
    write(tmp_path, [truth(1)] * len(files), files)
    assert find_masks(tmp_path, 3, range(1, 3), names) == [tmp_path / name for name in expected]


def test_a_mask_that_is_missing_or_shared_is_named(tmp_path):
    write(tmp_path, [truth(1)] * 2, ["a.png", "b.png"])
    with pytest.raises(GeodgsError, match=r"no mask for c\.jpg"):
        find_masks(tmp_path, 3, range(3), ["a.jpg", "b.jpg", "c.jpg"])
    with pytest.raises(GeodgsError, match=r"both l/a\.jpg and r/a\.jpg"):
        find_masks(tmp_path, 2, range(2), ["l/a.jpg", "r/a.jpg"])

"""A decoded video frame, as the upright sRGB picture that a player shows."""

from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from geodgs.io.hdr import needs_conversion, tagged_to_srgb

_UNTAGGED = (0, 2, 3)  # ITU-T H.273's "unspecified", and the reserved codes that stand in for it
_MATRIX_OF_PRIMARIES = {
    1: Colorspace.ITU709,
    9: Colorspace.BT2020,
    **dict.fromkeys((5, 6, 7), Colorspace.ITU601),
    **dict.fromkeys((11, 12), Colorspace.ITU709),
}
_SCALING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class ColourTags(NamedTuple):
    primaries: int
    transfer: int
    matrix: int

    @classmethod
    def of(cls, tagged: av.VideoFrame | av.VideoCodecContext) -> "ColourTags":
        return cls(tagged.color_primaries, tagged.color_trc, tagged.colorspace)

    def filled_from(self, other: "ColourTags") -> "ColourTags":
        return ColourTags(*(b if a in _UNTAGGED else a for a, b in zip(self, other, strict=True)))


class Orientation(NamedTuple):
    """What is done to the stored pixels, in this order."""

    is_transposed: bool = False
    across: int = 1  # -1 mirrors
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        # The stored pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
        is_transposed = abs(b) > abs(a)
        across, down = (c, b) if is_transposed else (a, d)
        return cls(is_transposed, -1 if across < 0 else 1, -1 if down < 0 else 1)

    def swap(self, size: tuple[int, int]) -> tuple[int, int]:
        """From the stored size to the upright one, or back."""
        return size[::-1] if self.is_transposed else size

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        turned = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        return np.ascontiguousarray(turned[:: self.down, :: self.across])


def _assumed_matrix(frame: av.VideoFrame, primaries: int) -> Colorspace:
    """Players take untagged HD video for BT.709, even when it is cropped to a wide screen."""
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    return _MATRIX_OF_PRIMARIES.get(primaries, Colorspace.ITU709 if is_hd else Colorspace.ITU601)


def upright_rgba(
    frame: av.VideoFrame, size: tuple[int, int], container: ColourTags, scaler: VideoReformatter
) -> np.ndarray:
    """The `container`'s tags stand in for those that the frame lacks."""
    tags, orientation = ColourTags.of(frame).filled_from(container), Orientation.of(frame)
    assumed = None
    if not frame.format.is_rgb and tags.matrix in _UNTAGGED:
        assumed = _assumed_matrix(frame, tags.primaries)
    elif not frame.format.is_rgb:
        frame.colorspace = tags.matrix
    is_srgb = not needs_conversion(tags.primaries, tags.transfer)
    pixels = scaler.reformat(
        frame,
        *orientation.swap(size),
        "rgba" if is_srgb else "rgba64le",
        src_colorspace=assumed,
        src_color_range=frame.color_range,
        interpolation=_SCALING,
    ).to_ndarray()
    return orientation.apply(pixels if is_srgb else tagged_to_srgb(pixels, *tags[:2]))

"""Pictures for people: our render beside the truth."""

from collections.abc import Sequence

from PIL import Image, ImageDraw
from torch import Tensor

from geodgs.render.images import to_pixels

_CAPTION_HEIGHT = 22
_ERROR_GAIN = 4


def stacked(rows: Sequence[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (max(r.width for r in rows), sum(r.height for r in rows)), "white")
    top = 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def comparison(truth: Tensor, image: Tensor, caption: str) -> Image.Image:
    """The truth, our render and their difference, side by side."""
    panels = {
        caption: truth,
        "render": image,
        f"error x{_ERROR_GAIN}": 1 - _ERROR_GAIN * (image - truth).abs(),
    }
    _, height, width = truth.shape
    row = Image.new("RGB", (3 * width, height + _CAPTION_HEIGHT), "white")
    for i, (text, panel) in enumerate(panels.items()):
        row.paste(Image.fromarray(to_pixels(panel)), (i * width, _CAPTION_HEIGHT))
        ImageDraw.Draw(row).text((i * width + 4, 3), text, "black", font_size=14)
    return row

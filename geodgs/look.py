"""The rules by which splats are drawn. Programs differ in them, so a run is fitted to two."""

from typing import Annotated, Literal

from pydantic import Field

from geodgs.files import Record

Target = Literal["blender", "viewer"]


class ScreenFilter(Record):
    """Widens every splat on screen, so that none falls between pixels."""

    variance: Annotated[float, Field(gt=0)]  # px²
    compensated: bool  # lower the opacity as the splat widens, so that it covers no more


class Look(Record):
    blending: Literal["linear", "srgb"]  # blend light, or blend the sRGB values themselves
    screen_filter: ScreenFilter


LOOKS: dict[Target, Look] = {
    # About the variance of Cycles' filter at a width of one pixel.
    "blender": Look(blending="linear", screen_filter=ScreenFilter(variance=0.07, compensated=True)),
    "viewer": Look(blending="srgb", screen_filter=ScreenFilter(variance=0.3, compensated=False)),
}

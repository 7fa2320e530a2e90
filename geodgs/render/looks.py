"""The rules by which splats are drawn. Programs differ in them, so a run is fitted to two."""

from typing import Annotated, Literal

from pydantic import Field

from geodgs.io.files import Record

Target = Literal["blender", "viewer"]
# Splats are sorted along the camera's axis, or by their distance from the camera. Like a ray
# tracer's order along each ray, the distance does not change when the camera turns.
Order = Literal["depth", "distance"]


class ScreenFilter(Record):
    """Widens every splat on screen, so that none falls between pixels."""

    variance: Annotated[float, Field(gt=0)]  # px²
    compensated: bool  # lower the opacity as the splat widens, so that it covers no more


class Look(Record):
    blending: Literal["linear", "srgb"]  # blend light, or blend the sRGB values themselves
    screen_filter: ScreenFilter
    order: Order = "depth"

    def thinned(self, stride: int) -> "Look":
        """For a camera that is `thinned`, to draw the very pixels that the whole picture has."""
        narrower = self.screen_filter.replace(variance=self.screen_filter.variance / stride**2)
        return self.replace(screen_filter=narrower)


LOOKS: dict[Target, Look] = {
    "blender": Look(
        blending="linear",
        # About the variance of Cycles' filter at a width of one pixel.
        screen_filter=ScreenFilter(variance=0.07, compensated=True),
        order="distance",
    ),
    "viewer": Look(blending="srgb", screen_filter=ScreenFilter(variance=0.3, compensated=False)),
}


def other_target(target: Target) -> Target:
    return "viewer" if target == "blender" else "blender"

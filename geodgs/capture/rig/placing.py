"""Where and when each of a rig's clips was filmed."""

from collections.abc import Mapping

from geodgs.capture.rig.backgrounds import Background
from geodgs.capture.rig.types import Take
from geodgs.errors import GeodgsError
from geodgs.io.cache import StageCache
from geodgs.progress import Reporter


def placed(
    take: Take, backgrounds: Mapping[str, Background], cache: StageCache, report: Reporter
) -> Take:
    if not take.calibrated_by:
        raise GeodgsError("the rig has no calibration")
    return take

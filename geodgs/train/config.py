"""A recipe: the settings of every part of training, under one set of names."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from geodgs.capture import Capture
from geodgs.errors import GeodgsError
from geodgs.io.files import validate
from geodgs.limits import require_within
from geodgs.model.config import ModelConfig, Settings, require_small_network
from geodgs.train.density import DensitySettings
from geodgs.train.footage.settings import SHARED_SETTINGS, FootageSettings
from geodgs.train.losses import LossSettings
from geodgs.train.optimiser import OptimiserSettings
from geodgs.train.presets import DEFAULT_PRESET, PRESETS, for_capture, for_pictures, is_video
from geodgs.train.schedule import ScheduleSettings
from geodgs.train.start.seeds import SeedSettings

__all__ = ["DEFAULT_PRESET", "TrainConfig", "make_config", "parse_settings"]
_log = logging.getLogger(__name__)


class DeviceSettings(Settings):
    """Device"""

    rasterizer: Literal["geodgs", "inria"] = "geodgs"
    """Whose rasterizer trains the geometry. Inria's has to be built, and needs a CUDA card."""
    mixed_precision: bool = True
    """On a GPU, runs the U-Net in bfloat16 and the MLPs in TF32."""
    cuda_graph: bool = True
    """On a GPU, replays steps as a CUDA graph, on whole pictures."""
    compile: bool = False
    """Runs the decoder through `torch.compile`, in place of a CUDA graph."""


class TrainConfig(
    ScheduleSettings,
    ModelConfig,
    FootageSettings,
    SeedSettings,
    LossSettings,
    OptimiserSettings,
    DensitySettings,
    DeviceSettings,
):
    """Each part declares its settings beside its code. The defaults are the paper's."""

    def settings(self) -> dict[str, Any]:
        """As JSON values, by the flat names that `--set` takes."""
        return self.model_dump(mode="json")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], origin: object) -> "TrainConfig":
        config = validate(cls, settings, origin)
        require_within(config.steps, "steps", origin)
        require_within(config.random_seeds or 0, "Gaussians", origin)
        require_small_network(config, origin)
        return config


def make_config(
    preset: str, overrides: Mapping[str, Any], capture: Capture | None = None
) -> TrainConfig:
    """The preset as it suits the capture, with the user's settings on top."""
    if preset not in PRESETS:
        raise GeodgsError(f"there is no preset {preset!r}: choose from {', '.join(PRESETS)}")
    if unknown := overrides.keys() - TrainConfig.model_fields.keys():
        raise GeodgsError(f"there is no setting {min(unknown)!r}")
    asked = TrainConfig.from_settings(overrides, "bad setting").model_dump(exclude_unset=True)
    values = for_pictures(preset, asked) if capture is None else for_capture(preset, asked, capture)
    config = TrainConfig.from_settings(values | asked, "bad setting")
    if capture is not None:
        _check_for(capture, config, set(asked))
    return config


def _check_for(capture: Capture, config: TrainConfig, asked: set[str]) -> None:
    if not config.lifespan_reach:
        unused, kind = asked & FootageSettings.model_fields.keys(), "Gaussians without lifespans"
    elif not (is_video(capture) or capture.rig) or config.rasterizer == "inria":
        raise GeodgsError(
            "lifespan_reach needs one camera's video or a rig, and the default rasterizer"
        )
    else:
        unused, kind = asked - SHARED_SETTINGS - FootageSettings.model_fields.keys(), "a video"
    if unused:
        _log.warning("these settings have no effect on %s: %s", kind, ", ".join(sorted(unused)))


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    """From `name=value` words. A value is JSON, or else plain text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise GeodgsError(f"--set takes NAME=VALUE, not {assignment!r}")
        try:
            settings[name] = json.loads(text)
        except ValueError:
            settings[name] = text
    return settings

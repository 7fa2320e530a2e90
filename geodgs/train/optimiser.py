"""Adam, and SOAP for the decoder, on a model whose number of Gaussians changes."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from geodgs.model.config import Settings, Share
from geodgs.model.scene import SceneModel
from geodgs.render.looks import LOOKS
from geodgs.train.adam import EPSILON, MOMENTS, GaussianAdam
from geodgs.train.soap import Soap


class OptimiserSettings(Settings):
    """Optimiser"""

    position_rate: PositiveFloat = 1.6e-4
    """Adam's first rate for positions, times the scene's extent."""
    position_decay: Share = 0.01
    """The share of that rate that is left at the end."""
    network_rate: PositiveFloat = 8e-4
    """The networks' first rate. Beyond 5,000 steps, the fast presets lower it as steps^-0.6."""
    network_decay: Share = 0.002
    """The share of that rate that is left at the end."""
    rotation_rate: PositiveFloat = 1e-3
    """For rotations."""
    scale_rate: PositiveFloat = 5e-3
    """For log scales."""
    colour_rate: PositiveFloat = 2.5e-3
    """For colours. Higher harmonics get a twentieth of it."""
    pose_rate: NonNegativeFloat = 0
    """For corrections to each training picture's camera."""
    exposure_rate: NonNegativeFloat = 0
    """For corrections to each training picture's exposure."""
    attribute_decay: Share = 1
    """The share of those five rates, and of opacity's, that is left at the end."""
    turn_rate: NonNegativeFloat = 0
    """For the second appearance's turn of each splat."""
    sh_rate_gain: PositiveFloat = 1
    """How many times as fast the second appearance learns its higher harmonics."""
    soap: bool = False
    """Trains the decoder with SOAP in place of Adam."""
    inherit_step_size: bool = False
    """A new Gaussian keeps its parent's second moment. From zero, its steps are up to six times too
    long, which frays edges over many rounds of growth."""


class Optimiser:
    """Parameters without a gradient, such as the encoder's within a group of steps, stay put."""

    def __init__(self, model: SceneModel, config: OptimiserSettings, extent: float) -> None:
        self.model, self.config = model, config
        fading = config.attribute_decay
        self._rates = {  # by name, less the target: the first rate, and its final share
            "position": (config.position_rate * extent, config.position_decay),
            "rotation": (config.rotation_rate, fading),
            "log_scale": (config.scale_rate, fading),
            "anchor_offset": (1e-3, config.position_decay),
            "opacity_logit": (0.05, fading),
            "sh_dc": (config.colour_rate, fading),
            "sh_rest": (config.colour_rate / 20, fading),
            "own_shift": (6e-5 * extent, 1),
            "own_turn": (config.turn_rate, 1),
            "own_stretch": (0.03, 1),
            "network": (config.network_rate, config.network_decay),
            "turn": (config.pose_rate, fading),
            "shift": (config.pose_rate * extent, fading),
            "log_gain": (config.exposure_rate, fading),
        }
        self._gaussian_adam, self.soap = GaussianAdam(), Soap([])
        groups: dict[str, list[Any]] = {"network": []}
        if (field := model.deformation) is not None:
            self.soap = Soap(
                [p for p in field.decoder.parameters() if p.dim() == 2 and config.soap]
            )
            groups["network"] = [p for p in field.parameters() if p not in self.soap.state]
        if model.corrections is not None:
            groups |= {name: [p] for name, p in model.corrections.named_parameters()}
        self._adam = torch.optim.Adam(
            [{"params": parameters, "name": name} for name, parameters in groups.items()],
            eps=EPSILON,
            fused=True,
            capturable=model.device.type == "cuda",
        )
        self._list_rates()

    def _rate(self, name: str) -> tuple[float, float]:
        target, _, kind = name.partition("_")
        rate, decay = self._rates[kind if target in LOOKS else name]
        if kind == "sh_rest" and target != self.model.config.appearance:
            rate *= self.config.sh_rate_gain
        return rate, decay

    def _list_rates(self) -> None:
        """On the device, where a CUDA graph can scale them. The Gaussians' come last."""
        names = *(group["name"] for group in self._adam.param_groups), *self.model.gaussians
        pairs = torch.tensor([*map(self._rate, names)], device=self.model.device)
        self._first_rates, self._decays = pairs.T

    def step(self, progress: Tensor, factors: Tensor, turn: int) -> None:
        """Rates decay with `progress`, and are then scaled by Adam's and SOAP's `factors`."""
        rates, soap_rates = factors[:, None] * (self._first_rates * self._decays**progress)
        for group, rate in zip(groups := self._adam.param_groups, rates, strict=False):
            group["lr"] = rate
        self._adam.step()
        self._adam.zero_grad()
        self._gaussian_adam.step([*self.model.gaussians.values()], rates[len(groups) :])
        self.soap.step(soap_rates[0], observes=turn % 2 == 0)

    def add_gaussian_parameter(self, name: str, value: Tensor) -> None:
        self.model.gaussians[name] = nn.Parameter(value.contiguous())
        self._list_rates()

    def rearrange(self, sources: Tensor, is_new: Tensor) -> None:
        """Makes Gaussian i a copy of `sources[i]`; one that `is_new` starts without momentum."""
        forgotten = MOMENTS[:1] if self.config.inherit_step_size else MOMENTS
        for name, old in [*self.model.gaussians.items()]:
            self.model.gaussians[name] = new = nn.Parameter(old.detach().index_select(1, sources))
            if state := self._gaussian_adam.state.pop(old, None):
                moments = {key: state[key].index_select(1, sources) for key in MOMENTS}
                for key in forgotten:
                    moments[key].masked_fill_(is_new, 0)
                self._gaussian_adam.state[new] = state | moments

    def forget(self, parameter: Tensor) -> None:
        for key, value in self._gaussian_adam.state[parameter].items():
            if key in MOMENTS:
                value.zero_()

    def _states(self) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
        for name, parameter in self.model.named_parameters():
            adam = self._gaussian_adam if name.startswith("gaussians.") else self._adam
            states = self.soap.state if parameter in self.soap.state else adam.state
            yield name, parameter, states[parameter]

    def tensors(self) -> dict[str, Tensor]:
        return {f"{name}/{k}": v for name, _, state in self._states() for k, v in state.items()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, parameter, state in self._states():
            for key, value in tensors.items():
                if key.startswith(f"{name}/"):
                    own = key.removeprefix(f"{name}/")
                    if own not in state:
                        state[own] = torch.empty_like(value, device=parameter.device)
                    state[own].copy_(value)  # SOAP's are views of its batches
            if state and any(state[key].shape != parameter.shape for key in MOMENTS):
                raise ValueError(f"the optimiser's state does not fit {name}")

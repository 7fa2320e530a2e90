"""Choosing the device."""

import torch

from geodgs.errors import GeodgsError


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu"):
        raise GeodgsError(f"there is no device {name!r}: choose auto or cpu")
    return torch.device("cpu")

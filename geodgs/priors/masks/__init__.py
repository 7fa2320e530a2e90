"""The subject's mask in each frame of a take, from its motion or from clicks."""

from geodgs.priors.masks.clicks import Click
from geodgs.priors.masks.subject import fetch_model, find_subject

__all__ = ["Click", "fetch_model", "find_subject"]

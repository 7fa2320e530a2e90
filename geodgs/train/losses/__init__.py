"""What training minimises: the photometric error, and the terms in the two tables below."""

from pydantic import NonNegativeFloat
from torch import Tensor

from geodgs.model.config import Settings, Share
from geodgs.train.losses import layers, motion, outline
from geodgs.train.losses.photometric import ExtraChannel, photometric_error
from geodgs.train.losses.term import ChannelTerm, Step, Term
from geodgs.train.schedule import TURNS

__all__ = [
    "CHANNEL_TERMS",
    "ExtraChannel",
    "LossSettings",
    "Step",
    "extra_channels",
    "photometric_error",
    "weighted_errors",
    "weighted_terms",
]

type Terms = list[tuple[float, Term]]  # with their weights


class LossSettings(Settings):
    """Losses"""

    ssim_weight: Share = 0.2
    """D-SSIM's share of the photometric error. The rest is L1."""
    grey_ssim: bool = False
    """Takes SSIM on the mean of the channels, for a third of the cost."""
    squared_weight: NonNegativeFloat = 0
    """If not 0, this times the squared error replaces L1 for the last 7% of the steps and for the
    second appearance. The reported loss stays L1."""
    motion_weight: NonNegativeFloat = 0.01
    """On the mean absolute Δx."""
    stretch_weight: NonNegativeFloat = 0
    """On Δs². Unchecked, Δs and the canonical scales drift apart until a long run breaks down."""
    rigidity_weight: NonNegativeFloat = 0
    """On the strain between neighbouring nodes."""
    outline_weight: NonNegativeFloat = 0
    """On the distance between the subject's Gaussians and its mask or alpha, until growth ends."""
    penalties_take_turns: bool = False
    """Each of those four counts in one step of four, and four times as much."""


def weighted_terms(config: LossSettings) -> list[Terms]:
    """For each turn, what is added to the photometric error while the geometry is trained."""
    table: Terms = [
        (config.motion_weight, motion.displacement),
        (config.stretch_weight, motion.stretch),
        (config.rigidity_weight, motion.strain),
        (config.outline_weight, outline.subject_outline),
    ]
    if config.penalties_take_turns:
        return [[(TURNS * w, term) for w, term in table[turn::TURNS] if w] for turn in range(TURNS)]
    return [[(weight, term) for weight, term in table if weight]] * TURNS


# The kernels blend one channel beside the colours at no cost. These take turns in it.
CHANNEL_TERMS: list[ChannelTerm] = [
    layers.subject_mask,
]


def weighted_errors(terms: list[Terms], step: Step) -> list[Tensor]:
    due = terms[step.phase.turn]
    return [weight * error for weight, term in due if (error := term(step)) is not None]


def extra_channels(step: Step) -> list[ExtraChannel]:
    return [channel for term in CHANNEL_TERMS if (channel := term(step))]

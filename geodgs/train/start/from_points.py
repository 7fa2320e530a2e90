"""The first model for pictures that have no tracks."""

import numpy as np

from geodgs.io.lazy_arrays import LazyArrays
from geodgs.model.scene import SceneModel
from geodgs.priors import Priors
from geodgs.train.config import TrainConfig
from geodgs.train.samples import TrainingSet
from geodgs.train.start import seeds

_FEWEST_POINTS = 50  # that are worth starting from
_SUBJECT_SHARE = 0.25  # of the seeds, added inside the masks


def model_from_points(
    config: TrainConfig,
    priors: Priors,
    samples: TrainingSet,
    count: int,
    first_frames: np.ndarray,
) -> SceneModel:
    """About `count` seeds, unless the recipe says how many, for the frames that train first."""
    rng, capture, pictures = np.random.default_rng(config.seed), priors.capture, priors.pictures
    cameras = [samples.cameras[i] for i in first_frames]
    pixels = LazyArrays(len(cameras), lambda i: pictures.pixels[first_frames[i]])
    points, colours = capture.points, capture.point_colours
    if points is None or colours is None or len(points) < _FEWEST_POINTS or samples.has_alpha:
        points, colours = (
            seeds.points_in_outlines(count, cameras, pixels, rng)
            if config.random_seeds is None
            else seeds.random_points(config.random_seeds, rng)
        )
    else:
        chosen, frame = rng.permutation(len(points))[: 2 * count], priors.normalisation
        points, colours = (points[chosen] - frame.origin) / frame.scale, colours[chosen]
    if (masks := pictures.masks) is None:
        return SceneModel(config, seeds.first_gaussians(config, points, colours))

    # A solve leaves no points on what moves, so the subject also gets seeds of its own.
    cut_outs = LazyArrays(
        len(cameras), lambda i: np.dstack([pixels[i][..., :3], masks[first_frames[i]]])
    )
    wanted = round(_SUBJECT_SHARE * (config.random_seeds or count)) + 1
    own_points, own_colours = seeds.points_in_outlines(wanted, cameras, cut_outs, rng)
    inside = seeds.are_in_outlines(points, cameras, cut_outs, rng)
    points = np.concatenate([own_points, points[inside], points[~inside]])
    colours = np.concatenate([own_colours, colours[inside], colours[~inside]])
    model = SceneModel(config, seeds.first_gaussians(config, points, colours))
    model.mark_subject(len(own_points) + int(inside.sum()))
    return model

"""Rotations, the deformation and density control, against SciPy and hand-built motions."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from geodgs.geometry import rotations
from geodgs.model import voxels
from geodgs.model.scene import SceneModel, gaussian_rows
from geodgs.model.splines import cubic_weights
from geodgs.train.config import make_config
from geodgs.train.density import DensityControl, child_positions
from geodgs.train.optimiser import Optimiser
from reference import random_splats, rotation_matrices

SMALL = {"nodes": 40, "unet_widths": (4, 4), "decoder_width": 16, "voxel_size": 0.2}


def matrices(rows):
    return torch.stack(
        [torch.stack(list(c)) for c in rotations.rotation_matrix(list(rows))]
    ).permute(2, 1, 0)


def make_model(preset="draft", count=300, **settings):
    torch.manual_seed(0)
    config = make_config(preset, SMALL | settings)
    rows = gaussian_rows(config, [config.appearance])
    gaussians = {name: 0.4 * torch.randn(size, count) for name, size in rows.items()}
    gaussians["log_scale"] = 0.1 * gaussians["log_scale"] - 6
    model = SceneModel(config, gaussians)
    model.bind()
    return model, config


def deformed_at(model, t=0.3):
    return model.deform(model.encode(), torch.tensor([t]))


@pytest.mark.parametrize("size", [4, 6])
def test_stored_rotations_become_proper_matrices(size):
    rows = random_splats(200, 0, rotation_rows=size).rotation.double()
    torch.testing.assert_close(matrices(rows), rotation_matrices(rows))
    torch.testing.assert_close(matrices(rows).det(), torch.ones(200, dtype=torch.float64))


def test_quaternions_agree_with_scipy_even_at_half_turns():
    half_turns = Rotation.from_rotvec(np.pi * np.array([*np.eye(3), [0.6, 0, -0.8]]))
    turns = Rotation.concatenate([Rotation.random(300, rng=0), half_turns])
    splats = random_splats(len(turns), 0)
    splats.rotation[:] = torch.tensor(turns.as_matrix()[:, :, :2].transpose(2, 1, 0).reshape(6, -1))
    assert (
        Rotation.from_quat(splats.quat_wxyz.T, scalar_first=True) * turns.inv()
    ).magnitude().max() < 1e-5


@pytest.mark.parametrize("rotation", ["6d", "quaternion"])
@pytest.mark.parametrize("preset", ["draft", "paper"])
def test_decoded_motion_is_applied_as_the_paper_says(preset, rotation):
    model, _ = make_model(preset, rotation=rotation)
    canonical = model.gaussians
    torch.testing.assert_close(deformed_at(model).position, canonical["position"])

    turn = Rotation.from_rotvec([0.3, -0.8, 0.5])
    matrix = torch.tensor(turn.as_matrix(), dtype=torch.float32)
    change = (
        matrix.T[:2].flatten()
        if rotation == "6d"
        else torch.tensor(turn.as_quat(scalar_first=True))
    )
    shift, growth = torch.tensor([0.1, 0.2, -0.3]), torch.tensor([0.5, 0, -0.5])
    model.field.decoder.head.bias.data = torch.cat([shift, growth, change.float()])
    deformed = deformed_at(model)
    torch.testing.assert_close(
        matrices(deformed.rotation), matrix @ matrices(canonical["rotation"]), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(deformed.log_scale, canonical["log_scale"] + growth[:, None])
    if preset == "paper":
        torch.testing.assert_close(deformed.position, canonical["position"] + shift[:, None])


def test_gaussians_follow_a_rigid_motion_of_their_nodes_without_strain(monkeypatch):
    model, _ = make_model()
    matrix = torch.tensor(Rotation.from_rotvec([1, 2, -1]).as_matrix(), dtype=torch.float32)
    centres = model.field.centres
    same = torch.cat([torch.zeros(3), matrix.T[:2].flatten()])[:, None].expand(-1, centres.shape[1])
    decoded = torch.cat([matrix @ centres + 2 - centres, same])
    monkeypatch.setattr(model.field.decoder, "forward", lambda features, t: decoded)
    deformed = deformed_at(model)
    torch.testing.assert_close(deformed.position, matrix @ model.gaussians["position"] + 2)
    assert model.field.strain(deformed.nodes) < 0.002
    decoded[:3] *= 1.5
    assert model.field.strain(deformed_at(model).nodes) > 0.1


def test_nodes_are_the_nearest_voxels():
    points = random_splats(2000, 0).position.T
    size = voxels.size_for_count(points, 200)
    coords, own = voxels.voxelise(points, size)
    assert 170 < len(coords) <= 200
    assert (coords[own] == (points / size).floor()).all()
    expected = KDTree(coords + 0.5).query(points / size, 4)[1]
    assert (voxels.nearest_voxels(points / size, own, coords, 4).numpy() == expected).mean() > 0.999


def test_a_child_is_a_sample_of_the_deformed_parent_mapped_back():
    parent, noise = random_splats(50, 0), random_splats(50, 1).position
    turn, shift = Rotation.random(50, rng=0), np.random.default_rng(0).normal(size=(50, 3))
    deformed_sigma = parent.log_scale + 0.7
    centre = parent.position.T.numpy() + shift
    axes = turn * Rotation.from_matrix(rotation_matrices(parent.rotation.double()))
    sample = centre + axes.apply((deformed_sigma.exp() * noise).T.numpy())
    expected = turn.inv().apply(sample - centre) + parent.position.T.numpy()
    found = child_positions(parent.position, parent.rotation, deformed_sigma, noise)
    np.testing.assert_allclose(found.T, expected, atol=1e-5)


@pytest.mark.parametrize(("space", "splits"), [("deformed", True), ("canonical", False)])
def test_size_at_time_t_decides_between_clone_and_split(space, splits):
    model, config = make_model("paper", density_space=space)
    model.subject_count, model.moving_count = 100, 200
    model.bind()
    model.field.decoder.head.bias.data[3:6] = 4
    model.gaussians["viewer_opacity_logit"].data[0, [0, 150, 299]] = -9
    before = {name: rows.detach().clone() for name, rows in model.gaussians.items()}
    density = DensityControl(model, Optimiser(model, config, 4), config, 4)
    density.totals[2], density.totals[0, 5], density.totals[0, 6] = 1, 3e-4, 1e-4
    density.adjust(deformed_at(model).log_scale, 10**6, torch.Generator())

    assert (model.subject_count, model.moving_count, len(model)) == (100, 199, 298)
    children = model.gaussians["log_scale"][:, 4:6]
    shrink = np.log(1.6) if splits else 0
    torch.testing.assert_close(children, before["log_scale"][:, [5, 5]] - shrink)
    assert (model.gaussians["position"][:, 4] != model.gaussians["position"][:, 5]).all() == splits
    torch.testing.assert_close(
        model.gaussians["viewer_sh_dc"][:, 5:7], before["viewer_sh_dc"][:, 5:7]
    )


def test_the_static_layer_never_moves():
    model, _ = make_model()
    model.subject_count = model.moving_count = 120
    model.bind()
    torch.nn.init.normal_(model.field.decoder.head.weight)
    early, late = deformed_at(model, 0).position, deformed_at(model, 1).position
    assert torch.equal(early[:, 120:], late[:, 120:])
    assert (early - late)[:, :120].norm(dim=0).min() > 0


@pytest.mark.parametrize("t", [0.0, 0.2, 0.25, 0.37, 0.5, 0.61])
def test_motion_between_frames_reproduces_a_cubic(t):
    curve = np.polynomial.Polynomial([0.3, -1, 4, 2])
    times, weights = cubic_weights(np.array([0, 0.1, 0.2, 0.3, 0.5, 0.6, 0.7, 0.8]), t)
    assert np.dot(weights, curve(np.array(times))) == pytest.approx(curve(t))
    assert cubic_weights(np.array([0, 0.01, 0.99, 1]), 0.5)[1] == [0.5, 0.5]

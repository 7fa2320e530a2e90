import numpy as np
import pytest
import torch
from torch.nn import functional

from geodgs.model.sparse_conv import sparse_convolution, strided_map, submanifold_map, unique_voxels
from geodgs.model.unet import SparseUNet, VoxelPyramid

SIDE = 10


def random_voxels(seed, count):
    torch.manual_seed(seed)
    return unique_voxels(torch.randint(-4, SIDE - 4, (count, 3), dtype=torch.int32))[0]


def dense(features, coords, side):
    grid = features.new_zeros(side, side, side, features.shape[1])
    return grid.index_put(tuple(coords.flip(1).long().T), features).permute(3, 0, 1, 2)[None]


def at(grid, coords):
    return grid[0].permute(1, 2, 3, 0)[tuple(coords.flip(1).long().T)]


@pytest.mark.parametrize("kind", ["3", "5", "strided", "transposed"])
@pytest.mark.parametrize("count", [1, 30, 900])
def test_matches_dense_convolution(kind, count):
    fine = random_voxels(count, count)
    coarse, down = strided_map(fine)
    size = int(kind) if kind.isdigit() else 2
    inputs = len(coarse if kind == "transposed" else fine)
    x = torch.randn(inputs, 3, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(size**3, 3, 4, dtype=torch.float64, requires_grad=True)
    kernel = weight.view(size, size, size, 3, 4).permute(4, 3, 0, 1, 2)
    if kind == "strided":
        found = sparse_convolution(x, weight, down)
        expected = at(functional.conv3d(dense(x, fine + 4, SIDE), kernel, stride=2), coarse + 2)
    elif kind == "transposed":
        found = sparse_convolution(x, weight, down.transposed())
        grid = dense(x, coarse + 2, SIDE // 2)
        expected = at(functional.conv_transpose3d(grid, kernel.transpose(0, 1), stride=2), fine + 4)
    else:
        found = sparse_convolution(x, weight, submanifold_map(fine, size))
        expected = at(functional.conv3d(dense(x, fine + 4, SIDE), kernel, padding="same"), fine + 4)
    torch.testing.assert_close(found, expected)
    grad = torch.randn_like(found)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (x, weight), grad) for y in (found, expected))
    )


@pytest.mark.parametrize("kind", ["k3s1", "k2s2", "k2s2t"])
def test_matches_minkowski_engine(kind, shared_data):
    stored = np.load(shared_data / "sparse_conv" / "minkowski.npz")
    data = {
        n.removeprefix(f"{kind}_"): torch.tensor(stored[n])
        for n in stored
        if n.startswith(f"{kind}_")
    }
    # We convolve one scene at a time, so the batches are set far apart.
    theirs_in, theirs_out = (
        c[:, 1:] + 100 * c[:, :1] for c in (data["in_coords"], data["out_coords"])
    )
    ours_in, ours_out = theirs_in, theirs_out
    if kind == "k3s1":
        pairs, ours_out = submanifold_map(theirs_in, 3), theirs_in
    elif kind == "k2s2":
        coarse, pairs = strided_map(theirs_in)
        ours_out = 2 * coarse
    else:
        coarse, down = strided_map(theirs_out)
        pairs, ours_in = down.transposed(), 2 * coarse

    def rows(ours, theirs):
        assert len(ours) == len(theirs)
        return (ours[:, None] == theirs).all(2).nonzero()[:, 1]

    into, out_of = rows(ours_in, theirs_in), rows(ours_out, theirs_out)
    x, weight = data["in_feats"][into].requires_grad_(), data["weight"].requires_grad_()
    y = sparse_convolution(x, weight, pairs)
    y.backward(data["grad_out"][out_of])
    found = y, x.grad, weight.grad
    expected = data["out_feats"][out_of], data["grad_in"][into], data["grad_weight"]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_unet_sees_shape_not_order_or_place():
    coords = random_voxels(0, 300)
    network, x = SparseUNet(3, (4, 6, 8), 5, 5), torch.randn(len(coords), 3)
    features = network(x, VoxelPyramid(coords, 3, 5))
    order = torch.randperm(len(coords))
    moved = network(x[order], VoxelPyramid(coords[order] + 400, 3, 5))
    torch.testing.assert_close(moved, features[order], atol=1e-4, rtol=0)
    torch.testing.assert_close(features.norm(dim=1), torch.ones(len(coords)))
    assert (network(x, VoxelPyramid(coords * 2, 3, 5)) - features).abs().mean() > 0.02
    features[:, 0].sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in network.parameters())

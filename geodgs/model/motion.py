"""How decoded motion moves Gaussians. Motion rows are Δx (3), Δs (3), then Δr (6 or 4)."""

from collections.abc import Sequence

from geodgs.geometry.rotations import dot, minus, plus, rotated, rotation_matrix, times
from geodgs.kernels.fused import Rows, fused


@fused
def move_each(position: Rows, rotation: Rows, log_scale: Rows, motion: Rows) -> list[Rows]:
    """The paper's x + Δx, R(Δr) R(r), s + Δs."""
    turned = rotated(rotation_matrix(motion[6:]), rotation)
    return [plus(position, motion[:3]), turned, plus(log_scale, motion[3:6])]


@fused
def node_table(centre: Rows, motion: Rows, influence: Rows, voxel_size: Rows) -> list[Rows]:
    """Each node's rigid motion as a matrix (9) and a shift (3); Δs (3); its centre and falloff."""
    matrix = rotation_matrix(motion[6:])
    shift = minus(plus(centre, motion[:3]), times(matrix, centre))
    sharpness = 2 * influence[0].exp() / voxel_size[0] ** 2
    columns = [x for column in matrix for x in column]
    return [[*columns, *shift, *motion[3:6], *centre, sharpness, influence[1]]]


@fused
def follow_nodes(
    position: Rows, rotation: Rows, log_scale: Rows, anchor_offset: Rows, nodes: Sequence[Rows]
) -> list[Rows]:
    """Linear blend skinning, weighted by the distance from each Gaussian's anchor to its nodes."""
    anchor = plus([x.detach() for x in position], anchor_offset)
    logits = []
    for node in nodes:
        away = minus(anchor, node[15:18])
        logits.append(node[19] - node[18] * dot(away, away))
    top = logits[0]
    for logit in logits[1:]:
        top = top.clamp_min(logit)
    weights = [(logit - top.detach()).clamp_min(-30).exp() for logit in logits]
    total = sum(weights[1:], weights[0])
    weights = [weight / total for weight in weights]
    mixed = [dot(weights, [node[i] for node in nodes]) for i in range(15)]
    matrix = [mixed[0:3], mixed[3:6], mixed[6:9]]
    moved = plus(times(matrix, position), mixed[9:12])
    return [moved, rotated(rotation_matrix(mixed[:6]), rotation), plus(log_scale, mixed[12:])]


@fused
def node_strain(node: Rows, neighbours: Sequence[Rows]) -> list[Rows]:
    """How far each node's neighbours are, on average, from where its rigid motion takes them."""
    distances = []
    for other in neighbours:
        change = minus(node[:12], other[:12])
        error = plus(times([change[0:3], change[3:6], change[6:9]], other[15:18]), change[9:])
        distances.append((dot(error, error) + 1e-6).sqrt())
    return [[sum(distances[1:], distances[0]) / len(distances)]]

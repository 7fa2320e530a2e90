"""SAM's attention layers, with transformers' weights and results but about two thirds its work."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_QUERIES = 256  # at a time, so that their weights stay in the cache


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On a processor, torch's fused attention is the quicker only for heads in float32."""
    if query.is_cuda or (query.dim() == 4 and query.dtype == torch.float32):
        return functional.scaled_dot_product_attention(query, key, value)
    parts = (query * query.shape[-1] ** -0.5).split(_QUERIES, -2)
    return torch.cat([(part @ key.mT).softmax(-1) @ value for part in parts], -2)


def window_attention(layer: Any, hidden_states: Tensor, **_: object) -> Tensor:
    """For the image encoder, whose own layer works out its weights twice."""
    query, key, value = layer.qkv(hidden_states).chunk(3, -1)
    if layer.query_stride:
        query = functional.max_pool2d(query.movedim(3, 1), layer.query_stride).movedim(1, 3)
    heads = (
        each.flatten(1, 2).unflatten(2, (layer.num_attention_heads, -1)).transpose(1, 2)
        for each in (query, key, value)
    )
    return layer.proj(attend(*heads).transpose(1, 2).reshape(query.shape))


def rotations(side: int, width: int, device: torch.device) -> Tensor:
    """The rotary position code of each cell of a square: (side * side, width / 2), complex."""
    rates = 10_000 ** -(torch.arange(0, width, 4, device=device) / width)
    y, x = torch.meshgrid(*[torch.arange(side, device=device)] * 2, indexing="ij")
    angles = torch.cat([x.reshape(-1, 1) * rates, y.reshape(-1, 1) * rates], 1)
    return torch.polar(torch.ones_like(angles), angles)


def _turned(tokens: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(tokens.float().unflatten(1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(1).to(tokens.dtype)


def memory_attention(
    network: Any, tokens: Tensor, turns: Tensor, keys: Tensor, key_turns: Tensor, values: Tensor
) -> Tensor:
    """A picture's (N, 256) tokens, once they have looked at (M, 64) tokens of memory."""
    for layer in network.layers:
        own, normal = layer.self_attn, layer.layer_norm1(tokens)
        query, key = _turned(own.q_proj(normal), turns), _turned(own.k_proj(normal), turns)
        tokens = tokens + own.o_proj(attend(query, key, own.v_proj(normal)))
        cross = layer.cross_attn_image
        query = _turned(cross.q_proj(layer.layer_norm2(tokens)), turns)
        # The weights sum to 1, so the narrow values can be mixed first and widened afterwards.
        mixed = attend(query, _turned(cross.k_proj(keys), key_turns), values)
        tokens = tokens + cross.o_proj(cross.v_proj(mixed))
        tokens = tokens + layer.linear2(layer.linear1(layer.layer_norm3(tokens)).relu_())
    return network.layer_norm(tokens)

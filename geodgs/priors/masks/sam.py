"""SAM 2.1: an object's outline in a square picture, from points, a box or its earlier outlines.

transformers' own video session keeps every frame and sees each one whole. This calls the same
networks on pictures and memories that the caller chooses, so it can crop, and forget.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from geodgs.errors import GeodgsError
from geodgs.priors.masks.attention import attend, memory_attention, rotations, window_attention

# Sides that the encoder's windows tile without padding. Their times are about as 1 : 3 : 6.
SIDE, FINE_SIDE, FINEST_SIDE = 448, 672, 896
OUTSIDE, INSIDE, TOP_LEFT, BOTTOM_RIGHT, _PADDING = 0, 1, 2, 3, -1  # SAM's labels for points
Point = tuple[float, float, int]  # x and y as shares of the picture, and a label
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


@dataclass(frozen=True)
class Features:
    fine: list[Tensor]  # at strides 4 and 8
    coarse: Tensor  # (1, 256, h, w) at stride 16


@dataclass(frozen=True)
class Outline:
    logits: np.ndarray  # a quarter of the encoded size, positive on the object
    quality: float  # the IoU that SAM expects of it
    presence: float  # a logit: is the object in the picture at all?
    token: np.ndarray

    @property
    def sureness(self) -> float:
        """Its quality, less if it is a haze with no crisp edge."""
        crisp = np.count_nonzero(self.logits > 1) / max(int((self.logits > -1).sum()), 1)
        return self.quality * crisp


@dataclass(frozen=True)
class Memory:
    """What an object looked like in one picture."""

    features: Tensor  # (h * w, 64)
    positions: Tensor
    pointer: Tensor  # (4, 64)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _as_tokens(maps: Tensor) -> Tensor:
    return maps[0].flatten(1).T


def _attend(_: object, *tensors: Tensor, **__: object) -> tuple[Tensor, None]:
    return attend(*tensors[:3]).transpose(1, 2), None


class Sam:
    def __init__(self, folder: Path, device: torch.device) -> None:
        from safetensors import SafetensorError
        from transformers import AttentionInterface, Sam2VideoConfig, Sam2VideoModel
        from transformers.utils.logging import disable_progress_bar, set_verbosity_error

        disable_progress_bar()
        set_verbosity_error()
        AttentionInterface.register("geodgs", _attend)
        self._device = device
        self._dtype = torch.bfloat16 if _has_bfloat16(device) else torch.float32
        try:
            config: Any = Sam2VideoConfig.from_pretrained(folder)
            if config.architectures != [Sam2VideoModel.__name__]:
                raise ValueError(f"it is a {config.architectures}")
            loaded: Any = Sam2VideoModel.from_pretrained(
                folder,
                config=config,
                dtype=self._dtype,
                attn_implementation="geodgs",
                output_loading_info=True,
            )
            model, loading = loaded
            if lacking := loading["missing_keys"]:
                raise ValueError(f"it has no weights for {min(lacking)}")
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise GeodgsError(f"{folder} does not hold SAM 2.1 for video: {error}") from error
        self._model = model.to(device).requires_grad_(False)
        self._codes = cache(self._position_codes)
        sines = model.vision_encoder.neck.position_encoding
        sines.forward = cache(sines.forward)
        backbone = model.vision_encoder.backbone
        backbone._get_pos_embed = cache(backbone._get_pos_embed)
        for block in backbone.blocks:
            block.attn.forward = partial(window_attention, block.attn)

    def _position_codes(self, cells: int) -> tuple[Tensor, Tensor, Tensor]:
        """Of a square of cells: for the decoder, and to add to and to turn what is recalled."""
        centres = (torch.arange(cells, device=self._device) + 0.5) / cells
        xy = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
        grid = self._model.shared_image_embedding(xy).permute(2, 0, 1)[None].to(self._dtype)
        sines = self._model.vision_encoder.neck.position_encoding(
            grid.shape, grid.device, grid.dtype
        )
        return grid, 0.1 * sines.to(grid.dtype), rotations(cells, grid.shape[1], self._device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device, self._dtype)

    def encode(self, rgb: np.ndarray, side: int = SIDE) -> Features:
        """Of a uint8 picture of any shape, which is stretched to a square."""
        how = cv2.INTER_AREA if min(rgb.shape[:2]) > side else cv2.INTER_CUBIC
        pixels = cv2.resize(rgb, (side, side), interpolation=how) / np.float32(255)
        image = self._tensor((pixels - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        found = self._model.vision_encoder(image)
        finest, fine, coarse = found.fpn_hidden_states
        decoder = self._model.mask_decoder
        fine = [decoder.conv_s0(finest), decoder.conv_s1(fine)]
        return Features(fine, coarse)

    def prompt(self, features: Features, *prompts: Sequence[Point]) -> list[Outline]:
        """What the prompts mean. A lone point has three readings: a sleeve, a coat, its wearer."""
        coarse = features.coarse + self._model.no_memory_embedding.view(1, -1, 1, 1)
        batches = (list(batch) for _, batch in groupby(prompts, len))
        return [outline for batch in batches for outline in self._decode(features, coarse, batch)]

    def recall(
        self, features: Features, anchors: Sequence[Memory], recent: Sequence[Memory]
    ) -> list[Outline]:
        """Three readings of where a remembered object is. `recent` ends with the latest."""
        from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

        model = self._model
        memories = [*anchors, *recent]
        ages = [0] * len(anchors) + list(range(len(recent), 0, -1))  # an anchor has no age
        by_age = model.memory_temporal_positional_encoding
        positions = [
            m.positions + by_age[age - 1, 0] for m, age in zip(memories, ages, strict=True)
        ]
        lags = torch.tensor([age or len(recent) + 1 for age in ages], device=self._device)
        lags = lags / (model.config.max_object_pointers_in_encoder - 1)
        lags = get_1d_sine_pe(lags, model.hidden_dim).to(self._dtype)
        lags = model.temporal_positional_encoding_projection_layer(lags)
        pointers = torch.cat([memory.pointer for memory in memories])
        lags = lags.repeat_interleave(len(pointers) // len(memories), 0)
        values = torch.cat([*(memory.features for memory in memories), pointers])
        keys = values + torch.cat([*positions, lags])
        _, sines, turns = self._codes(features.coarse.shape[-1])
        unturned = turns[:1].expand(len(pointers), -1)
        key_turns = torch.cat([*[turns] * len(memories), unturned])
        tokens = _as_tokens(features.coarse + sines).contiguous()
        tokens = memory_attention(model.memory_attention, tokens, turns, keys, key_turns, values)
        return self._decode(features, tokens.T.reshape(features.coarse.shape), [[(0, 0, _PADDING)]])

    def _decode(
        self, features: Features, coarse: Tensor, prompts: Sequence[Sequence[Point]]
    ) -> list[Outline]:
        """Of prompts that have the same number of points."""
        given = torch.tensor(prompts, dtype=torch.float32, device=self._device)[None]
        xy, labels = given[..., :2] * self._model.config.image_size - 0.5, given[..., 2].int()
        sparse, dense = self._model.prompt_encoder(xy, labels, None, None)
        grid = self._codes(coarse.shape[-1])[0]
        *found, presence = self._model.mask_decoder(
            coarse,
            grid,
            sparse.to(self._dtype),
            dense[..., :1, :1],
            len(prompts[0]) == 1,
            features.fine,
        )
        found.append(presence.expand_as(found[1]))
        arrays = (each[0].flatten(0, 1).float().cpu().numpy() for each in found)
        return [Outline(m, float(q), float(p), t) for m, q, t, p in zip(*arrays, strict=True)]

    def memorise(self, features: Features, logits: np.ndarray, token: np.ndarray) -> Memory:
        model = self._model
        side = 16 * features.coarse.shape[-1]
        mask = functional.interpolate(self._tensor(logits)[None, None], side, mode="bilinear")
        mask = mask.sigmoid() * model.config.sigmoid_scale_for_mem_enc
        mask += model.config.sigmoid_bias_for_mem_enc
        encoded, positions = model.memory_encoder(features.coarse, mask)
        pointer = model.object_pointer_proj(self._tensor(token)).view(-1, model.mem_dim)
        return Memory(_as_tokens(encoded), _as_tokens(positions), pointer)

from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import torch
from transformers import Sam2HieraDetConfig, Sam2VideoConfig
from transformers.models.sam2.modeling_sam2 import Sam2MultiScaleAttention
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoMemoryAttention

from geodgs.priors.masks import fetch_model
from geodgs.priors.masks.attention import memory_attention, rotations, window_attention
from geodgs.priors.masks.regions import iou
from geodgs.priors.masks.sam import Sam
from geodgs.priors.masks.take import Take
from geodgs.priors.masks.wholes import boxed

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("stride", [None, (2, 2)])
def test_window_attention_equals_transformers(stride):
    config = Sam2HieraDetConfig(attn_implementation="eager")
    layer, windows = Sam2MultiScaleAttention(config, 8, 16, 2, stride), torch.randn(3, 4, 4, 8)
    torch.testing.assert_close(window_attention(layer, windows), layer(windows))


def test_memory_attention_equals_transformers():
    config = Sam2VideoConfig(memory_attention_rope_feat_sizes=[3, 3], attn_implementation="eager")
    network, turns = Sam2VideoMemoryAttention(config).eval(), rotations(3, 256, "cpu")
    tokens, (values, places) = torch.randn(9, 256), 3 * torch.randn(2, 22, 64)
    key_turns = torch.cat([turns, turns, torch.ones(4, 128)])
    found = memory_attention(network, tokens, turns, values + places, key_turns, values)
    expected = network(tokens[:, None], values[:, None], None, places[:, None], 4)
    torch.testing.assert_close(found, expected.view(9, 256), atol=1e-4, rtol=0)


def test_the_robots_still_legs_are_part_of_it_and_its_plate_is_not():
    with av.open(EXAMPLES / "robot.mp4") as video:
        frame = [*video.decode(video=0)][22].to_ndarray(format="rgba")
    robot = cv2.imread(EXAMPLES / "robot_truth" / "mask_0022.png", cv2.IMREAD_GRAYSCALE) > 127
    with_plate, head = robot.copy(), robot & (np.arange(len(robot)) < 100)[:, None]
    with_plate[200:250, 165:305] = True
    take = Take([frame])
    whole = boxed(Sam(fetch_model(), torch.device("cpu")), take, 0, with_plate, head)
    assert iou(whole.mask(take.size), robot) > 0.85

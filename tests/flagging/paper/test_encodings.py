from typing import get_args

import numpy as np
import pytest
import torch

from radioray.flagging.paper.encodings import decode, encode
from radioray.flagging.paper.settings import Encoding


@pytest.mark.parametrize("exposure", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize("encoding", get_args(Encoding))
def test_decoding_an_encoded_mask_gives_the_mask_and_a_level_to_within_half_a_step(encoding, exposure):
    levels = torch.from_numpy(np.random.default_rng(0).random((3, 32, 32), np.float32))
    mask = (levels > 0.8).float()
    assert torch.equal(decode(encode(mask, encoding, exposure), encoding), mask)
    assert (decode(encode(levels, encoding, exposure), encoding) - levels).abs().max() <= 0.501 / exposure


@pytest.mark.parametrize(
    ("encoding", "steps"),
    [
        ("latency", [[0, 0, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0]]),
        ("rate", [[0, 0, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1]]),
        ("direct", [[0] * 4, [0.5] * 4, [1] * 4]),
    ],
)
def test_the_codes_for_nothing_a_half_and_one(encoding, steps):
    assert encode(torch.tensor([[[0, 0.5, 1]]]), encoding, 4)[0, 0].T.tolist() == steps

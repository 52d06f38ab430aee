"""The HERA data set that both LSM pipelines share: a part for each simulation, holding both tiers."""

from functools import partial
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from radioray.formats.data_set import Arrays, read_part
from radioray.learning.job import Job
from radioray.recipes.data_sets import generate_parts
from radioray.settings import Strict
from radioray.synthesis import hera

Split = Literal["train", "validation", "test"]

# Each split has its own range of simulation numbers, so its content doesn't depend on the others' sizes.
_SPLIT_STRIDE = 7_000_000


class HeraSettings(Strict):
    """By default the paper's set: 420 spectrograms to train on and 140 to test on, with 70 to validate."""

    seed: int = Field(0, ge=0)
    train: int = Field(30, ge=1, description="Simulations in the training split.")
    validation: int = Field(5, ge=1)
    test: int = Field(10, ge=1)
    baselines: int = Field(14, ge=1, le=2 * hera.N_ANTENNAS, description="Spectrograms from each simulation.")
    samples: int = Field(512, ge=32, le=8192)
    channels: int = Field(512, ge=64, le=8192)


def hera_parts(job: Job, settings: HeraSettings, split: Split) -> list[str]:
    """Make the missing parts of a split, and return the URLs of them all. `read_hera` reads one."""
    card = settings.model_dump(exclude=set(get_args(Split)))
    return generate_parts(
        job, f"hera-{split}", card, getattr(settings, split), partial(_part, settings, split)
    )


def read_hera(url: str, tier: hera.Tier = "benchmark") -> tuple[np.ndarray, np.ndarray]:
    """Read visibilities as complex64[baseline, time, channel], and their `kinds`, which are 0 where clean."""
    part = read_part(url, [tier, "kinds"])
    return part[tier].view(np.complex64), part["kinds"]


def _part(settings: HeraSettings, split: Split, index: int) -> Arrays:
    number = get_args(Split).index(split) * _SPLIT_STRIDE + index
    baselines = list(
        hera.simulate(settings.seed, number, settings.samples, settings.channels, settings.baselines)
    )
    tiers = {tier: [baseline.visibilities(tier) for baseline in baselines] for tier in get_args(hera.Tier)}
    return {
        "antennas": np.array([baseline.antennas for baseline in baselines]),
        "kinds": np.array([baseline.kinds for baseline in baselines]),
        **{tier: np.array(visibilities).view(np.float32) for tier, visibilities in tiers.items()},
    }

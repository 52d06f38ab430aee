"""Make the stamp CNN's examples: what the rest of the cascade finds in scenes, labelled from the truth."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from radioray.detection.cascade import Cascade
from radioray.detection.classify.network import CLASSES
from radioray.detection.noise.normalize import normalize
from radioray.formats.data_set import Arrays
from radioray.settings import SearchSettings, Strict
from radioray.synthesis.emitters import FAMILIES
from radioray.synthesis.scenes import Scene, make_scene

Split = Literal["train", "validation", "test", "unseen"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test", "unseen")
# The label of a signal that is real, but neither clearly continuous nor clearly intermittent.
EITHER = len(CLASSES)
LOWERED_SNR = 5.0


class Scenes(Strict):
    seed: int = 0
    scenes_per_part: int = Field(100, ge=1)
    families: dict[str, float] = Field(description="Relative frequency of each family of signals.")
    unseen_families: dict[str, float] = Field(description="Families that only the `unseen` split holds.")

    @field_validator("families", "unseen_families")
    @classmethod
    def _known(cls, families: dict[str, float]) -> dict[str, float]:
        if not families or set(families) - set(FAMILIES) or min(families.values()) <= 0:
            raise ValueError(f"give positive frequencies to some of {', '.join(FAMILIES)}")
        return families


def scenes_of_part(settings: Scenes, split: Split, part: int) -> Iterator[Scene]:
    families = settings.unseen_families if split == "unseen" else settings.families
    for index in range(settings.scenes_per_part):
        rng = np.random.default_rng([settings.seed, SPLITS.index(split), part, index])
        yield make_scene(rng, families)


def make_part(settings: Scenes, split: Split, part: int) -> Arrays:
    # Users may lower the threshold, and the CNN must not undo that: it also trains on fainter signals.
    examples = [
        _examples(scene, LOWERED_SNR if index % 8 == 7 else None)
        for index, scene in enumerate(scenes_of_part(settings, split, part))
    ]
    return {name: np.concatenate([scene[name] for scene in examples]) for name in examples[0]}


def _examples(scene: Scene, min_snr: float | None) -> Arrays:
    geometry = scene.frame.geometry
    cascade = Cascade(SearchSettings(max_drift=scene.max_drift, min_snr=min_snr), None)
    tracks, courses, stamps, features = cascade.candidates(normalize(scene.frame.data), geometry)
    owners = scene.identify(courses[:, 0], tracks["first"], tracks["stop"], tracks["fwhm"], tracks["snr"])
    classes = (*CLASSES, "either")
    labels = np.array([classes.index(scene.emitters[i].shape) if i >= 0 else 0 for i in owners], np.int64)
    # Telling noise from a faint signal is the threshold's job, and no stamp could do it better.
    kept = (labels > 0) | (tracks["snr"] > 7.5) | (min_snr is None)
    return {"stamps": stamps[kept], "features": features[kept], "labels": labels[kept]}

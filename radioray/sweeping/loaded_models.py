"""The two models, built from a sweep's settings, and the single thread that they run on."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from radioray import models, overrides
from radioray.cluster.embedded import local_cpus
from radioray.formats.reader import Observation
from radioray.runs.selection import Selection
from radioray.settings import SearchSettings
from radioray.sweeping.shards import Layout

# Read by libraries that the models import only when they first need them.
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ),
    "1",
)


def chosen_models(settings: SearchSettings) -> dict[str, models.ChosenModel]:
    return {role: models.chosen_model(getattr(settings, role)) for role in models.ROLES}


@dataclass(frozen=True)
class LoadedModels:
    settings: SearchSettings
    detector: models.Detector | None
    flagger: models.Flagger | None

    @classmethod
    def build(
        cls, settings: SearchSettings, chosen: dict[str, models.ChosenModel], device: str = "cpu"
    ) -> "LoadedModels":
        return cls(
            settings,
            models.build_detector(settings, chosen["detector"], device),
            models.build_flagger(settings, chosen["flagger"], device),
        )

    @property
    def wants_gpu(self) -> bool:
        """Tell whether either model says that it gains from a GPU."""
        return any(getattr(model, "wants_gpu", False) for model in (self.detector, self.flagger))

    def layout(self, observation: Observation, shard_channels: int | None) -> Layout:
        selection = Selection(self.settings.band, self.settings.exclude)
        return Layout(observation, self.detector, self.flagger, shard_channels, selection)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold every library to one thread. Workers are the parallelism, and sums then agree on any machine."""
    torch_threads = _swap_torch_threads(1)
    try:
        with overrides.environment(**ONE_THREAD), threadpool_limits(1):
            yield
    finally:
        _swap_torch_threads(torch_threads or int(os.environ.get("OMP_NUM_THREADS") or local_cpus()))


def _swap_torch_threads(count: int) -> int | None:
    """Set torch's threads, if a model has imported it, and return the earlier count."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    earlier = torch.get_num_threads()
    torch.set_num_threads(count)
    return earlier

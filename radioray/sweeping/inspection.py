"""`radioray inspect`: what a sweep would make of each input, from its header alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from radioray.errors import InputError
from radioray.formats.reader import find_observations, open_observation
from radioray.storage import stores
from radioray.sweeping.loaded_models import LoadedModels, chosen_models
from radioray.sweeping.settings import SweepSettings
from radioray.sweeping.shards import Layout


@dataclass(frozen=True)
class Inspection:
    name: str
    format: str
    header: dict[str, Any]
    products: list[str]
    layout: Layout

    @property
    def drift_step_hz_s(self) -> float:
        """Return the smallest drift that moves a tone by one channel over the observation."""
        geometry = self.layout.geometry
        return abs(geometry.unit_drift_hz_s) / max(geometry.n_samples - 1, 1)


def inspect_inputs(inputs: Iterable[str], settings: SweepSettings) -> Iterator[Inspection | InputError]:
    loaded = LoadedModels.build(settings.search, chosen_models(settings))
    for url in find_observations(inputs):
        try:
            with open_observation(url, settings.data_column) as observation:
                layout = loaded.layout(observation, settings.shard_channels)
                products = list(observation.products)
                yield Inspection(stores.redact(url), observation.format, observation.header, products, layout)
        except InputError as error:
            yield error

"""`radioray inspect`: what a sweep would make of each input, from its header alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from radioray.errors import InputError
from radioray.formats import storage
from radioray.formats.inputs import expand_inputs
from radioray.formats.reader import open_observation
from radioray.jobs.shards import Layout
from radioray.jobs.sweep_settings import SweepSettings
from radioray.jobs.toolkit import Toolkit, stored_models


@dataclass(frozen=True)
class Inspection:
    name: str
    format: str
    header: dict[str, Any]
    products: list[str]
    layout: Layout

    @property
    def drift_step_hz_s(self) -> float:
        """The smallest drift that moves a tone by one channel over the observation."""
        geometry = self.layout.geometry
        return abs(geometry.unit_drift_hz_s) / max(geometry.n_samples - 1, 1)


def inspect_inputs(inputs: Iterable[str], settings: SweepSettings) -> Iterator[Inspection | InputError]:
    toolkit = Toolkit.build(settings.search, stored_models(settings.search))
    for url in expand_inputs(inputs):
        try:
            with open_observation(url) as observation:
                layout = toolkit.layout(observation, settings.shard_channels)
                products = list(observation.products)
                yield Inspection(
                    storage.redact(url), observation.format, observation.header, products, layout
                )
        except InputError as error:
            yield error

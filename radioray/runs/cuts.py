"""Cuts in S/N, drift, width and frequency, for the commands that follow a sweep."""

from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from radioray.settings import Bands, Strict

QUANTITIES = {"snr": "S/N", "drift": "|drift| in Hz/s", "width": "width in Hz"}


class Cuts(Strict):
    """Which hits or events to keep. Drift is of either sign, in Hz/s; width is in Hz, and bands in MHz."""

    min_snr: float | None = Field(None, ge=0)
    max_snr: float | None = Field(None, ge=0)
    min_drift: float | None = Field(None, ge=0)
    max_drift: float | None = Field(None, ge=0)
    min_width: float | None = Field(None, ge=0)
    max_width: float | None = Field(None, ge=0)
    band: Bands = ()
    exclude: Bands = ()

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        for name in QUANTITIES:
            low, high = self._limits(name)
            if low is not None and high is not None and low > high:
                raise ValueError(f"min_{name} must not exceed max_{name}")
        return self

    def keeps(self, table: pa.Table) -> np.ndarray:
        """Mark the rows of `hits` or `events` that pass every cut. An event's S/N is its `on_snr`."""
        columns = {
            "snr": "snr" if "snr" in table.column_names else "on_snr",
            "drift": "drift_hz_s",
            "width": "width_hz",
        }
        kept = np.ones(len(table), bool)
        for name, column in columns.items():
            low, high = self._limits(name)
            if low is not None:
                kept &= np.abs(table[column].to_numpy()) >= low
            if high is not None:
                kept &= np.abs(table[column].to_numpy()) <= high
        if self.band or self.exclude:
            kept &= is_selected(table["frequency_mhz"].to_numpy(), self.band, self.exclude)
        return kept

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        words = [
            f"{label} {side} {limit:g}"
            for name, label in QUANTITIES.items()
            for side, limit in zip(("at least", "at most"), self._limits(name), strict=True)
            if limit is not None
        ]
        for side, bands in (("within", self.band), ("outside", self.exclude)):
            words += [f"{side} {', '.join(f'{low:.10g}:{high:.10g}' for low, high in bands)} MHz"] * bool(
                bands
            )
        return "; ".join(words)

    def _limits(self, name: str) -> tuple[float | None, float | None]:
        return getattr(self, f"min_{name}"), getattr(self, f"max_{name}")


def is_selected(frequency_mhz: np.ndarray, band: Bands, exclude: Bands) -> np.ndarray:
    """Mark the frequencies that lie in one of `band`, if there are any, and in none of `exclude`."""

    def within(bands: Bands) -> np.ndarray:
        inside = np.zeros(np.shape(frequency_mhz), bool)
        for low, high in bands:
            inside |= (frequency_mhz >= low) & (frequency_mhz <= high)
        return inside

    return (within(band) | (not band)) & ~within(exclude)

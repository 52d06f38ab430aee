"""The settings of `inject`."""

import math
from typing import Self

from pydantic import Field, model_validator

from radioray.sweeping.settings import SweepSettings
from radioray.synthesis.injection import Population

# From well below the default threshold to well above it: in S/N, and in strength, which must also be
# enough for the fastest drifts.
DEFAULT_RANGES = {"snr": (4.0, 40.0), "strength": (4.0, 200.0)}


class InjectSettings(SweepSettings):
    """A sweep's settings, so that one file serves both. Flags remove no hit, so no flagger is run."""

    signals: int = Field(2000, ge=1, le=10**8)
    strength_low: float | None = Field(None, gt=0)
    strength_high: float | None = Field(None, gt=0)
    snr_low: float | None = Field(None, gt=0)
    snr_high: float | None = Field(None, gt=0)
    width: float = Field(0.0, ge=0, le=1e6, description="FWHM in Hz; 0 for an unresolved tone.")
    seed: int = Field(0, ge=0)
    sefd: float | None = Field(None, gt=0, description="The system equivalent flux density, in Jy.")
    polarizations: int = Field(2, ge=1, le=2, description="How many were summed.")
    distance: float | None = Field(None, gt=0, description="In parsecs.")

    @property
    def population(self) -> Population:
        """Describe the tones to draw: by their strength, unless a range of S/N was given."""
        level = "snr" if self.snr_low or self.snr_high else "strength"
        low, high = DEFAULT_RANGES[level]
        first, last = getattr(self, f"{level}_low"), getattr(self, f"{level}_high")
        first = first or min(self.min_snr / 2 if self.min_snr else low, (last or math.inf) / 2)
        return Population(level, (first, last or first * high / low), self.max_drift, self.width)

    @model_validator(mode="after")
    def _can_be_measured(self) -> Self:
        if self.detector == "none":
            raise ValueError("there must be a detector to measure")
        if (self.snr_low or self.snr_high) and (self.strength_low or self.strength_high):
            raise ValueError("give a range of strength or one of snr, not both")
        if self.distance and not self.sefd:
            raise ValueError("a distance gives an EIRP only with the sefd")
        level, (low, high) = self.population.level, self.population.level_range
        if low > high:
            raise ValueError(f"{level}_low must not exceed {level}_high")
        return self

"""The compact flagger's sections of a recipe."""

from pydantic import Field

from radioray.flagging.compact.records import UNITS_MULTIPLE
from radioray.settings import Strict


class ReservoirSettings(Strict):
    """The neurons and their fixed weights."""

    seed: int = Field(0, ge=0)
    fast_neurons: int = Field(8, ge=4, le=256, multiple_of=UNITS_MULTIPLE)
    slow_neurons: int = Field(8, ge=0, le=256, multiple_of=UNITS_MULTIPLE)
    fast_samples: float = Field(1.0, ge=0.25, le=100, description="The typical membrane time constant.")
    slow_samples: float = Field(4.0, ge=0.25, le=100)
    input_gain: float = Field(0.4, gt=0, le=10, description="The potential to which 1 σ charges a neuron.")
    recurrent_gain: float = Field(0.2, ge=0, le=0.5, description="Above 0.5, activity could feed itself.")


class ReadoutSettings(Strict):
    """The trained layers, and the score that makes a flag."""

    hidden: int = Field(32, ge=4, le=1024, multiple_of=UNITS_MULTIPLE)
    second: int = Field(12, ge=4, le=1024, multiple_of=UNITS_MULTIPLE)
    membrane: bool = Field(True, description="Read the membrane potentials.")
    spikes: bool = Field(True, description="Read the spikes.")
    threshold: float = Field(0.6, gt=0, lt=1, description="The score above which a pixel is flagged.")

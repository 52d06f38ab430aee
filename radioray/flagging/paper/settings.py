"""What defines one of the paper's machines. The defaults are its best."""

from typing import Literal

from pydantic import Field

from radioray.settings import Strict

Encoding = Literal["latency", "rate", "direct"]
Readout = Literal["linear", "relu", "transformer"]

# Samples and channels in a patch. The channels are the reservoir's inputs and the readout's outputs.
PATCH = 32


class MachineSettings(Strict):
    encoding: Encoding = "direct"
    readout: Readout = "transformer"
    neurons: int = Field(1024, ge=128, le=16384)
    exposure: int = Field(32, ge=1, le=128, description="Steps of 1 ms for which each sample is shown.")
    sparsity: float = Field(0.23, ge=0, le=1, description="The chance that an input reaches a neuron.")
    seed: int = Field(0, ge=0)

    @property
    def readouts_per_sample(self) -> int:
        """Count a sample's readouts: one a step for latency, or else one mean over its exposure."""
        return self.exposure if self.encoding == "latency" else 1

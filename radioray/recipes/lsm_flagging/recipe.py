"""The settings of the LSM paper's pipeline. The defaults are the paper's."""

import itertools
from typing import Literal, get_args

from pydantic import Field

from radioray.flagging.paper.settings import Encoding, MachineSettings, Readout
from radioray.learning.schedule import Schedule
from radioray.learning.search_space import Search
from radioray.recipes.hera_set import HeraSettings
from radioray.settings import Strict


class Data(Strict):
    """A share below 1 takes that part of each simulation's patches, at random."""

    hera: HeraSettings = HeraSettings()
    tier: Literal["benchmark", "faint"] = "benchmark"
    train_share: float = Field(1, gt=0, le=1)
    validation_share: float = Field(1, gt=0, le=1)
    test_share: float = Field(1, gt=0, le=1)
    states_gb: float = Field(8, ge=0, description="Memory in which each worker keeps the reservoir's states.")


class Evaluation(Strict):
    machines: list[MachineSettings] | None = Field(
        None, description="By default the nine pairs of encoding and readout, otherwise like the model."
    )
    seeds: int = Field(5, ge=1, description="Each machine is trained from this many seeds.")
    peers: list[Literal["aoflagger", "median_filter"]] = Field(["aoflagger", "median_filter"])


class Recipe(Strict):
    pipeline: Literal["lsm_flagging"]
    data: Data = Data()
    model: MachineSettings = MachineSettings()
    training: Schedule = Schedule(learning_rate=1e-4, factor=0.5, patience=10)
    search: Search = Search()
    evaluation: Evaluation = Evaluation()

    @property
    def machines(self) -> list[MachineSettings]:
        """List the machines that `evaluate` compares."""
        if self.evaluation.machines is not None:
            return self.evaluation.machines
        pairs = itertools.product(get_args(Readout), get_args(Encoding))
        return [self.model.model_copy(update={"readout": r, "encoding": e}) for r, e in pairs]

"""The settings of the CNN paper's pipeline. The defaults are the paper's."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from radioray.learning.schedule import Schedule
from radioray.learning.search_space import Search
from radioray.settings import Strict

Architecture = Literal["baseline", "final"]
Regime = Literal["full", "bright"]
Signals = Literal[1, 2]

# Two frames of each S/N level.
FEWEST_FRAMES = 12


class Data(Strict):
    seed: int = Field(0, ge=0)
    train_frames: int = Field(120_000, ge=FEWEST_FRAMES, description="With the validation share.")
    validation_share: float = Field(0.2, gt=0, lt=1)
    test_frames: int = Field(24_000, ge=FEWEST_FRAMES)
    stream: bool = Field(False, description="Store no training frames, and make new ones for every epoch.")
    noise_from: str | None = Field(None, description="An observation to draw the noise means from.")

    @property
    def validation_frames(self) -> int:
        return round(self.train_frames * self.validation_share)

    @model_validator(mode="after")
    def _both_shares_have_frames(self) -> Self:
        if not FEWEST_FRAMES <= self.validation_frames <= self.train_frames - FEWEST_FRAMES:
            raise ValueError(f"training and validation each need at least {FEWEST_FRAMES} of train_frames")
        return self


class Model(Strict):
    architecture: Architecture = "final"
    signals: Signals = 1
    regime: Regime = Field("bright", description="bright trains on 10 to 25 dB only.")
    seed: int = Field(0, ge=0, lt=2**32)

    @property
    def name(self) -> str:
        return f"{self.architecture}-{self.regime}-{self.signals}" + (
            f"-seed{self.seed}" if self.seed else ""
        )


class Evaluation(Strict):
    models: list[Model] = Field(
        [
            Model(architecture=architecture, regime=regime, signals=signals)
            for signals in get_args(Signals)
            for architecture in get_args(Architecture)
            for regime in get_args(Regime)
        ],
        description="Those to train and score beside the recipe's own; by default the paper's eight.",
    )
    peers: list[Literal["turboseti", "radioray"]] = Field(["turboseti", "radioray"])
    turboseti_frames: int | None = Field(
        None, ge=FEWEST_FRAMES, description="turboSETI is slow: give it only the first test frames."
    )


class Recipe(Strict):
    pipeline: Literal["cnn_localization"]
    data: Data = Data()
    model: Model = Model()
    training: Schedule = Schedule(stop_patience=10)
    search: Search = Search()
    evaluation: Evaluation = Evaluation()

"""A sweep's settings: one model serves the command line, YAML files and Python."""

from pydantic import BaseModel, ConfigDict, Field


class Strict(BaseModel):
    """Base of everything that users write in YAML: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SearchSettings(Strict):
    """The settings that decide what the tables hold."""

    max_drift: float = Field(4.0, ge=0, description="Largest drift to search, of either sign, in Hz/s.")
    min_snr: float | None = Field(
        None, gt=0, description="Lowest S/N; by default set by the false-alarm rate."
    )
    detector: str = Field("cascade", description="cascade, dedoppler, none, or a model folder.")
    flagger: str = Field("lsm", description="lsm, none, or a model folder.")

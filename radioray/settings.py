"""A sweep's settings: one model serves the command line, YAML files and Python."""

import os
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator


class Strict(BaseModel):
    """Base of everything that users write in YAML: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """pydantic would take true for 1, and refuse a `Path` for a string."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
            raise ValueError("should be a number")
        return os.fspath(value) if isinstance(value, os.PathLike) and annotation is str else value


class SearchSettings(Strict):
    """The settings that decide what the tables hold."""

    max_drift: float = Field(4.0, ge=0, description="Largest drift to search, of either sign, in Hz/s.")
    min_snr: float | None = Field(
        None, gt=0, description="Lowest S/N; by default set by the false-alarm rate."
    )
    detector: str = Field("cascade", description="cascade, dedoppler, none, or a model folder.")
    flagger: str = Field("lsm", description="lsm, none, or a model folder.")

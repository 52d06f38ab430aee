"""A sweep's settings: one model serves the command line, YAML files and Python."""

import os
from functools import partial
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)


class Strict(BaseModel):
    """Base of everything that users write in YAML: frozen, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse true for a number and accept a `Path` for a string, where pydantic does the opposite."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and annotation in (int, float, int | None, float | None):
            raise ValueError("should be a number")
        return os.fspath(value) if isinstance(value, os.PathLike) and annotation is str else value


def _band(value: Any) -> tuple[float, float]:
    """Read "LOW:HIGH", or a pair of numbers."""
    try:
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise ValueError("should be LOW:HIGH in MHz, such as 1419:1421.5") from None
    if not low < high:
        raise ValueError("a range goes from low to high")
    return low, high


def _bands(value: Any) -> tuple[tuple[float, float], ...]:
    """Read a list of ranges, or a single one, and put them in order."""
    is_list = isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float))
    return tuple(sorted({_band(each) for each in (value if is_list else [value])}))


# Ranges of frequency, each as low and high in MHz.
Bands = Annotated[tuple[tuple[float, float], ...], BeforeValidator(_bands)]


def model_name(choice: Any) -> str:
    """Name a `detector` or `flagger` setting, which may be the user's own function, class or object."""
    if isinstance(choice, str):
        return choice
    choice = choice.func if isinstance(choice, partial) else choice
    named = choice if hasattr(choice, "__qualname__") else type(choice)
    return f"{named.__module__}:{named.__qualname__}"


def _model_choice(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if not (callable(value) or hasattr(value, "tiling")):
        raise ValueError("should be a model's name or folder, module:name, or a function")
    return value


ModelChoice = Annotated[Any, BeforeValidator(_model_choice), PlainSerializer(model_name, when_used="json")]


class SearchSettings(Strict):
    """The settings that decide what the tables hold."""

    max_drift: float = Field(4.0, ge=0, description="Largest drift to search, of either sign, in Hz/s.")
    min_snr: float | None = Field(
        None, gt=0, description="Lowest S/N; by default set by the false-alarm rate."
    )
    detector: ModelChoice = Field("cascade", description="cascade, dedoppler, none, a folder or module:name.")
    flagger: ModelChoice = Field("lsm", description="lsm, none, a folder or module:name.")
    flag_threshold: float | None = Field(
        None, gt=0, lt=1, description="The score that makes a flag; by default the model's own."
    )
    protect: Bands = Field((), description="Ranges of MHz that are never flagged.")
    band: Bands = Field((), description="Ranges of MHz to sweep; by default all.")
    exclude: Bands = Field((), description="Ranges of MHz to leave out.")
    data_column: str | None = Field(None, description="The column of a Measurement Set; by default DATA.")

    def with_model_names(self) -> "SearchSettings":
        """Return just these settings, with a name for each model that was given as an object."""
        if type(self) is SearchSettings and isinstance(self.detector, str) and isinstance(self.flagger, str):
            return self
        return SearchSettings(**self.model_dump(mode="json", include=set(SearchSettings.model_fields)))

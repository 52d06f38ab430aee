"""What a sweep asks of a detector and of a flagger, and how the settings choose them."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from radioray.errors import UsageError
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage.model_folder import StoredModel, load_model
from radioray.tiling import Tile, Tiling

SHIPPED = {"cascade": "stamp_cnn", "lsm": "compact_lsm"}


class Detector(Protocol):
    def tiling(self, geometry: Geometry) -> Tiling | None:
        """None where the channels are too wide for any drift to show."""

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        """A tile's findings, in columns of the detector's own, and how many owned pixels were searched.

        `pixels` is float32 [time, channel], covers `tile.read`, may be a view and is left unchanged.
        """

    def finish(self, findings: pa.Table, geometry: Geometry) -> pa.Table:
        """An observation's `SIGNALS`, from the findings of all its tiles in any order.

        The table's metadata may hold a "note" on the observation, and "n_dc_spikes" that were dropped.
        """


class Flagger(Protocol):
    def tiling(self, geometry: Geometry) -> Tiling: ...

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        """The `RECTANGLES` inside `tile.owned`. `pixels` is as for a detector, or complex64."""


def stored_model(choice: str) -> StoredModel | None:
    """The weights behind a `detector` or `flagger` setting, if it has any."""
    if choice in ("none", "dedoppler"):
        return None
    return load_model(
        str(Path(__file__).parent / "weights" / SHIPPED[choice]) if choice in SHIPPED else choice
    )


# The architectures are imported as they are asked for: some need an extra, and all take time to import.


def build_detector(
    settings: SearchSettings, model: StoredModel | None, device: str = "cpu"
) -> Detector | None:
    if settings.detector == "none":
        return None
    if model is None or model.kind == "stamp_cnn":
        from radioray.detection.cascade import Cascade

        return Cascade(settings, model, device)
    if model.kind == "paper_cnn":
        from radioray.detection.paper.detector import PaperDetector

        return PaperDetector(settings, model, device)
    raise UsageError(f"{settings.detector} holds a {model.kind} model, which is not a detector")


def build_flagger(settings: SearchSettings, model: StoredModel | None, device: str = "cpu") -> Flagger | None:
    if settings.flagger == "none":
        return None
    if model is not None and model.kind == "compact_lsm":
        from radioray.flagging.compact.flagger import CompactFlagger

        return CompactFlagger(model, device, settings.flag_threshold)
    if model is not None and model.kind == "paper_lsm":
        from radioray.flagging.paper.flagger import PaperFlagger

        return PaperFlagger(model, device, settings.flag_threshold)
    raise UsageError(f"{settings.flagger} is not a flagger")


def kept_detector(settings: SearchSettings, device: str) -> Detector | None:
    return _built(build_detector, settings, _version(settings.detector), device)


def kept_flagger(settings: SearchSettings, device: str) -> Flagger | None:
    return _built(build_flagger, settings, _version(settings.flagger), device)


def _version(choice: str) -> tuple[str, str]:
    """A model folder may be retrained between two calls, so it is known by its hash as well as its name."""
    model = None if choice in SHIPPED else stored_model(choice)
    return choice, model.sha256 if model else ""


@lru_cache(maxsize=8)
def _built(build: Callable[..., Any], settings: SearchSettings, version: tuple[str, str], device: str) -> Any:
    return build(settings, stored_model(version[0]), device)

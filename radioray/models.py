"""What a sweep asks of a detector and of a flagger, and how the settings choose them."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from radioray.errors import UsageError
from radioray.extras import needing_extras, require
from radioray.geometry import Geometry
from radioray.settings import SearchSettings
from radioray.storage.model_folder import StoredModel, load_model
from radioray.tiling import Tile, Tiling
from radioray.user_models.loading import UserModel, is_users

SHIPPED = {"cascade": "stamp_cnn", "lsm": "compact_lsm"}
ROLES = ("detector", "flagger")

# What a setting stands for: weights for one of radioray's architectures, the user's own code, or neither.
ChosenModel = StoredModel | UserModel | None


class Detector(Protocol):
    def tiling(self, geometry: Geometry) -> Tiling | None:
        """Choose the tiles of an observation; None if it can't be searched."""

    def search(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> tuple[pa.Table, int]:
        """Return a tile's findings, in columns of the detector's own, and how many owned pixels it searched.

        `pixels` is float32 [time, channel], covers `tile.read`, may be a view and is left unchanged.
        """

    def finish(self, findings: pa.Table, geometry: Geometry) -> pa.Table:
        """Make an observation's `SIGNALS` from the findings of all its tiles, in any order.

        The table's metadata may hold a "note" on the observation, and "n_dc_spikes" that were dropped.
        """


class Flagger(Protocol):
    """Marks interference. One that shares evidence between baselines also has `flag_together`."""

    def tiling(self, geometry: Geometry) -> Tiling:
        """Choose the tiles of an observation, or of one product of visibilities."""

    def flag(self, pixels: np.ndarray, tile: Tile, geometry: Geometry) -> pa.Table:
        """Return the `RECTANGLES` inside `tile.owned`. `pixels` is as for a detector, or complex64."""


def chosen_model(choice: Any) -> ChosenModel:
    """Find what a `detector` or `flagger` setting stands for. No code of the user's is run yet."""
    return UserModel.of(choice) if is_users(choice) else stored_model(choice)


def stored_model(choice: str) -> StoredModel | None:
    """Load the weights of a shipped model or a model folder; None for a name that needs no weights."""
    if choice in ("none", "dedoppler"):
        return None
    return load_model(
        str(Path(__file__).parent / "weights" / SHIPPED[choice]) if choice in SHIPPED else choice
    )


# The architectures are imported as they are asked for: some need an extra, and all take time to import.


def build_detector(settings: SearchSettings, model: ChosenModel, device: str = "cpu") -> Detector | None:
    """Build the detector that `model` is, or holds the weights of."""
    if isinstance(model, UserModel):
        return _users_model("detector", model.load(), settings, device)
    if settings.detector == "none":
        return None
    if model is None or model.kind == "stamp_cnn":
        from radioray.detection.cascade import Cascade

        return Cascade(settings, model, device)
    if model.kind == "paper_cnn":
        from radioray.detection.paper.detector import PaperDetector

        return PaperDetector(settings, model, device)
    raise UsageError(f"{settings.detector} holds a {model.kind} model, which is not a detector")


def build_flagger(settings: SearchSettings, model: ChosenModel, device: str = "cpu") -> Flagger | None:
    """Build the flagger that `model` is, or holds the weights of."""
    if isinstance(model, UserModel):
        return _users_model("flagger", model.load(), settings, device)
    if settings.flagger == "none":
        return None
    if model is not None and model.kind == "compact_lsm":
        from radioray.flagging.compact.flagger import CompactFlagger

        return CompactFlagger(model, device, settings.flag_threshold)
    if model is not None and model.kind == "paper_lsm":
        with needing_extras(settings.flagger):
            from radioray.flagging.paper.flagger import PaperFlagger

        return PaperFlagger(model, device, settings.flag_threshold)
    raise UsageError(f"{settings.flagger} is not a flagger")


def kept_detector(settings: SearchSettings, device: str) -> Detector | None:
    """Return the detector for `detect`, which is built once for many calls."""
    return _kept("detector", settings, device)


def kept_flagger(settings: SearchSettings, device: str) -> Flagger | None:
    """Return the flagger for `flag`, which is built once for many calls."""
    return _kept("flagger", settings, device)


def _kept(role: str, settings: SearchSettings, device: str) -> Any:
    choice, named = getattr(settings, role), settings.with_model_names()
    if device != "cpu":
        with needing_extras(f"device {device}", torch="gpu"):
            require("torch")
    if not is_users(choice):
        # A model folder may be retrained between two calls, so it is known by its hash as well as its name.
        model = None if choice in SHIPPED else stored_model(choice)
        return _kept_own(role, named, model and model.sha256, device)
    given = UserModel.of(choice).load() if isinstance(choice, str) else choice
    return (_kept_class if isinstance(given, type) else _users_model)(role, given, named, device)


@lru_cache(maxsize=8)
def _kept_own(role: str, settings: SearchSettings, sha256: str | None, device: str) -> Any:
    build = build_detector if role == "detector" else build_flagger
    return build(settings, stored_model(getattr(settings, role)), device)


def _users_model(role: str, given: Any, settings: SearchSettings, device: str) -> Any:
    from radioray.user_models.adapters import adapted

    return adapted(role, given, settings, device)


_kept_class = lru_cache(maxsize=2)(_users_model)

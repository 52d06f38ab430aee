"""Find narrow-band signals and flag interference in radio observations."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `radioray --help` does not wait for NumPy, nor `detect` for Ray.
_HOMES = {
    "InputError": "errors",
    "ModelError": "errors",
    "Run": "runs.run",
    "Spectrogram": "spectrogram",
    "UsageError": "errors",
    "apply": "runs.apply",
    "cadence": "candidates.cadences",
    "detect": "api",
    "export": "runs.exports.files",
    "flag": "api",
    "inject": "candidates.limits.measure",
    "open_observation": "formats.reader",
    "write_report": "candidates.report.page",
    "read_tiles": "cluster.tiles",
    "sweep": "sweeping.driver",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'radioray' has no attribute {name!r}")
    return getattr(import_module(f"radioray.{_HOMES[name]}"), name)

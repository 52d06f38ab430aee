"""Find narrow-band signals and flag interference in radio observations."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `radioray --help` does not wait for NumPy, nor `detect` for Ray.
_HOMES = {
    "InputError": "errors",
    "Run": "formats.run",
    "Spectrogram": "spectrogram",
    "UsageError": "errors",
    "cadence": "jobs.cadence",
    "detect": "api",
    "export": "formats.export",
    "flag": "api",
    "inject": "jobs.inject",
    "open_observation": "formats.reader",
    "write_report": "candidates.report",
    "sweep": "jobs.sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'radioray' has no attribute {name!r}")
    return getattr(import_module(f"radioray.{_HOMES[name]}"), name)

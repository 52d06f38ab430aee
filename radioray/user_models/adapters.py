"""Turns whatever a user gives, a function, a class or an object, into a `Detector` or a `Flagger`."""

from typing import Any

from radioray.errors import ModelError, UsageError
from radioray.settings import SearchSettings, model_name
from radioray.user_models.calls import blaming, called_with
from radioray.user_models.detectors import CheckedDetector, FunctionDetector
from radioray.user_models.flaggers import CheckedFlagger, FunctionFlagger

# For each role: the methods of its protocol, and the adapters for that and for a function.
_ROLES = {
    "detector": (("tiling", "search", "finish"), CheckedDetector, FunctionDetector),
    "flagger": (("tiling", "flag"), CheckedFlagger, FunctionFlagger),
}


def adapted(role: str, given: Any, settings: SearchSettings, device: str) -> Any:
    """Build a class, with `settings` and `device` if it takes them, and wrap the result for its role."""
    methods, for_protocol, for_function = _ROLES[role]
    try:
        with blaming(given):
            model = called_with(given, settings=settings, device=device) if isinstance(given, type) else given
    except ModelError as error:
        raise UsageError(str(error)) from error.__cause__
    if all(callable(getattr(model, method, None)) for method in methods):
        return for_protocol(model, settings)
    if callable(model):
        return for_function(model, settings)
    raise UsageError(
        f"{model_name(given)} is not a {role}: it must be callable, or have the methods {', '.join(methods)}"
    )

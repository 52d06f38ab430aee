"""Failures that a user can put right. Their messages are shown as they are, with no traceback."""


class UsageError(ValueError):
    """The call was wrong and nothing ran. Exit status 2."""


class InputError(Exception):
    """One input can't be read; the others still complete. Exit status 1."""


class ModelError(InputError):
    """A user's own model raised, or returned the wrong thing. The message gives the user's line."""

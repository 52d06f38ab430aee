"""What a test does when the machine lacks something that it needs."""

import os
import shutil

import pytest


def lacking(reason):
    """Skip on a user's machine; fail in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or lacking(f"{name} is not on PATH")

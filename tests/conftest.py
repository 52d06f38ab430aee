import os
from pathlib import Path

import pytest

from tests import needs

pytest_plugins = ["tests.network", "tests.s3"]

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("RADIORAY_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        needs.lacking(f"no real files in {folder}: set RADIORAY_TEST_DATA")
    return folder

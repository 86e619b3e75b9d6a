import locale
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data. Tests that ask for it are skipped where there is none."""
    folder = Path(os.environ.get("DIFFEO_DATA", ""))
    if not (folder / "usps").is_dir():
        pytest.skip("DIFFEO_DATA does not name the folder of public data")
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _locale_is_restored():
    """Writing DICOM with SimpleITK resets it, and later tests would then open files as ASCII."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)

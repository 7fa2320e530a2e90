from pathlib import Path

import pytest

_SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Real captures, which other people made and the repository does not carry."""
    if not _SHARED_DATA.is_dir():
        pytest.skip(f"no real data in {_SHARED_DATA}")
    return _SHARED_DATA

import pytest


@pytest.fixture
def location(tmp_path):
    """Where an empty journal can be made."""
    return str(tmp_path / "runs.db")

import pytest


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def location(request, tmp_path):
    """Where an empty journal can be made."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "runs.db")

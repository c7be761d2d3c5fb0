import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def small_pieces(monkeypatch):
    """So that a small file is cut in as many places as a large one."""
    monkeypatch.setattr("trainwatch._formats.tables.record_list.PIECE", 300)
    monkeypatch.setattr("trainwatch._formats.io.appending.AppendReader.piece", 300)

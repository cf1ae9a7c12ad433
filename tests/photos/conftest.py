import pytest


@pytest.fixture(autouse=True)
def features(tmp_path, monkeypatch):
    """The folder of cached features: a new one for each test, on a disk that need not have much room."""
    monkeypatch.setattr("netc.runtime.feature_cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("netc.runtime.feature_cache.SPARE_BYTES", 0)
    return tmp_path / "cache" / "features"

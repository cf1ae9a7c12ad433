import shutil
from contextlib import chdir

import pytest
from fault_samples import write_samples


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("samples")):
        write_samples()
    return folder


@pytest.fixture
def samples(originals, tmp_path, monkeypatch):
    """Works in a copy of the sample files."""
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "samples"))
    return tmp_path / "samples"

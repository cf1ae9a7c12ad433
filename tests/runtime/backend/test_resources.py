import pytest

from netc.runtime.backend import resources
from netc.spec.support.errors import NetcError
from netc.spec.support.files import locked


@pytest.mark.parametrize(("limit", "free"), [("90000000\n", 60_000_000), ("max\n", None)])
def test_a_container_bounds_the_free_memory(tmp_path, monkeypatch, limit, free):
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.stat").write_text("anon 30000000\nfile 50000000\n")
    monkeypatch.setattr(resources, "_CGROUPS", [(tmp_path / "memory.max", "anon")])
    if free is None:
        resources.need_memory(70_000_000, "it")
    else:
        with pytest.raises(NetcError, match="it would take 70 MB of memory, but 60 MB is free"):
            resources.need_memory(70_000_000, "it")


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    with locked(tmp_path / "run"), pytest.raises(NetcError, match="another run"), locked(tmp_path / "run"):
        pass
    with locked(tmp_path / "run"):
        (tmp_path / "run" / "file").touch()
    with pytest.raises(NetcError, match="cannot write to"), locked(tmp_path / "run" / "file"):
        pass

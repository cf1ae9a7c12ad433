import pytest
from mpi_jobs import finish, needs_mpi, start
from photo_samples import SMALL, history, succeeds, write_photos, write_spec


@needs_mpi
@pytest.mark.parametrize("options", [[], ["--augment", "random_crop(16) -> random_warp(0.1) -> pca_color"]])
def test_two_ranks_train_a_head_as_one_process_does(cli, tmp_path, monkeypatch, options):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "shared"))
    photos = write_photos(tmp_path / "photos", count=25)
    words = [
        write_spec(tmp_path, SMALL),
        "--data",
        photos,
        "--only",
        "fc",
        "--epochs",
        2,
        "--batch",
        25,
        *options,
    ]
    status, _, said = finish(start(2, *words, "-o", tmp_path / "two"))
    assert status == 0, said
    assert said.count("computing the frozen layers") == (not options)
    succeeds(cli("train", *words, "-o", tmp_path / "one"))
    assert history(tmp_path / "two")[-1] == pytest.approx(history(tmp_path / "one")[-1], rel=1e-4)

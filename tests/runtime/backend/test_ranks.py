"""Several ranks train as one process does, and a job whose rank fails ends and can be resumed."""

import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from mpi_jobs import at_step, finish, needs_mpi, start
from safetensors.numpy import load_file
from training_samples import CLASSIFIER, TAGGER, metrics, points

from netc.spec.support.errors import NetcError
from netc.spec.support.files import locked

pytestmark = needs_mpi

DROPOUT = CLASSIFIER.replace("dense(7) -> tanh", "dense(40) -> tanh -> dropout(0.25)")
# Its mask runs over the padded length, and its loss over the tags that are not ignored.
NOISY_TAGGER = TAGGER.replace("dense(3)", "dropout(0.25) -> dense(3)")


def sentences():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 9, 21)
    words = random.integers(9, size=(21, 8))
    return {
        "words": words,
        "lengths": lengths,
        "tags": np.where(np.arange(8) < lengths[:, None], words % 3, -1),
    }


def job(folder, spec, arrays, options=""):
    """The words of a command, up to the run's folder."""
    (folder / "net.net").write_text(spec)
    np.savez(folder / "data.npz", **arrays)
    return [folder / "net.net", "--data", folder / "data.npz", *options.split(), "-o"]


def trained(ranks, *words):
    status, out, err = finish(start(ranks, *words))
    assert status == 0, err
    return out, err


def wait_for_lock(run):
    """mpiexec may return while the ranks that it has killed are still dying."""
    for _ in range(300):
        with suppress(NetcError), locked(run):
            return
        time.sleep(0.1)
    pytest.fail("rank 0 has outlived its job")


def assert_same_run(found, expected):
    weights, right = (load_file(run / "weights.safetensors") for run in (found, expected))
    assert weights.keys() == right.keys()
    for name in right:
        np.testing.assert_allclose(weights[name], right[name], atol=2e-6, err_msg=name)
    lines, right = (metrics(run, without=["seconds"]) for run in (found, expected))
    assert lines == [pytest.approx(line, abs=1e-5) for line in right]


def test_three_ranks_with_uneven_and_empty_shares(cli, tmp_path):
    # Shares of 4, 3 and 3, and in the last batch of 1, 1 and 0. Validation has two batches for three ranks.
    np.savez(tmp_path / "val.npz", **points(300))
    options = "--batch 10 --epochs 2 --optimizer momentum --lr 0.1 --clip 0.5 --ema 0.5"
    words = ["--val", tmp_path / "val.npz", *job(tmp_path, DROPOUT, points(42), options)]
    alone = cli("train", *words, tmp_path / "one")
    out, err = trained(3, *words, tmp_path / "three")
    assert_same_run(tmp_path / "three", tmp_path / "one")
    assert out == alone.out
    assert err.count("with 3 ranks") == err.count("epoch 2/2") == 1


def test_padded_sequences(cli, tmp_path):
    words = job(tmp_path, NOISY_TAGGER, sentences(), "--batch 5 --epochs 2 --optimizer sgd --lr 0.5")
    assert cli("train", *words, tmp_path / "one").status == 0
    trained(2, *words, tmp_path / "two")
    assert_same_run(tmp_path / "two", tmp_path / "one")


def test_ranks_whose_threads_split_their_shares(cli, tmp_path):
    words = job(tmp_path, DROPOUT, points(42), "--batch 13 --epochs 2 --optimizer sgd --lr 0.1 --threads 2")
    assert cli("train", *words, tmp_path / "one").status == 0
    # The net is too small for a split to pay.
    splitting = (
        "from netc.compiler.targets.cpu.target import Cpu\n"
        "Cpu.training_shards = lambda self, graph, sizes, batch, threads: min(threads, sizes[batch])"
    )
    status, _, err = finish(start(2, *words, tmp_path / "two", before=splitting))
    assert status == 0, err
    assert_same_run(tmp_path / "two", tmp_path / "one")


def test_augmentation_draws_by_the_place_in_the_whole_batch(cli, tmp_path):
    spec = DROPOUT.replace("[N, 5]", "[N, 3, 6, 6]").replace("x -> dense", "x -> flatten -> dense")
    arrays = {"x": np.random.default_rng(0).random((9, 3, 6, 6), np.float32), "label": np.arange(9) % 3}
    options = "--batch 5 --epochs 2 --optimizer sgd --lr 0.1 --augment random_rotate(20)->pca_color"
    words = job(tmp_path, spec, arrays, options)
    assert cli("train", *words, tmp_path / "one").status == 0
    trained(2, *words, tmp_path / "two")
    assert_same_run(tmp_path / "two", tmp_path / "one")


def test_batch_norm_on_four_ranks_of_one_example(cli, tmp_path):
    # The last batch has three examples.
    spec = DROPOUT.replace("x -> dense", "x -> batchnorm -> dense").replace("dropout(0.25)", "batchnorm(0.1)")
    words = job(tmp_path, spec, points(23), "--batch 4 --epochs 1 --optimizer sgd --lr 0.02")
    assert cli("train", *words, tmp_path / "one").status == 0
    trained(4, *words, tmp_path / "four")
    assert_same_run(tmp_path / "four", tmp_path / "one")


@pytest.mark.parametrize(
    ("action", "says", "resumers"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "", 3),
        ("raise NetcError('a photo is damaged')", "rank 1 has failed:\nerror: a photo is damaged", 1),
        ("os.kill(os.getpid(), signal.SIGTERM)", "stopped and saved after 8 steps", 1),
    ],
    ids=["killed", "failed", "asked to stop"],
)
def test_the_job_ends_and_resumes_with_other_ranks(cli, tmp_path, action, says, resumers):
    words = job(tmp_path, DROPOUT, points(42), "--batch 10 --epochs 3 --optimizer momentum --lr 0.1")
    assert cli("train", *words, tmp_path / "one").status == 0
    status, _, err = finish(start(2, *words, tmp_path / "run", before=at_step(1, 7, action)))
    assert status != 0
    assert says in err
    assert not (tmp_path / "run/weights.safetensors").exists()
    wait_for_lock(tmp_path / "run")
    resuming = [*words, tmp_path / "run", "--resume"]
    err = cli("train", *resuming).err if resumers == 1 else trained(resumers, *resuming)[1]
    assert "resuming after" in err
    assert_same_run(tmp_path / "run", tmp_path / "one")


def test_an_error_that_every_rank_meets_is_shown_once(cli, tmp_path):
    words = [*job(tmp_path, DROPOUT, points(42), "--epochs 1"), tmp_path / "run"]
    assert cli("train", *words).status == 0
    status, _, err = finish(start(2, *words))
    assert (status, err.count("error:"), err.count("already holds a run")) == (1, 1, 1)


def test_a_loss_that_is_not_finite_ends_all_ranks(tmp_path):
    spec = DROPOUT.replace("x -> dense", "x -> log -> dense")
    status, _, err = finish(start(2, *job(tmp_path, spec, points(42)), tmp_path / "run"))
    assert (status, err.count("the loss became NaN at step 1")) == (1, 1)


def test_mpiexec_without_mpi4py(tmp_path):
    words = job(tmp_path, DROPOUT, points(42))
    status, _, err = finish(start(2, *words, tmp_path / "run", before="sys.modules['mpi4py'] = None"))
    assert status != 0
    assert "mpi4py is not installed" in err
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="cores are counted by affinity")
def test_ranks_divide_the_cores(tmp_path):
    before = "os.sched_getaffinity = lambda pid: set(range(7))"
    words = job(tmp_path, DROPOUT, points(42), "--epochs 1")
    status, _, err = finish(start(2, *words, tmp_path / "run", before=before))
    assert (status, err.count("with 2 ranks of 3 threads")) == (0, 1)

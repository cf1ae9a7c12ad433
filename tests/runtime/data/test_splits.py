"""Parts of a data set are found by their usual names, a test set picks nothing, and the split is stored."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from user_runs import PICTURES, TABLE, binary, history, pixels, save_photos

import netc

PETS = ["cat", "dog"] * 10


def table(count, seed=0):
    random = np.random.default_rng(seed)
    return {"x": random.normal(size=(count, 4)), "label": np.arange(count) % 2}


@pytest.mark.parametrize(
    ("train", "other", "part"),
    [
        ("Training", "Testing", "test"),
        ("training_set", "test_set", "test"),
        ("train", "eval", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("TrainSet", "Validation Data", "val"),
        ("train2017", "val2017", "val"),
    ],
)
def test_parts_go_by_their_usual_names(user, train, other, part):
    save_photos(f"data/{train}", pixels(20), PETS)
    save_photos(f"data/{other}", pixels(6, seed=1), PETS)
    assert "(cat, dog)" in user.train(PICTURES, "data")
    found = user.scores("data")
    assert (found["classes"], found["split"], found["examples"]) == (["cat", "dog"], part, 6)


def test_folders_that_hold_the_same_folders_are_classes_only_if_named(user):
    for seed, name in enumerate(("north", "south")):
        save_photos(f"data/{name}", pixels(6, seed=seed), PETS)
    assert "unclear which are the classes" in user.train(PICTURES, "data", fails=True)
    Path("names.txt").write_text("north\nsouth\n")
    user.train(PICTURES, "data", "--labels", "names.txt")
    assert user.scores("data")["classes"] == ["north", "south"]


def test_a_part_is_never_taken_for_a_class(user):
    save_photos("flat", pixels(8), ["train", "test"] * 4)
    assert "not in class folders" in user.train(PICTURES, "flat", fails=True)
    save_photos("data/Training", pixels(8), PETS)
    save_photos("data/to_predict", pixels(2))
    assert "a class or the training part" in user.train(PICTURES, "data", fails=True)
    assert "(bus, train)" in user.train(PICTURES, save_photos("vehicles", pixels(8), ["bus", "train"] * 4))


def test_numbered_folders_take_the_given_names(user):
    Path("names.txt").write_text("zebra\nant\n")
    user.train(PICTURES, save_photos("data", pixels(12), [0] * 9 + [1] * 3), "--labels", "names.txt")
    found = user.scores("data", "--split", "all")["per_class"]
    assert [(row["class"], row["support"]) for row in found] == [("zebra", 9), ("ant", 3)]


@pytest.mark.parametrize(
    "options", [[], ["--patience", 1], ["--keep", "loss"], ["--keep", "last"], ["--holdout", 0]]
)
def test_a_test_set_changes_nothing_in_the_model(user, options):
    Path("data").mkdir()
    np.savez("data/train.npz", **table(60))
    models = set()
    for seed in (1, 2, 3):
        np.savez("data/test.npz", **table(10, seed))
        user.train(TABLE, "data", "--epochs", 8, "--lr", 0.1, *options)
        models.add((Path("run/model.onnx").read_bytes(), len(history())))
    assert len(models) == 1 and user.scores("data")["split"] == "test"


def test_eval_leaves_out_the_photos_that_were_trained_on(user):
    user.train(PICTURES, save_photos("data", pixels(20), PETS), "--keep", "last")
    shutil.move("data", "moved")
    found = user.scores("moved")
    assert (found["split"], found["examples"]) == ("val", 4)
    assert found["loss"] == pytest.approx(history()[-1]["val_loss"], rel=1e-5)
    assert (
        "split           val"
        in user.ok("eval", "n.net", "--weights", "run/weights.safetensors", "--data", "moved").out
    )
    assert [user.scores("moved", "--split", split)["examples"] for split in ("train", "all")] == [16, 20]
    assert "no test part" in user.refused("eval", "run/model.onnx", "--data", "moved", "--split", "test")
    save_photos("moved/cat/more", pixels(3, seed=5))
    assert user.scores("moved")["examples"] == 7
    other = user.scores(save_photos("other", pixels(20, seed=1), PETS))
    assert (other["split"], other["examples"]) == ("all", 20)


def test_eval_leaves_out_the_rows_that_were_trained_on(user):
    data = table(50)
    user.train(TABLE, data, "--holdout", 0.2, "--keep", "last")
    found = user.scores({"x": data["x"].astype(np.float32), "label": data["label"]})
    assert (found["split"], found["examples"]) == ("val", 10)
    assert found["loss"] == pytest.approx(history()[-1]["val_loss"], rel=1e-5)
    grown = {name: np.concatenate([data[name], table(5, 1)[name]]) for name in data}
    assert user.scores(grown)["examples"] == 15
    user.train(TABLE, data)
    assert (user.scores(data)["split"], user.scores(table(50, 1))["split"]) == ("train", "all")


def test_a_file_that_normalises_its_input_knows_its_training_rows(user):
    data = {"x": pixels(20), "label": np.arange(20) % 2}
    user.train(PICTURES, data, "--holdout", 0.2, "--normalize", "0.4:0.2")
    for model in (["run/model.onnx"], ["n.net", "--weights", "run/weights.safetensors"]):
        found = user.scores(data, model=model)
        assert (found["split"], found["examples"]) == ("val", 4)


def test_a_second_run_validates_on_what_the_first_did_not_train_on(tmp_path):
    net, data = netc.parse(TABLE), table(50)
    first = netc.Trainer(net)
    first.fit(data, 1, holdout=0.2, quiet=True)
    second = netc.Trainer(net, first.weights(), lr=0, seed=1)
    [line] = second.fit(data, 1, holdout=0.2, quiet=True)
    assert (
        line["val_loss"] == pytest.approx(first.evaluate(data)["loss"])
        and second.evaluate(data)["split"] == "val"
    )


@pytest.mark.parametrize("labels", [1, 3])
def test_rare_labels_are_on_both_sides(labels):
    net, target = netc.parse(binary("[N, 4]", f"dense({labels})", f"[N, {labels}]")), np.zeros((100, labels))
    for label in range(labels):
        target[label * 7 :][: 5 + 30 * label, label] = 1
    data = {"x": table(100)["x"], "t": target}
    for seed in range(20):
        trainer = netc.Trainer(net, seed=seed)
        trainer.fit(data, 1, holdout=0.2, quiet=True)
        support = [row["support"] for row in trainer.model().evaluate(data)["per_class"]]
        assert support[labels == 1] == 1 and min(support) > 0

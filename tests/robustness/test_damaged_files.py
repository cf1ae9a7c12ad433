from collections import Counter

import numpy as np
import pytest
from damaged_files import READERS, faults
from fault_samples import TRAIN
from onnx import TensorProto, helper


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_refused_or_read(samples, name):
    assert list(faults(name, 9, tally := Counter())) == []
    assert tally[1] >= 2


@pytest.mark.parametrize("place", [b"opt.sum.", b"loss_sum", None], ids=["a name", "a field", "a value"])
def test_a_run_does_not_resume_from_a_checkpoint_with_one_wrong_bit(cli, samples, place):
    data = bytearray((path := samples / "run/checkpoint.safetensors").read_bytes())
    data[data.index(place) if place else -4] ^= 1
    path.write_bytes(data)
    status, _, err = cli(*TRAIN.split(), "--resume")
    assert status == 1 and "checkpoint.safetensors is damaged" in err


def write_model(path, location, offset=0):
    weight = TensorProto(name="w", dims=[4], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="offset", value=str(offset))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "add", [x], [y], [weight])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    path.write_bytes(model.SerializeToString())


def test_a_model_reads_no_file_outside_its_folder(cli, tmp_path):
    (folder := tmp_path / "download").mkdir()
    np.full(4, 7, "f4").tofile(tmp_path / "private")
    np.full(4, 1, "f4").tofile(folder / "own")
    (folder / "link").symlink_to("../private")
    (folder / "up").symlink_to("..")
    np.save(tmp_path / "x.npy", np.zeros((1, 4)))

    def run(*place):
        write_model(folder / "m.onnx", *place)
        return cli("run", folder / "m.onnx", tmp_path / "x.npy", "--format", "json")

    assert run("own").out == '{"y": [[1.0, 1.0, 1.0, 1.0]]}\n'
    for place in ["../private"], [str(tmp_path / "private")], ["link"], ["up/private"], ["gone"], ["own", 8]:
        status, out, err = run(*place)
        assert (status, out) == (1, "") and "missing, cut short or outside its folder" in err

"""The cuda target uses only operators and types that have CUDA kernels. This needs no GPU."""

from pathlib import Path

import onnx
import pytest
from case_nets import build
from graph_runs import float_inputs, with_cotangents
from layer_cases import CASES

from netc.compiler import pipeline
from netc.compiler.onnx.emit import ELEMENT_TYPES, emit
from netc.compiler.onnx.files import OPSET
from netc.compiler.passes.finish import finish
from netc.compiler.passes.precision import in_half_precision
from netc.compiler.passes.recurrence_fusion import fuse_recurrence
from netc.compiler.training.flat_update import clipping_graph, update_graph
from netc.compiler.training.optimizers import Optimizer
from netc.spec.ir.graph import Graph
from netc.spec.ir.primitives.elementwise import unary
from netc.spec.ir.primitives.leaves import Input
from netc.spec.layers import LAYERS
from netc.spec.loader import load, load_text, zoo_nets

KERNELS = {
    name: {parameter: types.split(",") for parameter, types in (word.split("=") for word in words)}
    for line in Path(__file__).with_name("cuda_kernels.txt").read_text().splitlines()
    if not line.startswith("#")
    for name, *words in [line.split()]
}

# The layers that the table leaves out, since PyTorch draws other numbers.
AUGMENTED = """
net augmented {
  input x: [N, 3, 12, 12]
  target label: int64[N]
  moved = x -> random_mirror -> random_rotate(9) -> random_shear(9) -> random_warp(0.1) -> random_crop(8, 2)
  output y = moved -> color_shift(0.1) -> pca_color -> conv(2, 3) -> flatten -> dense(3)
  loss [y, label] -> cross_entropy
}
"""


def without_kernel(graph):
    proto, stored = emit(graph)
    for name, value in stored.items():
        proto.input.append(onnx.helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], value.shape))
    model = onnx.helper.make_model(proto, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    return set(_faults(onnx.shape_inference.infer_shapes(model, check_type=True).graph, {}))


def _faults(graph, outer):
    types = outer | {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info, *graph.output]}
    for node in graph.node:
        kind = node.op_type
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if kind not in KERNELS or _is_declined(kind, attributes):
            yield kind
            continue
        schema = onnx.defs.get_schema(kind, OPSET)
        for names, formal in ((node.input, schema.inputs), (node.output, schema.outputs)):
            for i, name in enumerate(names):
                allowed = KERNELS[kind].get(formal[min(i, len(formal) - 1)].type_str)
                if (
                    name
                    and allowed
                    and (type := onnx.TensorProto.DataType.Name(types[name]).lower()) not in allowed
                ):
                    yield f"{kind} of {type}"
        if "body" in attributes:
            yield from _faults(attributes["body"], types)


def _is_declined(kind, attributes):
    """What the provider leaves to the CPU although it has the kernel."""
    pads = attributes.get("pads", [])
    return (
        (kind == "ConvTranspose" and pads[: len(pads) // 2] != pads[len(pads) // 2 :])
        or (kind == "GRU" and not attributes.get("linear_before_reset"))
        or (kind == "RNN" and b"Relu" in attributes.get("activations", []))
    )


def assert_has_kernels(net, trainable):
    inference = pipeline.inference_graph(net, "cuda")
    graphs = {"inference": inference, "float16": in_half_precision(inference)}
    graphs["gradient"] = pipeline.gradient_graph(trainable, wrt=float_inputs(net), target="cuda")
    if any(name.removeprefix("grad.") in net.weights for name in graphs["gradient"].outputs):
        graphs["step"] = pipeline.step_graph(trainable, Optimizer("adam", clip=1), target="cuda")
    assert {name: faults for name, graph in graphs.items() if (faults := without_kernel(graph))} == {}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.text.removeprefix("x -> f: "))
def test_layers(case):
    for symbolic in (False, True):
        net, _ = build(case, symbolic)
        assert_has_kernels(net, with_cotangents(net))


def test_augmentation():
    net = load_text(AUGMENTED)
    assert {name for name, layer in LAYERS.items() if layer.__module__.endswith(".augment")} <= {
        step.title for step in net.root.walk()
    }
    assert without_kernel(pipeline.inference_graph(net, "cuda")) == set()
    assert without_kernel(pipeline.gradient_graph(net, target="cuda")) == set()


@pytest.mark.parametrize(
    "name", sorted(zoo_nets().keys() - {"resnet34", "resnet101", "resnet152", "plain34", "vgg19"})
)
def test_zoo(name):
    net = load(f"zoo:{name}")
    assert_has_kernels(net, net)


@pytest.mark.parametrize("kind", ["sgd", "momentum", "rmsprop", "adam", "adamw"])
def test_the_trainers_update(kind):
    optimizer = Optimizer(kind, weight_decay=0.1, clip=1, ema=0.9)
    for make in (update_graph, clipping_graph):
        assert (
            without_kernel(pipeline.lower(make(optimizer, ("float32", (3, 16)), 1, False), "cuda", {}))
            == set()
        )


def test_the_check_finds_what_has_no_kernel():
    x = Input("x", "int64", (3,))()
    assert without_kernel(Graph("whole", {"x": x}, {"y": unary("Relu", x)})) == {"Relu of int64"}
    relu_cells = load_text('net n { input x: [N, T, 3]  output y = x -> rnn(4, activation = "relu") }')
    fused = fuse_recurrence(pipeline.forward_graph(relu_cells))
    assert without_kernel(finish(fused)) == {"RNN"}

"""Damages ONNX files at random: their bytes, or the nodes, attributes and shapes within a valid encoding."""

import onnx

from netc.compiler.importer.operators import RULES

_NUMBERS = [0, 1, -1, 2, 3, -2, 5, 64, -100, 2**20, 2**31, 2**62, -(2**63)]


def mutated(data, random):
    if random.random() < 0.3:
        return _bytes_changed(bytearray(data), random)
    model = onnx.load_from_string(data)
    for _ in range(random.choice([1, 1, 2, 3])):
        _change(model, random)
    return model.SerializeToString()


def _bytes_changed(data, random):
    if random.random() < 0.2:
        return data[: random.randrange(len(data))]
    for _ in range(random.choice([1, 2, 5])):
        # The nodes come first, and the weights, where a change does little, after them.
        at = random.randrange(len(data) if random.random() < 0.3 else len(data) // 3)
        data[at] = random.choice([0, 1, 127, 255, data[at] ^ 1 << random.randrange(8)])
    return data


def _change(model, random):
    graph = model.graph
    node, tensor = random.choice(graph.node), random.choice(graph.initializer)
    names = ["", *[x.name for x in (*graph.input, *graph.initializer)], *[n.output[0] for n in graph.node]]
    kind, number = random.randrange(11), random.choice(_NUMBERS)
    if kind in (0, 1):
        node.op_type = random.choice(sorted(RULES))
    elif kind in (2, 3) and node.input:
        node.input[random.randrange(len(node.input))] = random.choice(names)
    elif kind == 4:
        node.input[:] = random.choice([node.input[:-1], [*node.input, random.choice(names)]])
    elif kind == 5 and node.attribute:
        attribute = random.choice(node.attribute)
        if attribute.ints and random.random() < 0.7:
            attribute.ints[random.randrange(len(attribute.ints))] = number
        else:
            value = random.choice([number, float(number), float("nan"), [number], "text"])
            attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, value))
    elif kind == 6 and tensor.data_type == onnx.TensorProto.INT64:
        values = onnx.numpy_helper.to_array(tensor).copy()
        values.flat[random.randrange(values.size)] = number
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    elif kind == 7:
        tensor.dims[:] = random.choice([tensor.dims[::-1], [*tensor.dims, 1], [1, *tensor.dims]])
    elif kind == 8:
        size = random.choice(random.choice(graph.input).type.tensor_type.shape.dim)
        if random.random() < 0.5:
            size.dim_value = number
        else:
            size.dim_param = random.choice(["", "N", "batch", "2 * H", "}{"])
    elif kind == 9:
        random.choice(graph.output).name = random.choice(names)
    else:
        model.opset_import[0].version = random.randrange(7, 25)

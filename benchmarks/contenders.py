"""Sets up netc and each of its peers to do one training step, or one inference, of a net."""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_ZOO = ("lenet5", "vgg16", "resnet18", "resnet50", "resnet20", "googlenet")
# Low, so that one repeated batch is not learnt by heart: vanishing gradients would time denormals.
_RATE = 1e-4


def load(name):
    import netc

    if name in _ZOO:
        return netc.load(f"zoo:{name}", **({"H": 224, "W": 224} if name in ("resnet18", "resnet50") else {}))
    return netc.load(
        f"{Path(__file__).with_name('nets.net')}:{'simple_' * (name in ('rnn', 'gru', 'lstm'))}{name}"
    )


def batch_for(shape, batch):
    random = np.random.default_rng(0)
    return random.random((batch, *shape), np.float32), random.integers(0, 10, batch)


def torch_setup(name, batch, threads, channels_last):
    import torch
    import torch_nets

    torch.set_num_threads(threads)
    module = torch_nets.build(name)
    x, labels = map(torch.from_numpy, batch_for(torch_nets.INPUT_SHAPES[name], batch))
    if channels_last and x.ndim == 4:
        module, x = module.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    return torch, module, x, labels


def torch_training(name, batch, threads, channels_last=False, compiled=False):
    torch, module, x, labels = torch_setup(name, batch, threads, channels_last)
    optimizer = torch.optim.Adam(module.parameters(), _RATE, fused=True)

    def loss(x, labels):
        logits = module(x)
        if not isinstance(logits, tuple):
            return torch.nn.functional.cross_entropy(logits, labels)
        main, *others = (torch.nn.functional.cross_entropy(y, labels) for y in logits)
        return main + 0.3 * sum(others)

    loss = torch.compile(loss) if compiled else loss

    def step():
        optimizer.zero_grad()
        value = loss(x, labels)
        value.backward()
        optimizer.step()
        return value.item()

    return step


def jax_training(name, batch, threads):
    import jax_nets
    import torch_nets

    return jax_nets.training_step(name, *batch_for(torch_nets.INPUT_SHAPES[name], batch))


def netc_setup(name, batch):
    net = load(name)
    ((input_name, x),) = net.checked.inputs.items()
    x, labels = batch_for(x.shape[1:], batch)
    return net, {input_name: x}, labels


def netc_training(name, batch, threads):
    import netc

    net, inputs, labels = netc_setup(name, batch)
    return partial(netc.Trainer(net, optimizer="adam", lr=_RATE).step, **inputs, label=labels)


def plain_session(write, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    with tempfile.TemporaryDirectory() as folder:
        write(path := f"{folder}/model.onnx")
        return onnxruntime.InferenceSession(path, options)


def netc_step_file(name, batch, threads, target):
    from netc.compiler.onnx.files import write_model
    from netc.compiler.pipeline import step_graph
    from netc.compiler.training.optimizers import Optimizer
    from netc.runtime.weights.loading import load_weights

    net, inputs, labels = netc_setup(name, batch)
    graph, weights = step_graph(net.checked, Optimizer(), (), target, batch), load_weights(net.checked, None)
    session = plain_session(partial(write_model, graph, weights), threads)
    given = inputs | dict(weights) | {"label": labels, "lr": np.array(_RATE, np.float32)}
    given |= {"step": np.array(1), "seed": np.array(0)}
    feeds = {
        a.name: given[a.name] if a.name in given else np.zeros(a.shape, np.float32)
        for a in session.get_inputs()
    }
    return partial(session.run, None, feeds)


def torch_inference(name, batch, threads, channels_last=False):
    torch, module, x, _ = torch_setup(name, batch, threads, channels_last)
    return torch.inference_mode()(partial(module.eval(), x))


def torch_export(name, batch, threads, dynamo):
    torch, module, x, _ = torch_setup(name, batch, 1, False)
    # The exporters get the batch as a constant, which can only help them.
    export = partial(torch.onnx.export, module.eval(), (x,), input_names=["x"], dynamo=dynamo, verbose=False)
    return partial(plain_session(export, threads).run, None, {"x": x.numpy()})


def openvino_inference(name, batch, threads, hint):
    import openvino

    torch, module, x, _ = torch_setup(name, batch, 1, False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": hint}
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(module.eval(), (x,), path := f"{folder}/model.onnx", dynamo=False)
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return partial(request.infer, x.numpy(), share_inputs=True, share_outputs=True)


def netc_inference(name, batch, threads):
    net, inputs, _ = netc_setup(name, batch)
    return partial(net.compile(target="cpu", batch=batch).run, **inputs)


def netc_file(name, batch, threads, target):
    net, inputs, _ = netc_setup(name, batch)
    return partial(plain_session(net.compile(target=target, batch=batch).save, threads).run, None, inputs)


CONTENDERS = {
    "train": {
        "netc": netc_training,
        "netc-file": partial(netc_step_file, target="cpu"),
        "netc-portable": partial(netc_step_file, target="portable"),
        "eager": torch_training,
        "channels-last": partial(torch_training, channels_last=True),
        "compile": partial(torch_training, channels_last=True, compiled=True),
        "jax": jax_training,
    },
    "infer": {
        "netc": netc_inference,
        "netc-file": partial(netc_file, target="cpu"),
        "netc-portable": partial(netc_file, target="portable"),
        "eager": torch_inference,
        "channels-last": partial(torch_inference, channels_last=True),
        "export": partial(torch_export, dynamo=False),
        "dynamo": partial(torch_export, dynamo=True),
        "openvino": partial(openvino_inference, hint="LATENCY"),
    },
}

"""Sets up netc and each of its peers. Each gives a training step, or an inference, for every batch."""

import hashlib
import multiprocessing
import os
import tempfile
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cases import NETS, batches

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Low, so that one repeated batch is not learnt by heart: vanishing gradients would time denormals.
_RATE = 1e-4
_EXPORTS_DEPEND_ON = ("cases.py", "torch_nets.py", "torch_modern.py")


def torch_setup(name, batch, threads, channels_last):
    import torch
    import torch_nets

    def tensor(array):
        x = torch.from_numpy(array)
        return x.to(memory_format=torch.channels_last) if channels_last and x.ndim == 4 else x

    torch.set_num_threads(threads)
    module = torch_nets.build(name)
    if channels_last:
        if len(NETS[name].shape or ()) != 3:
            raise NotImplementedError("it takes no images")
        module = module.to(memory_format=torch.channels_last)
    return torch, module, [(tuple(map(tensor, xs)), tensor(target)) for xs, target in batches(name, batch)]


def torch_training(name, batch, threads, channels_last=False, compiled=False):
    images = len(NETS[name].shape or ()) == 3
    torch, module, data = torch_setup(name, batch, threads, channels_last or (compiled and images))
    optimizer = torch.optim.Adam(module.parameters(), _RATE, fused=True)

    def cross_entropy(x, labels):
        logits = module(x)
        if not isinstance(logits, tuple):
            return torch.nn.functional.cross_entropy(logits, labels)
        main, *others = (torch.nn.functional.cross_entropy(y, labels) for y in logits)
        return main + 0.3 * sum(others)

    loss = getattr(module, "loss", cross_entropy)
    loss = torch.compile(loss) if compiled else loss

    def step(inputs, target):
        optimizer.zero_grad()
        value = loss(*inputs, target)
        value.backward()
        optimizer.step()
        return value.item()

    return [partial(step, *each) for each in data]


def jax_training(name, batch, threads):
    import jax_nets

    if NETS[name].shape is None:
        raise NotImplementedError("it takes sentences")
    return [jax_nets.training_step(name, x, labels) for (x,), labels in batches(name, batch)]


def netc_setup(name, batch):
    """The net, and each batch's inputs and targets by name."""
    import netc

    net = netc.load(NETS[name].spec, **NETS[name].settings)
    return net, [
        (dict(zip(net.inputs, inputs, strict=True)), dict.fromkeys(net.targets, target))
        for inputs, target in batches(name, batch)
    ]


def netc_training(name, batch, threads):
    import netc

    net, data = netc_setup(name, batch)
    trainer = netc.Trainer(net, optimizer="adam", lr=_RATE)
    return [partial(trainer.step, inputs | targets) for inputs, targets in data]


def plain_session(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def written_session(write, threads):
    with tempfile.TemporaryDirectory() as folder:
        write(path := f"{folder}/model.onnx")
        return plain_session(path, threads)


def netc_step_file(name, batch, threads, target):
    from netc.compiler.onnx.files import write_model
    from netc.compiler.pipeline import step_graph
    from netc.compiler.training.optimizers import Optimizer
    from netc.runtime.weights.loading import load_weights

    net, data = netc_setup(name, batch)
    graph, weights = step_graph(net.checked, Optimizer(), (), target, batch), load_weights(net.checked, None)
    session = written_session(partial(write_model, graph, weights), threads)
    given = dict(weights) | {"lr": np.array(_RATE, np.float32), "step": np.array(1), "seed": np.array(0)}
    state = {
        a.name: given[a.name] if a.name in given else np.zeros(a.shape, np.float32)
        for a in session.get_inputs()
        if a.name not in net.inputs | net.targets
    }
    return [partial(session.run, None, state | inputs | targets) for inputs, targets in data]


def torch_inference(name, batch, threads, channels_last=False):
    torch, module, data = torch_setup(name, batch, threads, channels_last)
    return [torch.inference_mode()(partial(module.eval(), *inputs)) for inputs, _ in data]


def export(name, batch, dynamo, path):
    warnings.simplefilter("ignore")
    torch, module, [(inputs, _), *_] = torch_setup(name, batch, 1, False)
    names = [f"x{i}" for i in range(len(inputs))]
    # The exporters get the batch as a constant, which can only help them. A sentence's length varies.
    free = {} if NETS[name].shape else {"dynamic_axes": {"x0": {1: "T"}}}
    with tempfile.TemporaryDirectory(dir=path.parent.parent) as folder:
        file = f"{folder}/{path.name}"
        torch.onnx.export(
            module.eval(), inputs, file, input_names=names, dynamo=dynamo, verbose=False, **free
        )
        Path(folder).rename(path.parent)


def exported(name, batch, dynamo):
    """The path of PyTorch's export. It is kept in netc's cache folder, since making it can take a minute."""
    from platformdirs import user_cache_path

    sources = b"".join(Path(__file__).with_name(file).read_bytes() for file in _EXPORTS_DEPEND_ON)
    key = f"{name}-{batch}-{'dynamo-' * dynamo}{version('torch')}-{hashlib.sha256(sources).hexdigest()[:8]}"
    path = user_cache_path("netc", appauthor=False) / "benchmarks" / key / "model.onnx"
    if not path.exists():
        path.parent.parent.mkdir(parents=True, exist_ok=True)
        # In a process of its own, so that this one's memory is the same with and without the cache.
        process = multiprocessing.get_context("spawn").Process(
            target=export, args=(name, batch, dynamo, path)
        )
        process.start()
        process.join()
        if process.exitcode:
            raise NotImplementedError("PyTorch cannot export it")
    return path


def export_feeds(name, batch):
    return [{f"x{i}": x for i, x in enumerate(inputs)} for inputs, _ in batches(name, batch)]


def torch_export(name, batch, threads, dynamo):
    session = plain_session(exported(name, batch, dynamo), threads)
    return [partial(session.run, None, feeds) for feeds in export_feeds(name, batch)]


def openvino_inference(name, batch, threads, hint):
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": hint}
    request = (
        openvino.Core().compile_model(exported(name, batch, False), "CPU", settings).create_infer_request()
    )
    run = partial(request.infer, share_inputs=True, share_outputs=True)
    return [partial(run, feeds) for feeds in export_feeds(name, batch)]


def netc_inference(name, batch, threads):
    net, data = netc_setup(name, batch)
    model = net.compile(target="cpu", batch=batch)
    return [partial(model.run, inputs) for inputs, _ in data]


def netc_file(name, batch, threads, target):
    net, data = netc_setup(name, batch)
    session = written_session(net.compile(target=target, batch=batch).save, threads)
    return [partial(session.run, None, inputs) for inputs, _ in data]


CONTENDERS = {
    "train": {
        "netc": netc_training,
        "netc-file": partial(netc_step_file, target="cpu"),
        "netc-portable": partial(netc_step_file, target="portable"),
        "eager": torch_training,
        "channels-last": partial(torch_training, channels_last=True),
        "compile": partial(torch_training, compiled=True),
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

"""Writes a net as standard ONNX: its inference graph, its gradients or a whole training step.

examples:
  netc compile lenet5.net -o lenet5.onnx --weights run/weights.safetensors
  netc compile zoo:resnet50 -o resnet50.onnx --weights hf:timm/resnet50.a1_in1k
  netc compile zoo:vgg16 -o vgg16.onnx --target cpu --batch 8
  netc compile zoo:lenet5 -o step.onnx --step --optimizer adam
  netc compile a/model.onnx b/model.onnx c/model.onnx --crops 10 -o ensemble.onnx
"""

import argparse
from dataclasses import replace
from pathlib import Path

from netc.cli import UsageError
from netc.commands.augment_option import add_augment, with_augment
from netc.commands.model_options import add_crops, add_labels, add_tune, is_onnx, members_of
from netc.commands.numbers import count
from netc.commands.optimizer_options import add_optimizer, optimizer_from
from netc.commands.output_options import add_output, note, say_written, spare_inputs
from netc.commands.spec_options import add_settings, load_net
from netc.commands.weight_options import add_freezing, add_weights, frozen_from, weights_from
from netc.spec.ir.dims import show
from netc.spec.ir.graph import Graph
from netc.spec.ir.net import CheckedNet
from netc.spec.support.files import scratch_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "specs",
        metavar="SPEC",
        nargs="+",
        help="file.net, file.net:NET or zoo:NET; for an ensemble, .onnx files too",
    )
    add_settings(parser)
    add_output(parser, "M.onnx", required=True)
    add_weights(parser, several=True)
    add_crops(parser)
    add_labels(parser)
    parser.add_argument(
        "--target",
        choices=["portable", "cpu", "cuda"],
        default="portable",
        help="plain operators for any consumer (the default), or those fastest on ONNX Runtime there",
    )
    parser.add_argument("--batch", metavar="B", type=count, default=1, help="the batch size to tune for (1)")
    add_tune(parser)
    parser.add_argument(
        "--precision", choices=["fp32", "fp16"], default="fp32", help="inputs and outputs stay float32 (fp32)"
    )
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--grad", action="store_true", help="write the loss and its gradients")
    kind.add_argument("--step", action="store_true", help="write a training step with its optimizer")
    parser.add_argument(
        "--wrt",
        metavar="INPUT",
        action="append",
        default=[],
        help="with --grad, also the gradient of this input; can be repeated",
    )
    add_augment(parser)
    add_freezing(parser)
    add_optimizer(parser)


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    members = members_of(args.specs, args)
    if len(members) > 1 or args.crops > 1:
        _write_ensemble(members, args)
    elif is_onnx(args.specs[0]):
        raise UsageError(f"{args.specs[0]} is compiled already; add other models, or --crops")
    else:
        _write(*members[0])
    say_written(args.output)
    return 0


def _write_ensemble(members: list[tuple[str, argparse.Namespace]], args: argparse.Namespace) -> None:
    from netc.runtime.backend.engine import Engine
    from netc.runtime.inference.ensemble import write_ensemble
    from netc.runtime.inference.model import open_onnx

    if args.grad or args.step:
        raise UsageError("--grad and --step take one net, without --crops")
    if all(map(is_onnx, args.specs)) and (
        args.settings or (args.target, args.precision) != ("portable", "fp32")
    ):
        raise UsageError("--set, --target and --precision are for a SPEC; .onnx files are joined as they are")
    with scratch_folder() as folder:
        models, files = [], []
        for number, (name, own) in enumerate(members):
            files.append(Path(name) if is_onnx(name) else Path(folder, f"{number}.onnx"))
            if not is_onnx(name):
                own.output, own.batch = files[-1], args.batch * args.crops
                _write(name, own)
            model = replace(open_onnx(files[-1], Engine(threads=1)), name=own.weights or name)
            if args.labels:
                model.metadata = model.metadata.with_labels(args.labels, model.outputs[model.first_output])
            models.append(model)
        written = write_ensemble(models, files, args.crops, args.output)
    if args.crops > 1 and written.preprocessing:
        note(f"the file takes images of {show(written.preprocessing.size)}, and cuts the crops itself")


def _write(spec: str, args: argparse.Namespace) -> None:
    net = with_augment(load_net(spec, args), args)

    from netc.compiler.passes.constant_folding import stored_weights
    from netc.compiler.pipeline import blocked_sizes
    from netc.compiler.transforms.augmentation import color_nodes, with_colors
    from netc.runtime.inference.export import export

    training = args.grad or args.step
    measured = training and args.weights and color_nodes(net)
    graph = _graph(
        with_colors(net, weights_from(net, args, (), quiet=True).metadata.colors) if measured else net, args
    )
    stored = list(stored_weights(graph))
    # A training graph takes its weights as inputs, and holds only the frozen ones.
    weights = weights_from(net, args, stored if training else net.inference_weights, quiet=training)
    metadata = weights.metadata
    if args.labels:
        metadata = metadata.with_labels(args.labels, next(iter(net.outputs.values())).shape)
    if training:
        metadata = replace(metadata, untrained=False)
        if args.weights and not stored:
            note("this graph takes all its weights as inputs, so it holds none from --weights")
        elif stored and args.weights is None:
            note(
                f"the frozen weights are untrained, drawn from seed {args.seed}; --weights loads trained ones"
            )
    if args.target == "cpu" and (sizes := blocked_sizes(net)):
        sides = dict(zip("HW", metadata.preprocessing.size, strict=True)) if metadata.preprocessing else {}
        options = " ".join(f"--set {name}={sides.get(name, '...')}" for name in sizes)
        note(f"faster convolutions need a fixed {' and '.join(sizes)}: add {options}")
    export(net, graph, weights, args.output, metadata)


def _check_options(args: argparse.Namespace) -> None:
    if args.wrt and not args.grad:
        raise UsageError("--wrt needs --grad")
    if args.tune and args.target != "cpu":
        raise UsageError("--tune needs --target cpu")
    if args.precision == "fp16" and (args.grad or args.step or args.target == "cpu"):
        raise UsageError("--precision fp16 is for inference, with --target cuda or portable")
    if (args.freeze or args.only) and not (args.grad or args.step):
        raise UsageError("--freeze and --only need --grad or --step")
    if args.augment and not (args.grad or args.step):
        raise UsageError("--augment needs --grad or --step")
    for option in ("optimizer", "nesterov", "weight_decay", "clip", "ema"):
        if getattr(args, option) is not None and getattr(args, option) is not False and not args.step:
            raise UsageError(f"--{option.replace('_', '-')} needs --step")
    spare_inputs(args.output, ".onnx", *(args.weights or ()), args.labels, *args.specs)


def _graph(net: CheckedNet, args: argparse.Namespace) -> Graph:
    from netc.compiler import pipeline
    from netc.compiler.training import graphs
    from netc.runtime.backend.engine import Engine

    if args.grad:
        graph = graphs.gradient(net, frozen_from(net, args), args.wrt)
    elif args.step:
        graph = graphs.step(net, optimizer_from(args), frozen_from(net, args))
    else:
        graph = pipeline.forward_graph(net)
    engine = Engine(precision=args.precision, tune=args.tune, target=args.target)
    return engine.file_graph(graph, pipeline.tuning_sizes(net, args.batch))

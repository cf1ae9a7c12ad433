"""Writes a net as standard ONNX: its inference graph, its gradients or a whole training step.

examples:
  netc compile lenet5.net -o lenet5.onnx --weights run/weights.safetensors
  netc compile zoo:resnet50 -o resnet50.onnx --weights hf:timm/resnet50.a1_in1k
  netc compile zoo:vgg16 -o vgg16.onnx --target cpu --batch 8
  netc compile zoo:lenet5 -o step.onnx --step --optimizer adam
  netc compile a/model.onnx b/model.onnx c/model.onnx --crops 10 -o ensemble.onnx
"""

import argparse
from typing import Any

from netc.commands.augment_option import add_augment
from netc.commands.model_options import (
    CHECKPOINT_OPTIONS,
    add_crops,
    add_labels,
    add_outputs,
    add_tune,
    chosen,
    model_from,
)
from netc.commands.numbers import count
from netc.commands.optimizer_options import OPTIMIZER_OPTIONS, add_optimizer
from netc.commands.output_options import add_output, note, say_written, spare_inputs
from netc.commands.spec_options import add_settings, net_from
from netc.commands.weight_options import add_freezing, add_weights
from netc.compiler.targets import TARGETS
from netc.net import is_onnx
from netc.spec.support.options import OptionError, option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "specs",
        metavar="SPEC",
        nargs="+",
        help="file.net, file.net:NET, zoo:NET or an .onnx file; several form an ensemble",
    )
    add_settings(parser)
    add_output(parser, "M.onnx", required=True, long="--out")
    add_outputs(parser)
    add_weights(parser, several=True)
    add_crops(parser)
    add_labels(parser)
    parser.add_argument(
        "--target",
        choices=list(TARGETS),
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
    options = chosen(args, "target", "batch", "precision", "tune")
    if args.grad or args.step:
        _write_training_graph(args, options)
    else:
        if len(args.specs) == args.crops == 1 and is_onnx(args.specs[0]):
            # Naming a target has the file imported and compiled again.
            options["target"] = args.target or "portable"
        model = model_from(args.specs, args, **options)
        model.save(args.output)
        for advice in model._advice():
            note(advice)
    say_written(args.output)
    return 0


def _write_training_graph(args: argparse.Namespace, options: dict[str, Any]) -> None:
    net, freezing = net_from(args.specs[0], args).augmented(args.augment), chosen(args, "freeze", "only")
    if args.grad:
        graph = net.gradient_graph(args.wrt, **freezing)
    else:
        graph = net.step_graph(**chosen(args, *OPTIMIZER_OPTIONS), **freezing)
    weights = args.weights and args.weights[0]
    for advice in graph.save(
        args.output, weights, **options, **chosen(args, *CHECKPOINT_OPTIONS, "labels", "normalize")
    ):
        note(advice)


def _check_options(args: argparse.Namespace) -> None:
    training = args.grad or args.step
    needs = {"wrt": (args.grad, "--grad")}
    needs |= dict.fromkeys(("freeze", "only", "augment"), (training, "--grad or --step"))
    needs |= dict.fromkeys(OPTIMIZER_OPTIONS, (args.step, "--step"))
    for name, (given, needed) in needs.items():
        if getattr(args, name) not in (None, []) and getattr(args, name) is not False and not given:
            raise OptionError(f"{option(name)} needs {needed}")
    if training and (args.outputs or max(len(args.specs), len(args.weights or ()), args.crops) > 1):
        raise OptionError("--grad and --step take one whole net, without --crops or --output")
    if args.tune and args.target is None:
        raise OptionError("--tune needs --target cpu")
    spare_inputs(args.output, ".onnx", *(args.weights or ()), args.labels, *args.specs)

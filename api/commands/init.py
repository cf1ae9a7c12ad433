"""Writes a net's initial weights as safetensors, in PyTorch's names and layouts.

With --weights they start from a checkpoint, which is renamed and converted to float32 on the way.

examples:
  netc init zoo:lenet5 -o start.safetensors --seed 7
  netc init zoo:resnet18 --set classes=5 --weights hf:timm/resnet18.a1_in1k --fresh fc -o start.safetensors
"""

import argparse

from netc.commands.model_options import CHECKPOINT_OPTIONS, chosen
from netc.commands.output_options import add_output, say_written, spare_inputs
from netc.commands.spec_options import add_spec, net_from
from netc.commands.weight_options import add_normalize, add_weights, check_checkpoint_options
from netc.net import is_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    add_output(parser, "W.safetensors", required=True)
    add_weights(parser)
    add_normalize(parser)


def run(args: argparse.Namespace) -> int:
    spare_inputs(args.output, ".safetensors", args.weights)
    if not is_onnx(args.spec):
        check_checkpoint_options(args)
    net = net_from(args.spec, args)

    from netc.runtime.backend.resources import show_bytes
    from netc.runtime.weights.loading import weight_bytes

    net.save_weights(args.output, args.weights, **chosen(args, *CHECKPOINT_OPTIONS, "normalize"))
    size = show_bytes(weight_bytes(net.checked, net.weight_shapes))
    say_written(args.output, f"{len(net.weight_shapes):,} tensors, {size}")
    return 0

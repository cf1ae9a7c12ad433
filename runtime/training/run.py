"""Prepares a run: all that is decided before its first step."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from netc.compiler.training.optimizers import Optimizer
from netc.compiler.transforms.augmentation import FREED_SIZES, color_nodes, with_colors
from netc.compiler.transforms.backbone import BackboneSplit, split_backbone
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.backend.resources import need_memory
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.parts import Parts
from netc.runtime.data.training_sets import training_sets
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.scaling import ANY, Scaling
from netc.runtime.schema.signature import Signature
from netc.runtime.training.colors import measure_colors
from netc.runtime.training.options import USUAL_EPOCHS, FitOptions
from netc.runtime.weights.loading import Weights, weight_bytes
from netc.spec.diagnostics.diagnostic import SpecError
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# By default, a head with at most this part of the multiply-adds trains for about so many steps.
_LIGHT_HEAD = 0.01
_HEAD_STEPS = 1000
_MOST_EPOCHS = 100


@dataclass(frozen=True)
class Setup:
    """What stays the same over all the runs of one trainer."""

    net: CheckedNet
    initial: Weights
    optimizer: Optimizer
    frozen: Collection[str]
    seed: int
    engine: Engine
    ranks: Ranks = ALONE
    # Whether a frozen backbone's features are kept on disk, for later runs.
    cache: bool = True

    def __post_init__(self) -> None:
        net = self.net
        self.engine.require_device()
        if net.loss is None:
            raise NetcError(
                f"{net.name} has no loss, so it cannot be trained",
                "add `target label: int64[N]` and `loss [logits, label] -> cross_entropy`, or the like",
            )
        if not self.trained:
            raise NetcError(f"{net.name} has no weight to train" + ": all are frozen" * bool(self.frozen))
        # Beside the weights: their gradients, the optimizer's arrays and the average.
        copies = 1 + len(self.optimizer.slots)
        size = weight_bytes(net, net.weights) + copies * weight_bytes(net, self.trained)
        need_memory(size, f"training {net.name}")

    @property
    def trained(self) -> list[str]:
        net = self.net
        return [name for name in net.weights if name not in self.frozen and not net.weight(name).statistic]

    def needs(self, metadata: Metadata, format1: bool = False) -> Needs:
        return Needs(Signature.of(self.net, with_targets=True), metadata, self.net, format1)


@dataclass(frozen=True)
class Run:
    setup: Setup
    options: FitOptions
    epochs: int
    data: Dataset
    val: Dataset | None
    # Where `val` comes from: "holdout", "val" or "test".
    val_source: str
    # Whether the data has a test set that the run leaves alone.
    spares_test: bool
    # With what the data decided.
    metadata: Metadata
    # The sizes of the examples that the model is trained for, but for the batch.
    sizes: dict[str, int]
    # Where the first layers are frozen, only the head is run in each step.
    split: BackboneSplit | None
    # It follows the rules of format 1, since it continues a checkpoint that began under them.
    format1: bool


def prepare_run(
    setup: Setup,
    metadata: Metadata,
    data: Parts,
    val: Parts | None,
    options: FitOptions,
    format1: bool = False,
) -> Run:
    """Reads and checks all the data. `metadata` is that of the weights that the run starts from."""
    net, ranks = setup.net, setup.ranks
    if format1:
        metadata = replace(metadata, scaling={ANY: Scaling("format1")})
    sets = training_sets(
        data, val, setup.needs(metadata, format1), options.holdout, setup.seed, options.picks_epoch
    )
    _check_choice_of_epoch(options, sets.val, net)
    both = [each for each in (sets.data, sets.val) if each]
    # An example may be too small for a kernel.
    sizes = [_least_sizes(each, net) for each in both]
    for each in sizes:
        net.require_sizes(each)
    if not sets.data.sequences:
        _refuse_idle_augmentation(net, net.with_sizes(sizes[0]))
    metadata = sets.metadata
    if color_nodes(net):
        colors = ranks.first(lambda: measure_colors(net, setup.initial, sets.data, setup.engine))
        metadata = replace(metadata, colors=colors)
    split = None
    if setup.frozen and sizes[0] == sizes[-1] and not any(each.sequences for each in both):
        split = split_backbone(with_colors(net.with_sizes(sizes[0]), metadata.colors), setup.frozen)
    served = sizes[-1]
    if sets.data.keys is not None and metadata.preprocessing:
        served = dict(zip(FREED_SIZES, metadata.preprocessing.size, strict=True))
    epochs = options.epochs or _usual_epochs(sets.data, options, split)
    if len(set(ranks.gather((len(sets.data), len(sets.val or ()), options, setup.optimizer)))) > 1:
        raise NetcError("the ranks differ in their data or options", "give every machine the same copy")
    spares_test = "test" in data.names and sets.val_source != "test"
    return Run(
        setup,
        options,
        epochs,
        sets.data,
        sets.val,
        sets.val_source,
        spares_test,
        metadata,
        served,
        split,
        format1,
    )


def _check_choice_of_epoch(options: FitOptions, val: Dataset | None, net: CheckedNet) -> None:
    if val is None and (options.patience or options.keep in ("accuracy", "loss")):
        raise NetcError(
            f"{option('patience' if options.patience else 'keep')} needs validation data",
            f"add {option('val', 'DATA')}, or {option('holdout', 0.1)}",
        )
    if options.keep == "accuracy" and (net.task.kind == "values" or net.task.target is None):
        raise NetcError(f"{option('keep', 'accuracy')} needs a classifier", f"use {option('keep', 'loss')}")


def _refuse_idle_augmentation(net: CheckedNet, sized: CheckedNet) -> None:
    """Only the data shows that a crop of symbolic images has no room to move in."""
    known = {str(warning.span) for warning in net.warnings}
    if idle := [w for w in sized.warnings if w.code == "idle-augmentation" and str(w.span) not in known]:
        raise SpecError(idle)


def _least_sizes(data: Dataset, net: CheckedNet) -> dict[str, int]:
    """Those of the first batch. Batches of one length start with the shortest."""
    _, sizes = data.signature.arrange(data.take(data.split(16)[0]))
    return {name: size for name, size in sizes.items() if name != net.batch}


def _usual_epochs(data: Dataset, options: FitOptions, split: BackboneSplit | None) -> int:
    """A new head on few examples needs more epochs than a whole net, and they cost next to nothing."""
    if split is None or split.head_share > _LIGHT_HEAD:
        return USUAL_EPOCHS
    wanted = math.ceil(_HEAD_STEPS / math.ceil(len(data) / data.batch_size(options.batch)))
    return min(max(wanted, USUAL_EPOCHS), _MOST_EPOCHS)

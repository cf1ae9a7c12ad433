"""A net in training: what `netc train` and `netc.Trainer` share."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from netc.compiler.pipeline import inference_graph
from netc.compiler.training.optimizers import Optimizer
from netc.compiler.transforms.augmentation import FREED_SIZES, color_nodes, with_colors
from netc.compiler.transforms.backbone import FEATURES, split_backbone
from netc.runtime.backend.engine import Engine
from netc.runtime.backend.executor import Executor
from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.backend.resources import need_memory
from netc.runtime.data.binding import training_sets
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sequences import Sequences
from netc.runtime.data.sources import Photos, Source
from netc.runtime.inference.evaluation import Member, evaluate
from netc.runtime.inference.export import export
from netc.runtime.inference.model import OpenModel
from netc.runtime.inference.scores import Scores
from netc.runtime.schema.signature import Signature
from netc.runtime.step.stepper import Stepper
from netc.runtime.training.colors import measure_colors
from netc.runtime.training.features import Features, Front, feature_sets
from netc.runtime.training.folder import RunFolder
from netc.runtime.training.identity import run_identity
from netc.runtime.training.loop import Loop
from netc.runtime.training.plan import Plan
from netc.runtime.training.progress import State
from netc.runtime.weights.loading import Weights, save_weights, weight_bytes
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError

# By default, a head with at most this part of the multiply-adds trains for about so many steps.
_LIGHT_HEAD = 0.01
_HEAD_STEPS = 1000
_MOST_EPOCHS = 100


class Learner:
    def __init__(
        self,
        net: CheckedNet,
        weights: Weights,
        optimizer: Optimizer,
        frozen: Collection[str],
        seed: int,
        engine: Engine,
        ranks: Ranks = ALONE,
        cache: bool = True,
    ) -> None:
        """`cache` keeps the results of a frozen front on disk, for later runs."""
        if engine.precision == "fp16":
            raise NetcError("fp16 is for inference", "train in fp32, or in tf32 on cuda")
        if net.loss is None:
            raise NetcError(
                f"{net.name} has no loss, so it cannot be trained",
                "add `target label: int64[N]` and `loss [logits, label] -> cross_entropy`, or the like",
            )
        self.trained = [name for name in net.weights if name not in frozen and not net.weight(name).statistic]
        if not self.trained:
            raise NetcError(f"{net.name} has no weight to train" + ": all are frozen" * bool(frozen))
        # Beside the weights: their gradients, the optimizer's arrays and the average.
        copies = 1 + len(optimizer.slots)
        size = weight_bytes(net, net.weights) + copies * weight_bytes(net, self.trained)
        need_memory(size, f"training {net.name}")
        self.net, self.initial, self.optimizer, self.frozen = net, weights, optimizer, frozen
        self.seed, self.engine, self.ranks = seed, engine, ranks
        engine.builder()
        self.signature = Signature.of(net, with_targets=True)
        # The class names and preprocessing, which the data may change.
        self.metadata = replace(weights.metadata, untrained=False)
        self._cache = cache
        self._whole = with_colors(net, self.metadata.colors)
        # Where the front is frozen, `loop` trains only what follows it.
        self._front: Front | None = None
        self._features: list[Features] = []
        self._stepping: tuple[CheckedNet, Stepper] | None = None
        # The sizes of the examples that the model was trained for, but for the batch.
        self._sizes: dict[str, int] = {}

    @property
    def stepper(self) -> Stepper:
        """Takes steps on the net's own inputs."""
        return self._stepper_for(self._whole)

    @property
    def steps(self) -> int:
        return self._stepping[1].steps if self._stepping else 0

    def weights(self, average: bool = False) -> State:
        return self.with_frozen((self._stepping[1] if self._stepping else self.stepper).weights(average))

    def with_frozen(self, weights: State) -> State:
        """The whole net's weights, from those of a loop, which lack a frozen front's."""
        return {name: weights[name] if name in weights else self.initial[name] for name in self.net.weights}

    def _stepper_for(self, net: CheckedNet) -> Stepper:
        """The whole net and its head train the same weights, so one's stepper goes on from the other's."""
        if self._stepping is None or self._stepping[0] is not net:
            stepper = Stepper(
                net,
                self.initial,
                self.optimizer,
                self.engine,
                self.frozen,
                self.seed,
                group=self.ranks if self.ranks.size > 1 else None,
            )
            if self._stepping:
                stepper.restore(self._stepping[1].state(), self.steps)
            self._stepping = net, stepper
        return self._stepping[1]

    @property
    def needs(self) -> Needs:
        return Needs(self.signature, self.metadata, self.net)

    def data_sets(
        self, source: Source, held_out: Source | None, holdout: float | None
    ) -> tuple[Dataset, Dataset | None]:
        """The checked training and validation data. The model takes on their class names and image size."""
        data, val = training_sets(source, held_out, self.needs, holdout, self.seed)
        sets, sizes = list(filter(None, (data, val))), []
        for each in sets:
            # An example may be too small for a kernel. Batches of one length start with the shortest.
            _, found = self.signature.arrange(each.take(each.split(16)[0]))
            sizes.append({name: size for name, size in found.items() if name != self.net.batch})
            sized = self.net.with_sizes(sizes[-1])
        self._sizes = sizes[-1]
        if isinstance(source, Photos) and data.preprocessing:
            self._sizes = dict(zip(FREED_SIZES, data.preprocessing.size, strict=True))
        self.metadata = replace(self.metadata, labels=data.classes, preprocessing=data.preprocessing)
        if color_nodes(self.net):
            self.metadata = replace(
                self.metadata,
                colors=self.ranks.first(lambda: measure_colors(self.net, self.initial, data, self.engine)),
            )
            self._whole = with_colors(self.net, self.metadata.colors)
        ragged = any(isinstance(column, Sequences) for each in sets for column in each.columns.values())
        alike = sizes[0] == sizes[-1] and not ragged
        halves = (
            alike and self.frozen and split_backbone(with_colors(sized, self.metadata.colors), self.frozen)
        )
        self._front = Front(halves, self.initial, self.engine) if halves else None
        return data, val

    def usual_epochs(self, data: Dataset, plan: Plan) -> int:
        """A new head on few examples needs more epochs than a whole net, and they cost next to nothing."""
        if self._front is None or self._front.halves.head_share > _LIGHT_HEAD:
            return Plan.epochs
        wanted = math.ceil(_HEAD_STEPS / math.ceil(len(data) / data.batch_size(plan.batch)))
        return min(max(wanted, Plan.epochs), _MOST_EPOCHS)

    def loop(self, data: Dataset, val: Dataset | None, plan: Plan) -> Loop:
        """For the sets that `data_sets` gave last."""
        if len(set(self.ranks.gather((len(data), len(val or ()), plan, self.optimizer)))) > 1:
            raise NetcError("the ranks differ in their data or options", "give every machine the same copy")
        self._features = []
        if self._front:
            sets, self._features = feature_sets(self._front, list(filter(None, (data, val))))
            data, val = sets[0], val and sets[-1]
        validate = partial(self.score, val, ranks=self.ranks) if val else None
        stepper = self._stepper_for(self._net_for(data))
        if any(isinstance(column, Sequences) and np.ptp(column.widths) for column in data.columns.values()):
            stepper.expect_varying_sizes()
        return Loop(
            stepper,
            data,
            plan,
            self.metadata.objective,
            validate,
            self.optimizer.ema is not None,
            ranks=self.ranks,
        )

    def precompute(self, say: Callable[[str], None] = lambda text: None) -> None:
        """Spares the last `loop` running a frozen front in every epoch."""
        for features in self._features:
            features.keep(self._cache, self.ranks, say)

    def _net_for(self, data: Dataset) -> CheckedNet:
        return self._front.halves.head if self._front and FEATURES in data.columns else self._whole

    def attach(
        self, loop: Loop, val: Dataset | None, folder: RunFolder, resume: bool, overwrite: bool
    ) -> None:
        """Has the loop keep its checkpoints in a locked folder, and continue from the one there if asked."""
        identity = partial(
            run_identity, self.net, self.initial, self.frozen, self.optimizer, loop.plan, loop.data, val
        )
        loop.folder = None if self.ranks.rank else folder
        if saved := self.ranks.first(lambda: folder.begin(identity(), resume, overwrite)):
            if saved.progress.epochs + bool(saved.progress.batches) > loop.plan.epochs:
                raise NetcError(f"the run in {folder.path} is already past --epochs {loop.plan.epochs}")
            loop.stepper.restore(saved.state, len(saved.progress.losses))
            loop.progress = saved.progress

    def score(
        self, data: Dataset, weights: State, between: Callable[[], None] = lambda: None, ranks: Ranks = ALONE
    ) -> Scores:
        net = self._net_for(data)
        executor = Executor(net, weights, self.engine, with_loss=True)
        outputs = {name: value.shape for name, value in net.outputs.items()}
        model = OpenModel(net.name, data.signature, outputs, self.metadata, executor.run)
        return evaluate([Member(model, data, self.metadata.objective)], between=between, ranks=ranks)

    def save_weights(self, path: Path, weights: State) -> None:
        save_weights(path, {name: weights[name] for name in self.net.weights}, self.metadata)

    def save_model(self, path: Path, weights: State) -> None:
        net = self.net.with_sizes(
            {n: self._sizes[n] for n in FREED_SIZES if n in self._sizes and n in self.net.symbols}
        )
        export(net, inference_graph(net), weights, path, self.metadata)

"""A net in training: what `netc train` and `netc.Trainer` share."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from netc.compiler.optimizers import Optimizer
from netc.compiler.pipeline import inference_graph
from netc.runtime.data.binding import training_sets
from netc.runtime.data.dataset import Dataset
from netc.runtime.data.needs import Needs
from netc.runtime.data.sources import Source
from netc.runtime.engine import Engine
from netc.runtime.executor import Executor
from netc.runtime.export import export
from netc.runtime.model import OpenModel
from netc.runtime.ranks import ALONE, Ranks
from netc.runtime.resources import need_memory
from netc.runtime.signature import Signature
from netc.runtime.stepper import Stepper
from netc.runtime.training.evaluation import Member, evaluate
from netc.runtime.training.folder import RunFolder
from netc.runtime.training.identity import run_identity
from netc.runtime.training.loop import Loop
from netc.runtime.training.plan import Plan
from netc.runtime.training.progress import State
from netc.runtime.training.scores import Scores
from netc.runtime.weights import Weights, save_weights, weight_bytes
from netc.spec.errors import NetcError
from netc.spec.net import CheckedNet

# The arrays that an optimizer keeps for each weight.
_SLOTS = {"sgd": 0, "momentum": 1, "rmsprop": 1, "adam": 2, "adamw": 2}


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
    ) -> None:
        if engine.precision == "fp16":
            raise NetcError("fp16 is for inference", "train in fp32, or in tf32 on cuda")
        if net.loss is None:
            raise NetcError(
                f"{net.name} has no loss, so it cannot be trained",
                "add `target label: int64[N]` and `loss [logits, label] -> cross_entropy`, or the like",
            )
        if optimizer.kind not in _SLOTS:
            raise NetcError(f"there is no optimizer {optimizer.kind!r}", f"choose from {', '.join(_SLOTS)}")
        self.trained = [name for name in net.weights if name not in frozen and not net.weight(name).statistic]
        if not self.trained:
            raise NetcError(f"{net.name} has no weight to train" + ": all are frozen" * bool(frozen))
        # Beside the weights: their gradients, the optimizer's arrays and the average.
        copies = 1 + _SLOTS[optimizer.kind] + (optimizer.ema is not None)
        size = weight_bytes(net, net.weights) + copies * weight_bytes(net, self.trained)
        need_memory(size, f"training {net.name}")
        self.net, self.initial, self.optimizer, self.frozen = net, weights, optimizer, frozen
        self.seed, self.engine, self.ranks = seed, engine, ranks
        self._builder = engine.builder()
        self.signature = Signature.of(net, with_targets=True)
        # The class names and preprocessing, which the data may change.
        self.metadata = replace(weights.metadata, untrained=False)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(
            self.net,
            self.initial,
            self.optimizer,
            self.frozen,
            self.seed,
            threads=self.engine.threads,
            group=self.ranks if self.ranks.size > 1 else None,
            builder=self._builder,
        )

    @property
    def needs(self) -> Needs:
        return Needs(self.signature, self.metadata, self.net)

    def data_sets(
        self, source: Source, held_out: Source | None, holdout: float | None
    ) -> tuple[Dataset, Dataset | None]:
        """The checked training and validation data. The model takes on their class names and image size."""
        data, val = training_sets(source, held_out, self.needs, holdout, self.seed)
        for each in filter(None, (data, val)):
            # An example may be too small for a kernel. Batches of one length start with the shortest.
            _, sizes = self.signature.arrange(each.take(each.split(16)[0]))
            self.net.with_sizes({name: size for name, size in sizes.items() if name != self.net.batch})
        self.metadata = replace(self.metadata, labels=data.classes, preprocessing=data.preprocessing)
        return data, val

    def loop(self, data: Dataset, val: Dataset | None, plan: Plan) -> Loop:
        if len(set(self.ranks.gather((len(data), len(val or ()), plan, self.optimizer)))) > 1:
            raise NetcError("the ranks differ in their data or options", "give every machine the same copy")
        validate = partial(self.score, val, ranks=self.ranks) if val else None
        return Loop(
            self.stepper,
            data,
            plan,
            self.metadata.objective,
            validate,
            self.optimizer.ema is not None,
            ranks=self.ranks,
        )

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
            self.stepper.restore(saved.state, len(saved.progress.losses))
            loop.progress = saved.progress

    def score(
        self, data: Dataset, weights: State, between: Callable[[], None] = lambda: None, ranks: Ranks = ALONE
    ) -> Scores:
        executor = Executor(
            self.net, weights, threads=self.engine.threads, with_loss=True, builder=self._builder
        )
        outputs = {name: value.shape for name, value in self.net.outputs.items()}
        model = OpenModel(self.net.name, self.signature, outputs, self.metadata, executor.run)
        return evaluate([Member(model, data, self.metadata.objective)], between=between, ranks=ranks)

    def save_weights(self, path: Path, weights: State) -> None:
        save_weights(path, {name: weights[name] for name in self.net.weights}, self.metadata)

    def save_model(self, path: Path, weights: State) -> None:
        export(self.net, inference_graph(self.net), weights, path, self.metadata)

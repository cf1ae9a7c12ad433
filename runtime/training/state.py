"""What training changes: the weights, the optimizer's state, and what the data has decided."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from netc.compiler.transforms.augmentation import FREED_SIZES, with_colors
from netc.runtime.data.scales import decided_scaling
from netc.runtime.inference.stored import CompiledNet
from netc.runtime.schema.metadata import Metadata
from netc.runtime.schema.signature import Signature
from netc.runtime.step.stepper import Stepper
from netc.runtime.training.run import Run, Setup
from netc.runtime.training.storage.progress import State
from netc.spec.ir.net import CheckedNet


class TrainingState:
    def __init__(self, setup: Setup, metadata: Metadata) -> None:
        self.setup = setup
        self.metadata = replace(metadata, untrained=False)
        self._whole = with_colors(setup.net, metadata.colors)
        self._sizes: Mapping[str, int] = {}
        self._stepping: tuple[CheckedNet, Stepper] | None = None
        # For batches that are given one by one.
        self._signature: Signature | None = None

    @property
    def steps(self) -> int:
        return self._stepping[1].steps if self._stepping else 0

    def begin(self, run: Run) -> tuple[CheckedNet, Stepper]:
        """Takes on what the run's data decided. Gives the net or head that it trains, and its stepper."""
        self.metadata, self._sizes, self._signature = run.metadata, run.sizes, None
        self._whole = with_colors(self.setup.net, run.metadata.colors)
        net = run.split.head if run.split else self._whole
        return net, self._stepper_for(net)

    def step(self, arrays: Mapping[str, Any], lr: float) -> float:
        """One update of the whole net. Before any run, the first batch decides how numbers are scaled."""
        if self._signature is None:
            signature = Signature.of(self.setup.net, with_targets=True)
            scaling = decided_scaling(signature.arrange(arrays)[0], signature, self.metadata, not self.steps)
            signature = signature.scaled(lambda name, _: scaling[name])
            signature.convert(arrays)
            self._signature, self.metadata = signature, replace(self.metadata, scaling=scaling)
        return self._stepper_for(self._whole).step(self._signature.convert(arrays, whole=True), lr)

    def weights(self, average: bool = False) -> State:
        stepper = self._stepping[1] if self._stepping else self._stepper_for(self._whole)
        return self.with_backbone(stepper.weights(average))

    def with_backbone(self, weights: State) -> State:
        """The whole net's weights, from those of a run, which lack a frozen backbone's."""
        initial = self.setup.initial
        return {name: weights[name] if name in weights else initial[name] for name in self.setup.net.weights}

    def compiled(self, weights: State) -> CompiledNet:
        """The model. Where `random_crop` freed the size of its images, that is fixed again."""
        setup = self.setup
        sizes = {
            name: self._sizes[name]
            for name in FREED_SIZES
            if name in self._sizes and name in setup.net.symbols
        }
        return CompiledNet(setup.net.with_sizes(sizes), weights, self.metadata, setup.engine)

    def _stepper_for(self, net: CheckedNet) -> Stepper:
        """The whole net and its head train the same weights, so one's stepper goes on from the other's."""
        if self._stepping is None or self._stepping[0] is not net:
            setup = self.setup
            group = setup.ranks if setup.ranks.size > 1 else None
            stepper = Stepper(
                net, setup.initial, setup.optimizer, setup.engine, setup.frozen, setup.seed, group
            )
            if self._stepping:
                stepper.restore(self._stepping[1].state(), self.steps)
            self._stepping = net, stepper
        return self._stepping[1]

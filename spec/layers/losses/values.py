"""Losses for numbers."""

from netc.spec.ir.graph import Value
from netc.spec.ir.primitives.activations import Clamp
from netc.spec.ir.primitives.elementwise import Detach, cast, unary
from netc.spec.layers.base import Loss, Site
from netc.spec.layers.losses import shared
from netc.spec.layers.settings import Small


class _OfErrors(Loss):
    def apply(self, site: Site, prediction: Value, target: Value) -> Value:
        shared.check_same_shape(self.name, prediction, target)
        return shared.average(self.losses(prediction - cast(target)))

    def losses(self, errors: Value) -> Value:
        raise NotImplementedError


class Mse(_OfErrors):
    """The mean squared difference of two tensors of one shape."""

    name = "mse"

    def losses(self, errors: Value) -> Value:
        return errors**2


class Mae(_OfErrors):
    """The mean absolute difference of two tensors of one shape."""

    name = "mae"

    def losses(self, errors: Value) -> Value:
        return unary("Abs", errors)


class Huber(_OfErrors):
    """The mean of half the squared difference up to `delta`, which goes on as a straight line beyond."""

    name = "huber"
    delta: Small = 1

    def losses(self, errors: Value) -> Value:
        # The clamped error is the loss's slope, so no gradient needs to pass through it.
        slope = Detach()(Clamp(-self.delta, self.delta)(errors))
        return slope * (errors - slope * 0.5)

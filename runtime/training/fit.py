"""Carries a prepared run out: resumes it if asked, runs its loop, and writes its results."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from netc.runtime.backend.ranks import ALONE, Ranks
from netc.runtime.data.dataset import Dataset
from netc.runtime.inference.evaluation import Subject, evaluate
from netc.runtime.inference.model import open_net
from netc.runtime.inference.scores import Scores
from netc.runtime.training.features import feature_sets
from netc.runtime.training.loop import Loop
from netc.runtime.training.run import Run
from netc.runtime.training.state import TrainingState
from netc.runtime.training.storage.checkpoint import Checkpoint
from netc.runtime.training.storage.folder import RunFolder
from netc.runtime.training.storage.identity import SPEC, run_identity
from netc.runtime.training.storage.progress import State
from netc.runtime.weights.loading import save_weights
from netc.spec.ir.net import CheckedNet
from netc.spec.support.errors import NetcError
from netc.spec.support.options import option

# Without validation data, the report's scores come from at most so many training examples.
_SAMPLE = 5000
# How far two releases' losses may differ by rounding, and by each term of a plain float32 sum.
_ROUNDING, _ROUNDING_PER_TERM = 2e-5, 5e-9


class Fit:
    """`saved` is the checkpoint in the locked folder, if the run continues one."""

    def __init__(
        self,
        state: TrainingState,
        run: Run,
        folder: RunFolder | None,
        saved: Checkpoint | None,
        say: Callable[[str], None],
    ) -> None:
        setup, ranks = run.setup, run.setup.ranks
        self._state, self._run, self._folder = state, run, folder
        identity = folder and ranks.first(lambda: run_identity(run, state.steps, state.weights))
        same_spec = saved.check_same_run(identity, folder.path) if saved and folder and identity else True
        if saved and saved.progress.epochs + bool(saved.progress.batches) > run.epochs:
            raise NetcError(f"the run is already past {option('epochs', run.epochs)}")
        if folder and identity:
            ranks.first(lambda: folder.begin(identity, saved))
        self._net, stepper = state.begin(run)
        sets = [each for each in (run.data, run.val) if each]
        if run.split:
            sets = feature_sets(run.split, setup, sets, say)
        self._val = sets[1] if run.val else None
        validate = self._val and partial(_score, self._net, run, self._val, ranks=ranks)
        self.loop = Loop(stepper, sets[0], run, validate or None, None if ranks.rank else folder)
        if saved and folder:
            before = stepper.steps
            if not (same_spec or self._starts_alike(saved)):
                raise saved.refusal([f"{SPEC} changed"], folder.path)
            stepper.restore(saved.state, before + len(saved.progress.losses))
            self.loop.progress = saved.progress

    def _starts_alike(self, saved: Checkpoint) -> bool:
        """Another release may build the same spec from other primitives. Its first step's loss tells."""
        if not saved.progress.losses:
            return True
        loss, terms = self.loop.first_loss()
        tolerance = max(_ROUNDING, _ROUNDING_PER_TERM * terms)
        return math.isclose(loss, saved.progress.losses[0], rel_tol=tolerance)

    def save_results(self) -> None:
        state, loop, folder = self._state, self.loop, self._folder
        assert folder is not None
        kept = state.with_backbone(loop.kept_weights())
        save_weights(folder.weights, kept, state.metadata)
        if loop.progress.best_weights:
            save_weights(folder.last_weights, state.with_backbone(loop.last_weights()), state.metadata)
        else:
            folder.last_weights.unlink(missing_ok=True)
        state.compiled(kept).write_portable(folder.model)

    def kept_scores(self) -> Scores | None:
        """Of the kept weights: on the validation data, or else a classifier's on training examples."""
        loop, data = self.loop, self._val
        if data is None and self._net.task.indices:
            data = replace(loop.data, rows=loop.data.rows[:: -(-len(loop.data) // _SAMPLE)])
        return loop.kept_scores or (_score(self._net, self._run, data, loop.kept_weights()) if data else None)


def _score(
    net: CheckedNet,
    run: Run,
    data: Dataset,
    weights: State,
    between: Callable[[], None] = lambda: None,
    ranks: Ranks = ALONE,
) -> Scores:
    model = open_net(net, weights, run.metadata, run.setup.engine, with_loss=True)
    return evaluate([Subject(model, data)], between=between, ranks=ranks)

"""Trains the baseline for transfer: the default recipe on a new task's evidence, with no other task."""

import io
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.running import in_words
from dpdt.adaptation.scratch import SCRATCH
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.store import write_store
from dpdt.experiment.learners import default_learner
from dpdt.experiment.plans import ScratchPlan
from dpdt.experiment.split import Split
from dpdt.experiment.training import Trained, package, train_recipe
from dpdt.experiment.workers import Job
from dpdt.policy.origin import Adapted
from dpdt.policy.policy import Policy


def train_from_scratch(plan: ScratchPlan, task: str, episodes: Sequence[Episode], beside: Policy, job: Job) -> Policy:
    """Trains on the episodes alone, with `beside`'s seed. With no simulator it takes its chunk length too.

    Action errors are measured over chunks, so they compare only at equal lengths.
    """
    evidence, training = Demonstrations.of(episodes), plan.training
    with tempfile.TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
        write_store(path := Path(scratch) / "evidence.zarr", {task: evidence.episodes})
        split = Split(Store(path), training.suite, held_out=0, review=[("keep", "*")])
        # A learner that was chosen by playing would see more of the new task than the adaptations do.
        training = training.model_copy(update={"learner": default_learner(beside.spec.actions)})
        if not split.simulated:
            model = training.model.model_copy(update={"chunk": beside.spec.chunk})
            left_open = tuple(key for key in training.from_data or () if key != "model.chunk")
            training = training.model_copy(update={"model": model, "from_data": left_open})
        alone = Job(job.hardware, Path(scratch), may_fork=False)
        policy = train_recipe(training, "dpdt", beside.origin.seed, split, path, alone, teachers=Trained()).policy
        assert policy is not None
        package(plan.package, policy, split)
    saw = f"{in_words(SCRATCH, SCRATCH.settings(), evidence)}, and no other task"
    policy.origin = replace(policy.origin, adaptation=Adapted("scratch", saw))
    return policy

"""These adaptations serve the methods that compute their conditioning from a demonstration."""

from collections.abc import Callable
from dataclasses import replace

from dpdt.adaptation.base import Adaptation, Occasion
from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.finetune import FINETUNE, aimed, task_windows, tune
from dpdt.adaptation.task_inference import infer_task
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import Demonstrated
from dpdt.seeding import generator_for
from dpdt.training.prompt_selection import best_fitting, telling_piece


def borrow(policy: Policy, _: None, occasion: Occasion) -> Policy:
    """Adapts zero-shot, by taking the demonstration of a training task drawn at random."""
    task = generator_for("borrow", occasion.seed).choice(occasion.candidates or [0])
    return policy.fork(policy.conditioning([int(task)]))


def _demonstrated(*, then_tune: bool) -> Callable[[Policy, Demonstrations, Occasion], Policy]:
    def run(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
        inferred = infer_task(policy, demonstrations, occasion)
        if inferred.policy:
            return inferred.policy
        data, earlier = task_windows(policy, inferred.best, occasion), policy.adapted
        policy = inferred.noted(aimed(policy.fork(), inferred.best, occasion))
        assert isinstance(policy.conditioner, Demonstrated)
        shown = policy.conditioner.encode(telling_piece(policy, policy.conditioner, data, occasion.seed))
        options = [shown, earlier.shared()] if earlier else [shown]
        adapted = policy.fork(options[best_fitting(policy, options, data, occasion.seed) if earlier else 0])
        groups: list = [(adapted.adapted_parameters(), occasion.settings.lr)]
        return tune(adapted, groups, data, occasion) if then_tune else adapted

    return run


BORROW = Adaptation(borrow, None)
DEMONSTRATE = replace(FINETUNE, run=_demonstrated(then_tune=False))
DEMONSTRATE_AND_TUNE = replace(FINETUNE, run=_demonstrated(then_tune=True))

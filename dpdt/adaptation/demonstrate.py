"""Adaptations for the methods whose conditioning is read from a demonstration."""

from dataclasses import replace

from dpdt.adaptation.evidence import Demonstrations
from dpdt.adaptation.finetune import FINETUNE, aimed, task_windows, tune
from dpdt.adaptation.seam import Adaptation, Occasion
from dpdt.model.policy import Policy
from dpdt.prompts.demonstrated import Demonstrated
from dpdt.seeding import generator_for
from dpdt.training.choosing import best_fitting, telling_piece


def borrow(policy: Policy, _: None, occasion: Occasion) -> Policy:
    """Zero-shot: the demonstration of a training task drawn at random."""
    task = generator_for("borrow", occasion.seed).choice(occasion.candidates or [0])
    return policy.fork(policy.conditioning([int(task)]))


def demonstrate(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    data, earlier = task_windows(policy, demonstrations, occasion), policy.adapted
    policy = aimed(policy.fork(), demonstrations, occasion)
    assert isinstance(policy.conditioner, Demonstrated)
    shown = policy.conditioner.encode(telling_piece(policy, policy.conditioner, data, occasion.seed))
    options = [shown, earlier.shared()] if earlier else [shown]
    return policy.fork(options[best_fitting(policy, options, data, occasion.seed) if earlier else 0])


def demonstrate_and_tune(policy: Policy, demonstrations: Demonstrations, occasion: Occasion) -> Policy:
    adapted, data = demonstrate(policy, demonstrations, occasion), task_windows(policy, demonstrations, occasion)
    return tune(adapted, [(adapted.adapted_parameters(), occasion.settings.lr)], data, occasion)


BORROW = Adaptation(borrow, None)
DEMONSTRATE = replace(FINETUNE, run=demonstrate)
DEMONSTRATE_AND_TUNE = replace(FINETUNE, run=demonstrate_and_tune)

"""A method is a recipe: how to build the policy, its phases of training, and its adaptations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from dpdt.adaptation import ADAPTATIONS, FORMS, Adaptation
from dpdt.config.base import Settings
from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.robot import Robot, describe
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.policy.conditioning import Conditioner
from dpdt.policy.policy import Policy
from dpdt.policy.pretrained import word_embeddings
from dpdt.policy.spec import ModelSpec
from dpdt.training.batches import TaskBatches
from dpdt.training.phase import Phase


@dataclass(frozen=True)
class Setup:
    """Holds what a recipe works with, which covers the training tasks only."""

    tasks: Sequence[str]
    data: Sequence[TaskWindows]
    declared: Declared
    model: ModelSettings
    batch: BatchSettings
    prompt_len: int
    # The recipe's budget of optimiser steps.
    steps: int
    # An instance of the method's own `settings` class.
    settings: Any
    # The policy that the method's teachers' recipe trained.
    teachers: Policy | None = None
    # An earlier policy, whose tensors the built one takes before it trains.
    start: Policy | None = None
    # Whether a policy reads the return-to-go, unless its method says.
    return_token: bool = True
    # Whether training is to end without the failures in `data`.
    has_near_misses: bool = False

    @property
    def observation_dim(self) -> int:
        return self.data[0].observations.shape[1]

    @property
    def state_dim(self) -> int:
        """Returns the total size of the observations and every further sensed column."""
        return sum(values[0].size for values in self.data[0].sensed.values())

    @property
    def action_dim(self) -> int:
        return self.data[0].actions.shape[1]

    @cached_property
    def robot(self) -> Robot:
        """Returns the robot's description, without the state dimensions that the policy ignores."""
        return (self.declared.robot or describe([task.data for task in self.data])).without(self.declared.ignored_dims)

    def policy(
        self,
        conditioner: Conditioner | None = None,
        *,
        pretrained: bool = True,
        returns: bool | None = None,
    ) -> Policy:
        """Returns a new policy of the size in params.yaml, with its normalisation fitted."""
        conditioner = conditioner or Conditioner()
        prefix, rotations = conditioner.shared().prefix, self.robot.rotations
        spec = ModelSpec(
            self.observation_dim,
            self.action_dim,
            **self.model.model_dump(exclude={"backbone", "revision", "pretrained"}),
            prefix_len=0 if prefix is None else prefix.shape[1],
            returns=(self.return_token if returns is None else returns) and self.data[0].returns is not None,
            angle_dims=[dim for dim, _ in rotations.circles],
            arcs=rotations.arcs,
            quaternions=rotations.quaternions,
            actions=self.robot.actions,
            sensors={name: list(v.shape[1:]) for name, v in self.data[0].sensed.items() if name != "observations"},
        )
        policy = Policy(spec, self.tasks, conditioner)
        if pretrained and self.model.pretrained:
            policy.start_from(self.model.backbone, self.model.revision)
        else:
            policy.backbone.randomise()
        policy.fit_scaling(self.data, replace(self.declared, robot=self.robot))
        return policy

    def first_prompt(self, *, pretrained: bool = True) -> torch.Tensor:
        """Returns (prompt_len, width) word embeddings where GPT-2 is used, and otherwise noise of their size."""
        if pretrained and self.model.pretrained:
            return word_embeddings(self.model.backbone, self.model.revision, self.prompt_len)
        return 0.1 * torch.randn(self.prompt_len, self.model.width)

    def batches(self, demonstration_steps: int = 0) -> TaskBatches:
        settings = self.batch.model_dump() | {"demonstration_steps": demonstration_steps}
        return TaskBatches.of(self.data, self.model, self.robot, **settings)


@dataclass(frozen=True)
class Method:
    build: Callable[[Setup], Policy]
    phases: Callable[[Policy, Setup], Sequence[Phase]]
    settings: type[Settings] = Settings
    # Built-in names, or names mapped to the method's own form of an adaptation.
    adaptations: Mapping[str, Adaptation | str] | Sequence[str] = ("none", "finetune")
    # A recipe to train first, in a stage of its own.
    teachers: "Method | None" = None
    # The top-level group of params.yaml that holds the settings, if not `method_settings.<name>`.
    section: str | None = None
    # The setting which, where the method has it and it is false, leaves the teachers out.
    teachers_switch: str = "distill"

    def teachers_under(self, settings: Settings) -> "Method | None":
        return self.teachers if dict(settings).get(self.teachers_switch, True) else None

    def own_adaptation(self, name: str) -> Adaptation | None:
        if isinstance(self.adaptations, Mapping):
            form = self.adaptations.get(name)
            return (ADAPTATIONS | FORMS)[form] if isinstance(form, str) else form
        return ADAPTATIONS[name] if name in self.adaptations else None

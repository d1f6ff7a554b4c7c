"""A method is a recipe: how to build the policy, its phases of training, and its adaptations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from dpdt.adaptation import ADAPTATIONS
from dpdt.adaptation.seam import Adaptation
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.model.conditioning import Conditioner
from dpdt.model.policy import Policy
from dpdt.model.pretrained import word_embeddings
from dpdt.model.spec import ModelSpec
from dpdt.settings import Count, Index, Settings
from dpdt.training.batches import TaskBatches
from dpdt.training.phase import Phase


class ModelSettings(Settings):
    backbone: str
    pretrained: bool
    blocks: Count
    heads: Count
    width: Count
    context: Count
    io_hidden: Index
    past_actions: bool


class BatchSettings(Settings):
    tasks: Count
    windows: Count
    accumulation: Count


@dataclass(frozen=True)
class Setup:
    """What a recipe works with. It holds training tasks only."""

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

    @property
    def observation_dim(self) -> int:
        return self.data[0].observations.shape[1]

    @property
    def action_dim(self) -> int:
        return self.data[0].actions.shape[1]

    def policy(
        self,
        conditioner: Conditioner | None = None,
        *,
        pretrained: bool = True,
        returns: bool = True,
    ) -> Policy:
        """A new policy of the size in params.yaml, with its normaliser fitted."""
        conditioner = conditioner or Conditioner()
        prefix = conditioner.shared().prefix
        spec = ModelSpec(
            self.observation_dim,
            self.action_dim,
            **self.model.model_dump(exclude={"backbone", "pretrained"}),
            prefix_len=0 if prefix is None else prefix.shape[1],
            returns=returns and self.data[0].returns is not None,
        )
        policy = Policy(spec, self.tasks, conditioner)
        if pretrained and self.model.pretrained:
            policy.start_from(self.model.backbone)
        else:
            policy.backbone.randomise()
        policy.scaling.fit(self.data, self.declared)
        return policy

    def first_prompt(self, *, pretrained: bool = True) -> torch.Tensor:
        """(prompt_len, width): word embeddings where GPT-2 is used, and otherwise noise of their size."""
        if pretrained and self.model.pretrained:
            return word_embeddings(self.model.backbone, self.prompt_len)
        return 0.1 * torch.randn(self.prompt_len, self.model.width)

    def batches(self, demonstration_steps: int = 0) -> TaskBatches:
        sizes = self.batch.model_dump()
        return TaskBatches(self.data, self.model.context, **sizes, demonstration_steps=demonstration_steps)


@dataclass(frozen=True)
class Method:
    build: Callable[[Setup], Policy]
    phases: Callable[[Policy, Setup], Sequence[Phase]]
    settings: type[Settings] = Settings
    # Built-in names, or names mapped to the method's own form of an adaptation.
    adaptations: Mapping[str, Adaptation] | Sequence[str] = ("none", "finetune")
    # A recipe to train first, in a stage of its own. Settings with `distill: false` leave it out.
    teachers: "Method | None" = None
    # The top-level group of params.yaml that holds the settings, if not `method_settings.<name>`.
    section: str | None = None

    def own_adaptation(self, name: str) -> Adaptation | None:
        if isinstance(self.adaptations, Mapping):
            return self.adaptations.get(name)
        return ADAPTATIONS[name] if name in self.adaptations else None

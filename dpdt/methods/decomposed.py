"""DPDT trains teacher prompts, and distils them into one shared prompt and small factors for each task."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import Field

from dpdt.adaptation import BUILT_IN
from dpdt.config.base import AnyCase, NonNegative, Positive, Settings
from dpdt.config.schema import Size
from dpdt.methods.recipe import Method, Setup
from dpdt.policy.conditioning import Conditioner, Conditioning, Fixed
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import DecomposedPrompt, TaskPrompts
from dpdt.training.batches import Batch, no_batch
from dpdt.training.loop import train
from dpdt.training.losses import action_loss, conditioning_of, distillation_loss
from dpdt.training.phase import Phase

FITTING_STEPS = 150


class TeacherSettings(Settings):
    lr: Positive = 0.01
    lr_io: Positive = 0.003


class StudentSettings(Settings):
    decompose: bool = True
    distill: bool = True
    rank: Size = 4
    distill_weight: NonNegative = 0.1
    start: Annotated[Literal["fitted", "teachers", "random"], AnyCase] = "fitted"
    shared_share: Annotated[NonNegative, Field(lt=1)] = 0
    lr_shared: Positive = 0.003
    lr_factors: Positive = 0.01
    lr_io: Positive = 0.001


def build_teachers(setup: Setup, *, pretrained: bool) -> Policy:
    teachers = TaskPrompts(len(setup.tasks), setup.prompt_len, setup.model.width)
    # All prompts start from one value, since otherwise the distance between two would mean nothing.
    teachers.prompts.data[:] = setup.first_prompt(pretrained=pretrained)
    return setup.policy(teachers, pretrained=pretrained)


def teacher_phases(policy: Policy, setup: Setup) -> list[Phase]:
    groups = [
        (policy.conditioner.parameters(), setup.settings.lr),
        (policy.io_parameters(), setup.settings.lr_io),
    ]
    return [Phase("teachers", setup.steps, groups, setup.batches())]


def _fit_factors(student: Policy, prompt: DecomposedPrompt, teachers: torch.Tensor) -> None:
    """Fits the factors to the teachers, with no transformer. Action error alone is slow to separate similar tasks."""
    losses: dict = {"distillation": partial(distillation_loss, teachers=teachers.to(student.device))}
    train(student, Phase("factors", FITTING_STEPS, [(prompt.task_factors(), 0.1)], no_batch, losses), 0)


def build_student(setup: Setup, *, pretrained: bool) -> Policy:
    settings, teachers = setup.settings, setup.teachers
    if settings.start == "random":
        start = setup.first_prompt(pretrained=False)[None]
    else:
        start = teachers.conditioning().prefix if teachers else setup.first_prompt(pretrained=pretrained)[None]  # type: ignore[assignment]
    conditioner: Conditioner = Fixed.of(Conditioning(start))
    if settings.decompose:
        conditioner = DecomposedPrompt(len(setup.tasks), setup.prompt_len, setup.model.width, settings.rank)
        if settings.start != "random":
            conditioner.start_at(start[0])
    if teachers is None:
        return setup.policy(conditioner, pretrained=pretrained)
    student = teachers.fork()
    student.conditioner, student.adapted = conditioner.to(student.device), None
    if settings.start == "fitted" and isinstance(conditioner, DecomposedPrompt):
        _fit_factors(student, conditioner, teachers.conditioner.get_parameter("prompts"))
    return student


def _partly_shared(share: float, policy: Policy, batch: Batch) -> torch.Tensor:
    """Returns the action loss with some tasks on the shared prompt alone, which is all that an unseen task gets."""
    own, shared = conditioning_of(policy, batch).prefix, policy.conditioner.shared().prefix
    assert own is not None and shared is not None
    is_shared = torch.rand(len(own), 1, 1, generator=batch.generator).to(own.device) < share
    return action_loss(policy, batch, Conditioning(torch.where(is_shared, shared, own)))


def student_phases(policy: Policy, setup: Setup) -> list[Phase]:
    settings, prompt = setup.settings, policy.conditioner
    groups = [(policy.io_parameters(), settings.lr_io)]
    if isinstance(prompt, DecomposedPrompt):
        groups.append(([prompt.shared_prompt], settings.lr_shared))
        # A lone task's factors stay at one, so that the shared prompt is its own.
        if len(setup.tasks) > 1 or setup.teachers or settings.start == "random":
            groups.append((prompt.task_factors(), settings.lr_factors))
    else:
        groups.append((list(prompt.parameters()), settings.lr_shared))
    losses: dict = {"action": partial(_partly_shared, share) if (share := settings.shared_share) else action_loss}
    if setup.teachers:
        targets: torch.Tensor = setup.teachers.conditioner.get_parameter("prompts").to(policy.device)
        losses["distillation"] = partial(distillation_loss, teachers=targets, weight=settings.distill_weight)
    return [Phase("student", setup.steps, groups, setup.batches(), losses)]


def _recipe(*, pretrained: bool) -> Method:
    teachers = Method(
        partial(build_teachers, pretrained=pretrained), teacher_phases, TeacherSettings, section="teachers"
    )
    return Method(
        partial(build_student, pretrained=pretrained),
        student_phases,
        StudentSettings,
        BUILT_IN,
        teachers=teachers,
        section="student",
    )


DPDT = _recipe(pretrained=True)
DPDT_WP = _recipe(pretrained=False)
DPDT_F = replace(DPDT, adaptations={"none": "none", "finetune": "finetune_everything"})

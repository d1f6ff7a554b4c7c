"""The policy is a Decision Transformer: input and output layers around a backbone, with a task's conditioning.

The steps that acting adds before and after the network are in transforms.py.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.episodes import Episode
from dpdt.data.memory import MEMORY, memories
from dpdt.data.scaling import Declared, Scaling
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.policy.backbone import Backbone, Memory
from dpdt.policy.chunking import Chunking
from dpdt.policy.conditioning import Conditioner, Conditioning, Fixed
from dpdt.policy.hardware import Hardware
from dpdt.policy.heads import head_named
from dpdt.policy.layers import small_network
from dpdt.policy.mlp import Mlp
from dpdt.policy.origin import Origin
from dpdt.policy.parts import Helper
from dpdt.policy.pretrained import Pretrained, load_pretrained, weights_digest
from dpdt.policy.prompts import TaskPrompts
from dpdt.policy.spec import ModelSpec
from dpdt.policy.state_encoder import StateEncoder
from dpdt.policy.step_network import StepNetwork
from dpdt.policy.thread_parallel import across_threads

if TYPE_CHECKING:
    from dpdt.policy.camera_check import CameraCheck
    from dpdt.policy.encoders.vision import ImageEncoder
    from dpdt.policy.follower import Follower
    from dpdt.policy.guard import Guard
    from dpdt.policy.inverse_dynamics import InverseDynamics
    from dpdt.policy.task_code import TaskCode
    from dpdt.policy.world_models import LearnedDynamics, LearnedReward, ModelBasedPolicy

NOISE_DIRECTIONS = 32
H = TypeVar("H", bound=Helper)


class Policy(nn.Module):
    """Predicts actions from windows of steps. It is frozen, except for the parameters that a phase is training."""

    # The mean and variance of each block's features on each training task: (tasks, blocks, 2, width).
    task_features: Tensor
    # The principal components of those statistics within a task: orthogonal rows, each as long as its spread.
    episode_noise: Tensor
    # The classes of `state_encoder` and `chunking`. Old checkpoints have others.
    codecs: ClassVar[tuple[type[StateEncoder], type[Chunking]]] = StateEncoder, Chunking

    def __init__(self, spec: ModelSpec, tasks: Sequence[str], conditioner: Conditioner) -> None:
        super().__init__()
        self.spec = spec
        self.tasks = tuple(tasks)
        self.hardware = Hardware()
        # The weights that the backbone started from.
        self.pretrained: Pretrained | None = None
        self.origin = Origin()
        # Its own target return, once `aim_at` has given it one.
        self.aim: float | None = None
        self.backbone: Backbone | Mlp | StepNetwork = (
            Backbone(spec.blocks, spec.heads, spec.width, spec.positions)
            if spec.heads
            else Mlp(spec.blocks, spec.width, len(spec.layout))
        )
        self.state_encoder, self.chunking = self.codecs[0](spec), self.codecs[1](spec)
        sizes = {
            "to_go": (1, 0),
            "state": (self.state_encoder.output_dim, spec.io_hidden if spec.heads else 0),
            "action": (spec.action_dim, 0),
        }
        embedded = spec.layout if spec.embeds else ()
        self.embed = nn.ModuleDict({token: small_network(*sizes[token], spec.width) for token in embedded})
        self.head = head_named(spec.head)(spec)
        self.scaling = Scaling(spec.sensed, spec.action_dim, len(self.tasks), spec.rotations)
        self.conditioner = conditioner
        self.adapted: Fixed | None = None
        # For acting.
        self.guard: Guard | None = None
        self.image_encoder: ImageEncoder | None = None
        self.camera_check: CameraCheck | None = None
        # For adapting. An adapted policy that acts with the task code or the follower has it as its backbone instead.
        self.task_code: TaskCode | None = None
        self.follower: Follower | None = None
        self.inverse_dynamics: InverseDynamics | None = None
        # What was learned from the rewards.
        self.reward_model: LearnedReward | None = None
        self.dynamics: LearnedDynamics | None = None
        self.planner: ModelBasedPolicy | None = None
        self.register_buffer("task_features", torch.zeros(len(self.tasks), spec.blocks, 2, spec.width))
        self.register_buffer("episode_noise", torch.zeros(NOISE_DIRECTIONS, spec.blocks * 2 * spec.width))
        self.requires_grad_(False)

    def fit_scaling(self, data: Sequence[TaskWindows], declared: Declared) -> None:
        """Fits the normalisation of the network's inputs and outputs."""
        self.scaling.fit(data, declared)
        self.chunking.fit(data, self.scaling)
        self.state_encoder.fit(data, self.scaling)

    def start_from(self, name: str, revision: str | None = None) -> None:
        assert isinstance(self.backbone, Backbone)
        load_pretrained(self.backbone, name, revision)
        self.pretrained = Pretrained(name, weights_digest(self.backbone), revision)

    def run_on(self, hardware: Hardware) -> Policy:
        self.hardware = hardware
        return self.to(hardware.device)

    @property
    def device(self) -> torch.device:
        return self.task_features.device

    @property
    def target_return(self) -> Tensor:
        """Returns the policy's own target return, or else the mean over the training tasks."""
        return self.scaling.target_return if self.aim is None else self.scaling.task_targets.new_tensor(self.aim)

    def aim_at(self, target_return: float) -> Policy:
        """Gives a fork its own target return, which may lie beyond every return in the training data."""
        self.aim = float(target_return)
        self.scaling.admit_returns(self.aim, self.aim)
        return self

    def helper(self, kind: type[H]) -> H | None:
        """Returns the module of this class, under whichever attribute it is."""
        return next((child for child in self.children() if isinstance(child, kind)), None)

    def io_parameters(self) -> list[nn.Parameter]:
        trained = [self.embed, self.head, self.state_encoder, *([] if self.spec.heads else [self.backbone])]
        return [parameter for module in trained for parameter in module.parameters()]

    def adapted_parameters(self) -> list[nn.Parameter]:
        """Returns the parameters of a fork's own conditioning."""
        return [] if self.adapted is None else list(self.adapted.parameters())

    def conditioning(self, tasks: Sequence[int] | None = None) -> Conditioning:
        """Returns the given training tasks' conditioning. By default, returns the adapted or else the shared one."""
        if tasks is not None:
            return self.conditioner(torch.tensor(list(tasks), device=self.device))
        return (self.conditioner if self.adapted is None else self.adapted).shared()

    def fork(self, conditioning: Conditioning | None = None) -> Policy:
        """Returns an independent policy whose `adapted` parameters start at `conditioning` (or the current one).

        The backbone's memory is shared until a phase trains it.
        """
        shared = {id(value): nn.Parameter(value, requires_grad=False) for value in self.backbone.parameters()}
        fork = copy.deepcopy(self, shared)
        fork.adapted = Fixed.of(conditioning or self.conditioning()).requires_grad_(False)
        return fork

    def with_backbone(self, network: StepNetwork, context: int = 1) -> Policy:
        """Returns a policy for the same robot and tasks that acts with `network`, one action at a time.

        The two policies share the network and the other helpers, so fork the result before anything changes them.
        """
        spec = replace(
            self.spec, embeds=False, blocks=0, heads=0, width=self.spec.encoded_dim, head="mean_absolute", prefix_len=0,
            context=context, returns=False, past_actions=False, state_change=False, memory=False,
            chunk=1, execute=1, blend=False, fade=0,
            relative_actions=self.spec.relative_actions and not self.spec.integral_dims,
        )  # fmt: skip
        prompts = TaskPrompts(*network.prompts.shape)
        prompts.prompts.data.copy_(network.prompts)
        policy = Policy(spec, self.tasks, prompts).run_on(self.hardware)
        for name, helper in self.named_children():
            if isinstance(helper, Helper) and not isinstance(helper, type(network)):
                setattr(policy, "earlier_backbone" if name == "backbone" else name, helper)
        policy.backbone, policy.scaling = network, self.scaling
        # A chunk's first action keeps its normalisation.
        for name, values in policy.chunking.state_dict().items():
            values.copy_(self.chunking.get_buffer(name)[: len(values)])
        policy.origin = replace(self.origin, is_retuned=True)
        return policy

    def draw(self, tasks: Sequence[TaskWindows], random: np.random.Generator, count: int) -> Windows:
        """Draws windows of each task in the form that the policy reads, without noise, on its device."""
        spec = self.spec
        return draw_windows(tasks, random, count, spec.context, spec.chunk, memory=spec.memory).to(self.device)

    def columns_of(self, episode: Episode) -> dict[str, np.ndarray]:
        """Returns the episode's columns, with the memory at each step if the policy reads one."""
        return episode.columns | ({MEMORY: memories(episode.observations, episode.actions)} if self.spec.memory else {})

    def remember(self, conditioning: Conditioning) -> Memory:
        with self._precision():
            return self.backbone.remember(conditioning)

    def _precision(self) -> AbstractContextManager:
        """Returns the autocast context. A backbone that reads states directly needs full precision, and gets none."""
        return self.hardware.autocast() if self.spec.embeds else nullcontext()

    def _encoded(self, states: Tensor, windows: Windows) -> Tensor:
        return self.state_encoder(states, windows.columns.get(MEMORY))

    def tokens(self, windows: Windows) -> Tensor:
        """Returns (tasks, windows, tokens, width), ending at the last state: no prediction reads the last action."""
        inputs = self.scaling.inputs(windows)
        inputs["state"] = self._encoded(inputs["state"], windows)
        if not self.spec.embeds:
            executed = inputs["action"] if windows.actions is None else windows.actions
            return torch.cat([inputs["state"], self.targets(Windows(windows.observations, executed))], -1)
        # These layers stay in fp32: they are small, and bf16 would round states and actions to 3 digits.
        tokens = torch.stack([layer(inputs[token]) for token, layer in self.embed.items()], dim=3).flatten(2, 3)
        return tokens[:, :, :-1] if self.spec.past_actions else tokens

    def transform(self, tokens: Tensor, memory: Memory, read: slice | None = None) -> tuple[list[Tensor], Memory]:
        """Returns each block's outputs at `read`, by default at every state token, and the updated memory."""
        with self._precision():
            return self.backbone(tokens, memory, read or self._state_tokens)

    @property
    def _state_tokens(self) -> slice:
        return slice(self.spec.layout.index("state"), None, len(self.spec.layout))

    def read_features(self, outputs: list[Tensor]) -> Tensor:
        return self.backbone.final_norm(outputs[-1].float())

    def targets(self, windows: Windows) -> Tensor:
        """Returns what the head should predict at each step."""
        return self.chunking.targets(windows, self.scaling)

    def chunks(self, outputs: Tensor, observations: Tensor, previous: Tensor | None = None) -> Tensor:
        """Decodes the head's outputs at these states into action chunks in the user's units, (..., chunk, action)."""
        return self.chunking.to_user_units(outputs, observations, self.scaling, previous)

    def features(self, windows: Windows, conditioning: Conditioning) -> Tensor:
        """Returns the features that the head reads at each step, (tasks, windows, steps, width)."""
        tokens, given, threads = self.tokens(windows), conditioning.tensors(), self.hardware.threads
        if isinstance(self.backbone, Backbone) and "prefix" in given and not tokens.is_cpu:
            with self._precision():
                return self.read_features([self.backbone.in_one_pass(tokens, **given)[:, :, self._state_tokens]])
        if threads == 1 or not torch.is_grad_enabled():
            return self.read_features(self.transform(tokens, self.remember(conditioning))[0])

        def run(part: Tensor, *values: Tensor) -> Tensor:
            memory = self.remember(Conditioning(**dict(zip(given, values, strict=True))))
            return self.read_features(self.transform(part, memory)[0])

        # With fewer tasks than threads, each task is repeated, and each copy takes a part of its windows.
        copies = math.gcd(tokens.shape[1], threads // math.gcd(threads, len(tokens)))
        parts = tokens.unflatten(1, (copies, -1)).flatten(0, 1)
        values = [value.expand(len(tokens), *value.shape[1:]).repeat_interleave(copies, 0) for value in given.values()]
        trained = [parameter for parameter in self.backbone.parameters() if parameter.requires_grad]
        features = across_threads(run, min(threads, len(parts)), [parts, *values], trained)
        return features.unflatten(0, (-1, copies)).flatten(1, 2)

    def forward(self, windows: Windows, conditioning: Conditioning, generator: torch.Generator | None = None) -> Tensor:
        """Returns the head's prediction at each step, (tasks, windows, steps, spec.output_dim)."""
        return self.head.predict(self.features(windows, conditioning), generator)

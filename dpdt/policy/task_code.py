"""A task code is a vector of a few numbers that describes a task, and is solved from evidence by least squares.

The action is a shared part plus shared factors weighted by the code, as in a decomposed prompt. Three more models are
linear in the same code, so the code can also be solved from states alone, or from the policy's own steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.policy.step_network import StepNetwork

SIZE = 4
# The number of recent steps from which an online policy solves its code. An earlier task is forgotten after them.
WINDOW = 16
# By kind of evidence, the models that read it. Inverse dynamics are linear in masses and forces, and forward dynamics
# also see what no motor drives, such as slipping.
MODELS = {"actions": ("policy",), "states": ("motion",), "steps": ("inverse", "forward_dynamics")}
# The MLP's output is scaled down, so that the linear part, which extrapolates to new tasks, dominates at first.
DEEP_SHARE = 0.3
# Whitening adds this to the variance of each direction of the standardised inputs, so that none is blown up.
LEAST_VARIANCE = 1e-3
# How far a log-precision may vary between steps, and its highest value.
PRECISION_RANGE, MOST_PRECISION = 3, 5


def solve(information: Tensor, prior: Tensor | float = 0) -> Tensor:
    """Returns the code's posterior mean, from normal equations (..., size, size + 1) and a unit-variance prior.

    It uses Gauss-Jordan elimination, since ONNX has no solver. The system is positive definite, so needs no pivoting.
    """
    unit = torch.eye(SIZE, dtype=information.dtype, device=information.device)
    system = torch.cat([information[..., :-1] + unit, (information[..., -1] + prior)[..., None]], -1)
    for index in range(SIZE):
        row = system[..., index, None, :] / system[..., index, None, index, None]
        system = system - (system[..., index, None] - unit[:, index, None]) * row
    return system[..., -1].float()


class Equations(NamedTuple):
    """Holds the equations `slopes @ code = residuals` of some steps, in the targets' standard deviations."""

    residuals: Tensor
    slopes: Tensor
    log_precisions: Tensor

    def information(self) -> Tensor:
        """Returns each step's term of the normal equations, (..., size, size + 1). Sum the terms to pool evidence.

        Normal equations square the condition number, so outside training they use double precision.
        """
        rows = torch.cat([self.slopes, self.residuals[..., None]], -1) * self.log_precisions.exp()[..., None]
        rows = rows if rows.requires_grad else rows.double()
        return rows[..., :-1].mT @ rows

    def misses(self, code: Tensor) -> Tensor:
        return self.residuals - (self.slopes * code[..., None, :]).sum(-1)


class LinearInCode(nn.Module):
    """Predicts `base(inputs) + slopes(inputs) @ code`, and the precision of that prediction."""

    mean: Tensor
    basis: Tensor
    target_mean: Tensor
    # 0 for a target that never changes, and so tells nothing.
    target_spread: Tensor

    def __init__(self, inputs: int, targets: int, width: int) -> None:
        super().__init__()
        outputs = targets * (SIZE + 2)
        self.linear, self.usual_precision = nn.Linear(inputs, outputs), nn.Parameter(torch.zeros(targets))
        self.deep = nn.Sequential(
            nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
        )
        self.linear.weight.data *= 0.1
        nn.init.zeros_(self.deep[-1].weight)  # type: ignore[arg-type]
        shapes = {"mean": [inputs], "basis": [inputs, inputs], "target_mean": [targets], "target_spread": [targets]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def fit_units(self, inputs: Tensor, targets: Tensor, *, whiten: bool) -> None:
        """Fits the normalisation. Whitening exposes the action's effect, as an expert's state nearly fixes the next."""
        spread = inputs.std(0, correction=0)
        gain = torch.where(spread > 1e-6, 1 / spread, 0)
        self.mean.copy_(inputs.mean(0))
        self.basis.copy_(gain.diag())
        if whiten:
            scaled = ((inputs - self.mean) * gain).cpu().double()
            variances, directions = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
            self.basis.copy_(gain[:, None] * (directions / (variances + LEAST_VARIANCE).sqrt()).to(gain))
        self.target_mean.copy_(targets.mean(0))
        self.target_spread.copy_(functional.threshold(targets.std(0, correction=0), 1e-6, 0))

    def _parts(self, inputs: Tensor) -> Sequence[Tensor]:
        scaled = (inputs - self.mean) @ self.basis
        outputs = (self.linear(scaled) + DEEP_SHARE * self.deep(scaled)).unflatten(-1, (-1, SIZE + 2))
        return outputs[..., 0], DEEP_SHARE * outputs[..., 2:], outputs[..., 1]

    def forward(self, inputs: Tensor, code: Tensor) -> Tensor:
        base, slopes, _ = self._parts(inputs)
        return self.target_mean + self.target_spread * (base + (slopes * code[..., None, :]).sum(-1))

    def equations(self, inputs: Tensor, targets: Tensor) -> Equations:
        (base, slopes, local), varies = self._parts(inputs), self.target_spread > 0
        residuals = ((targets - self.target_mean) / self.target_spread.clamp(min=1e-6) - base) * varies
        precisions = MOST_PRECISION * self.usual_precision + local.clamp(-PRECISION_RANGE, PRECISION_RANGE)
        return Equations(residuals, slopes * varies[:, None], precisions.clamp(max=MOST_PRECISION))


class TaskCode(StepNetwork):
    """Acts on a task code. The prompt, (1, size), is the code itself, or its prior if a window has several steps."""

    # The mean action error on the training tasks, in the actions' standard deviations.
    usual_miss: Tensor
    # Whether the code did well enough in training's trials to be chosen by default.
    is_adequate: Tensor
    # Whether a demonstration's states told held-out tasks apart. An expert who cancels a task's dynamics hides them.
    reads_states: Tensor

    def __init__(self, state_dim: int, action_dim: int, prompts: Sequence[int]) -> None:
        super().__init__(state_dim, action_dim, prompts)
        self.policy, self.motion = LinearInCode(state_dim, action_dim, 128), LinearInCode(state_dim, state_dim, 64)
        self.inverse = LinearInCode(2 * state_dim, action_dim, 64)
        self.forward_dynamics = LinearInCode(state_dim + action_dim, state_dim, 64)
        self.register_buffer("usual_miss", torch.zeros(()))
        self.register_buffer("is_adequate", torch.tensor(False))
        self.register_buffer("reads_states", torch.tensor(False))

    def examples(self, name: str, tokens: Tensor, following: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the named model's inputs and targets, from the tokens of some steps and of the steps after them."""
        states, actions = tokens.split(self.sizes, -1)
        if name == "policy":
            return states, actions
        changes = following[..., : self.sizes[0]] - states
        if name == "inverse":
            return torch.cat([states, changes], -1), actions
        return states if name == "motion" else tokens, changes

    def model(self, name: str) -> LinearInCode:
        return getattr(self, name)

    def equations(self, name: str, tokens: Tensor, following: Tensor) -> Equations:
        return self.model(name).equations(*self.examples(name, tokens, following))

    def information(self, evidence: str, tokens: Tensor, following: Tensor) -> Tensor:
        first, *others = (self.equations(name, tokens, following).information() for name in MODELS[evidence])
        return sum(others, first)

    def actions(self, tokens: Tensor, prompt: Tensor, read: slice) -> Tensor:
        code = prompt[:, None]
        if tokens.shape[2] > 1:
            earlier = self.information("steps", tokens[:, :, :-1], tokens[:, :, 1:]).cumsum(2)
            code = solve(functional.pad(earlier, (0, 0, 0, 0, 1, 0))[:, :, read], code)
        return self.policy(tokens[:, :, read, : self.sizes[0]], code)

"""Trains a task code's models by differentiating through the least-squares solve, and solves codes for new tasks."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import MODELS, SIZE, WINDOW, Equations, TaskCode, solve
from dpdt.training.batches import Batch, no_batch
from dpdt.training.phase import DECAYING_OPTIMISER, Phase
from dpdt.training.step_table import StepTable

MOST_STEPS, RATE = 2000, 0.005
# In each training step: the number of tasks, and for each its windows of evidence and the steps that test its code.
TASKS, WINDOWS, QUERIES = 16, 2, 24
# The weight of the action loss under the code from each kind of evidence. States may not show the task at all.
WEIGHTS = {"actions": 1, "states": 0.3, "steps": 1}
ROWS_TO_FIT = 20_000


def new_task_code(state_dim: int, action_dim: int, tasks: int) -> TaskCode:
    return TaskCode(state_dim, action_dim, (tasks, 1, SIZE))


@torch.no_grad()
def fit_units(network: TaskCode, table: StepTable, tasks: Sequence[int]) -> None:
    rows = torch.cat([table.rows_of(task) for task in tasks])
    rows = rows[:: len(rows) // ROWS_TO_FIT + 1]
    for evidence, names in MODELS.items():
        for name in names:
            examples = network.examples(name, table.tokens[rows], table.tokens[rows + 1])
            network.model(name).fit_units(*examples, whiten=evidence == "steps")


def _loss(table: StepTable, among: Tensor, network: TaskCode, batch: Batch) -> Tensor:
    """Solves a code from each kind of evidence, and returns how badly it explains other steps of the same task."""
    random, shown = batch.generator, WINDOWS * WINDOW
    tasks = among[table.uniform(random, len(among)).argsort()[:TASKS]]
    episodes = table.episodes(tasks, random, WINDOWS + QUERIES)
    rows = table.rows(episodes, table.uniform(random, *episodes.shape))
    # A window is centred on its drawn step, so many begin at an episode's start, where the task is still unknown.
    firsts = (rows - WINDOW // 2).maximum(table.starts[episodes])[:, :WINDOWS, None]
    rows = torch.cat([(firsts + torch.arange(WINDOW, device=rows.device)).flatten(1), rows[:, WINDOWS:]], 1)
    episodes = torch.cat([episodes[:, :WINDOWS].repeat_interleave(WINDOW, 1), episodes[:, WINDOWS:]], 1)
    rows, following = table.later(episodes, rows, 0), table.later(episodes, rows, 1)
    weights, tokens = table.weights[rows] * (following > rows), table.tokens[rows]

    found = {"policy": network.policy.equations(table.states[rows], table.labels[rows])}
    for name in (*MODELS["states"], *MODELS["steps"]):
        found[name] = network.equations(name, tokens, table.tokens[following])
    evidence = {name: Equations(*(part[:, :shown] for part in each)) for name, each in found.items()}
    queries = {name: Equations(*(part[:, None, shown:] for part in each)) for name, each in found.items()}

    def mean(values: Tensor) -> Tensor:
        return (values.mean((1, 3)) * weights[:, shown:]).sum() / weights[:, shown:].sum().clamp(min=1e-9)

    loss, brief = tokens.new_zeros(()), int(torch.randint(2, WINDOW, (), generator=random))
    for kind, names in MODELS.items():
        information = torch.stack([evidence[name].information() for name in names]).sum(0)
        information = information * (weights[:, :shown, None, None] > 0)
        if kind == "steps":
            by_window = information.unflatten(1, (WINDOWS, WINDOW))
            codes = solve(torch.cat([by_window.sum(2), by_window[:, :, :brief].sum(2)], 1))[:, :, None]
        else:
            codes = solve(information.sum(1))[:, None, None]
        # The logarithm keeps the error's gradient strong once the error is small.
        loss = loss + WEIGHTS[kind] * (mean(queries["policy"].misses(codes).abs()) + 1e-3).log()
        for each in (queries[name] for name in names):
            # The likelihood has heavy tails, since a contact makes a step hard to predict.
            deviations = each.misses(codes) * each.log_precisions.exp()
            loss = loss + mean((deviations.square() + 1).sqrt() - each.log_precisions)
    return loss


def code_phase(network: TaskCode, table: StepTable, tasks: Sequence[int], steps: int) -> Phase:
    losses = {"likelihood": partial(_loss, table, table.counts.new_tensor(tasks))}
    return Phase("task_code", steps, [(network.parameters(), RATE)], no_batch, losses, optimiser=DECAYING_OPTIMISER)


@torch.no_grad()
def solved(network: TaskCode, evidence: str, table: StepTable, rows: Tensor) -> Tensor:
    """Solves the code from these steps, and returns it as a prompt, (1, 1, size)."""
    tokens = torch.cat([table.states[rows], table.labels[rows]], -1) if evidence == "actions" else table.tokens[rows]
    return solve(network.information(evidence, tokens, table.tokens[rows + 1]).sum(0))[None, None]


@torch.no_grad()
def action_miss(network: TaskCode, table: StepTable, prompt: Tensor, rows: Tensor) -> float:
    """Returns the mean absolute error of the executed actions under a code, in their standard deviations."""
    equations = network.equations("policy", table.tokens[rows], table.tokens[rows])
    return float(equations.misses(prompt[0]).abs().mean())


def coded(policy: Policy, network: TaskCode, data: TaskWindows) -> tuple[Policy, float]:
    """Returns the policy with the code that best explains the actions, and its mean action error."""
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [data])
    prompt = solved(network, "actions", table, rows := table.rows_of(0))
    return adapted.fork(Conditioning(prompt)), action_miss(network, table, prompt, rows)


def code_from_states(policy: Policy, network: TaskCode, episodes: list[Episode]) -> Policy:
    """Returns the policy with the code that best explains the episodes' states. Their actions are not read."""
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [TaskWindows(Trajectories.of(episodes))])
    return adapted.fork(Conditioning(solved(network, "states", table, table.rows_of(0))))


def solving_online(policy: Policy, network: TaskCode, prior: Conditioning | None = None) -> Policy:
    """Returns a policy that solves its code at each step. It starts from `prior`, by default the tasks' mean code."""
    coded = policy.with_backbone(network, WINDOW)
    return coded.fork(prior or coded.conditioner.shared())

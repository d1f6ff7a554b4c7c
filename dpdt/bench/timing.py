"""Times our implementation and the usual one in turn, on the same weights, batch and threads."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch

from dpdt.bench.baseline import UsualPolicy
from dpdt.bench.chunk import chunk_milliseconds
from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows, Windows
from dpdt.errors import DpdtError
from dpdt.methods.decomposed import TeacherSettings, build_teachers, teacher_phases
from dpdt.methods.recipe import Setup
from dpdt.policy.actor import Actor
from dpdt.policy.hardware import Hardware, choose_hardware
from dpdt.policy.packed_linear import PackedLinear
from dpdt.policy.policy import Policy
from dpdt.training.loop import Trainer

STATE_DIM, ACTION_DIM, WIDTH = 20, 6, 768
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Shape:
    blocks: int = 12
    context: int = 20
    prompt_len: int = 30
    tasks: int = 2
    windows: int = 8
    envs: int = 50
    rounds: int = 3


def make_setup(backbone: str, shape: Shape) -> Setup:
    """Returns a training setup whose episodes are random noise, since speed does not depend on the values."""
    random = np.random.default_rng(0)
    episodes = [
        Episode(random.normal(size=(1000, STATE_DIM)), random.uniform(-1, 1, (1000, ACTION_DIM)), random.random(1000))
        for _ in range(shape.tasks)
    ]
    sizes = {"blocks": shape.blocks, "heads": 12, "width": WIDTH, "context": shape.context, "io_hidden": 256}
    return Setup(
        [str(task) for task in range(shape.tasks)],
        [TaskWindows(Trajectories.of([episode])) for episode in episodes],
        Declared(),
        ModelSettings.model_validate(
            {"backbone": backbone, "pretrained": True, "past_actions": True, "head": "mean_squared", **sizes}
        ),
        BatchSettings(tasks=shape.tasks, windows=shape.windows, accumulation=1),
        shape.prompt_len,
        steps=1000,
        settings=TeacherSettings(lr=1e-4, lr_io=1e-4),
    )


def interleaved_medians(work: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Returns the median seconds of each piece of work, run in turn. The first round is an uncounted warm-up."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, run in work.items():
            began = time.perf_counter()
            run()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - began)
    return {name: median(times[1:]) for name, times in seconds.items()}


@torch.no_grad()
def check_agreement(policy: Policy, usual: UsualPolicy, setup: Setup) -> float:
    """Checks that both implementations give the same actions, and returns their mean absolute difference.

    The mean is used because, in either implementation, twelve blocks amplify the rounding error of a few actions.
    """
    batch = setup.batches()(np.random.default_rng(0)).to(policy.device)
    windows = batch.windows.map(lambda values: values[:, :2])
    difference = float((policy(windows, policy.conditioner(batch.tasks)) - usual(windows, batch.tasks)).abs().mean())
    if not difference <= TOLERANCE:
        raise DpdtError(f"the two implementations differ by {difference:.2g} in fp32, so timing them means nothing")
    return difference


def time_training(ours: Mapping[str, Policy], usual: UsualPolicy, setup: Setup, rounds: int) -> dict[str, float]:
    optimiser = torch.optim.AdamW([parameter for parameter in usual.parameters() if parameter.requires_grad], 1e-4)
    random = np.random.default_rng(0)

    def usual_step(hardware: Hardware) -> Callable[[], None]:
        def step() -> None:
            with hardware.autocast():
                loss = usual.loss(setup.batches()(random).to(torch.device(hardware.device)))
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()

        return step

    work = {}
    for precision, policy in ours.items():
        work[f"train_usual_{precision}"] = usual_step(policy.hardware)
        work[f"train_ours_{precision}"] = Trainer(policy, teacher_phases(policy, setup)[0], 0).step
    return interleaved_medians(work, rounds)


@torch.no_grad()
def time_acting(ours: Mapping[str, Policy], usual: UsualPolicy, shape: Shape) -> dict[str, float]:
    """Returns the seconds per action, with full windows. The cached actor's time includes refilling its cache."""
    states, device = np.random.default_rng(0).normal(size=(shape.envs, STATE_DIM)), ours["fp32"].device
    history = Windows(
        *(torch.zeros(1, 1, shape.context, *size, device=device) for size in ([STATE_DIM], [ACTION_DIM], []))
    )
    task, repeats = torch.zeros(1, dtype=torch.long, device=device), 5
    work: dict[str, Callable[[], Any]] = {
        "act_usual_fp32": lambda: [usual(history, task).cpu() for _ in range(repeats)]
    }
    actions = {"act_usual_fp32": repeats}

    def steps_of(policy: Policy, steps: int, *, cached: bool) -> Callable[[], Any]:
        actor = Actor(policy, policy.conditioning([0]), policy.scaling.task_targets[:1], shape.envs, cached=True)
        for _ in range(shape.context):
            actor.act(states)
        actor.cached = cached
        return lambda: [actor.act(states) for _ in range(steps)]

    for precision, policy in ours.items():
        for name, steps in (("exact", 1), ("cached", shape.context - shape.context // 4)):
            work[f"act_{name}_{precision}"] = steps_of(policy, steps, cached=name == "cached")
            actions[f"act_{name}_{precision}"] = steps * shape.envs
    return {name: seconds / actions[name] for name, seconds in interleaved_medians(work, shape.rounds).items()}


@torch.no_grad()
def matmul_peak(hardware: Hardware) -> float:
    """Returns the FLOP/s of a large matrix product, through the kernel that the frozen layers use."""
    size = 2048 if hardware.device == "cpu" else 8192
    layer = PackedLinear(size, size).to(hardware.device).requires_grad_(False)
    layer.weight.normal_()
    layer.bias.zero_()
    inputs = torch.randn(size, size, device=hardware.device)
    with hardware.autocast():
        return 2 * size**3 / interleaved_medians({"peak": lambda: layer(inputs)}, 5)["peak"]


def training_flops(shape: Shape) -> float:
    """Returns our frozen layers' FLOPs, forward and backward. The last block computes little but keys and values."""
    windows = shape.tasks * shape.windows
    tokens = shape.tasks * shape.prompt_len + windows * (3 * shape.context - 1)
    return 4 * WIDTH**2 * (tokens * (12 * (shape.blocks - 1) + 2) + windows * shape.context * 10)


def run_benchmark(backbone: str, shape: Shape = Shape()) -> dict[str, Any]:
    torch.manual_seed(0)
    setup, best = make_setup(backbone, shape), choose_hardware()
    exact = build_teachers(setup, pretrained=True).run_on(Hardware(best.device))
    usual = UsualPolicy(exact, backbone)
    difference = check_agreement(exact, usual, setup)
    ours = {"fp32": exact} | ({"bf16": exact.fork().run_on(best)} if best.precision == "bf16" else {})
    seconds = time_acting(ours, usual, shape) | time_training(ours, usual, setup, shape.rounds)

    def ratios(precision: str) -> dict[str, float]:
        return {
            "train_vs_fp32": seconds["train_usual_fp32"] / seconds[f"train_ours_{precision}"],
            "rollout_exact": seconds["act_usual_fp32"] / seconds[f"act_exact_{precision}"],
            "rollout_cached": seconds["act_usual_fp32"] / seconds[f"act_cached_{precision}"],
        }

    peak = matmul_peak(best)
    return {
        **ratios(best.precision),
        "train_vs_bf16": seconds["train_usual_bf16"] / seconds["train_ours_bf16"] if "bf16" in ours else None,
        **chunk_milliseconds(),
        "fp32_only": ratios("fp32"),
        "share_of_peak": training_flops(shape) / seconds[f"train_ours_{best.precision}"] / peak,
        "peak_gflops": peak / 1e9,
        "mean_difference": difference,
        "device": best.device,
        "precision": best.precision,
        "threads": torch.get_num_threads(),
        "seconds": seconds,
    }


def describe(figures: Mapping[str, Any]) -> str:
    lines = [
        f"{figures['device']}, {figures['threads']} threads, {figures['precision']}; "
        f"both sides agree to {figures['mean_difference']:.1e} on average in fp32"
    ]
    lines += [f"  {name:18} {1000 * seconds:9.1f} ms" for name, seconds in figures["seconds"].items()]
    for name in ("train_vs_fp32", "train_vs_bf16", "rollout_exact", "rollout_cached"):
        ratio = "not measured: no bf16 hardware" if figures[name] is None else f"{figures[name]:.2f} times as fast"
        in_fp32 = figures["fp32_only"].get(name) if figures["precision"] != "fp32" else None
        lines.append(f"{name:15} {ratio}{f' ({in_fp32:.2f} in fp32)' if in_fp32 else ''}")
    waits = f"{figures['chunk_ms']:.1f} ms, 99th percentile {figures['chunk_ms_p99']:.1f} ms"
    lines.append(f"A sampled chunk of 16 actions, on one core: median {waits}")
    peak = f"{figures['share_of_peak']:.0%} of the measured peak of {figures['peak_gflops']:.0f} GFLOP/s"
    return "\n".join([*lines, f"Our training step runs at {peak}"])

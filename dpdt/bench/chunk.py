"""Measures how long a robot waits for an action chunk."""

import time
from typing import Any

import numpy as np
import torch

from dpdt.api.agent import Agent
from dpdt.config.recipes import GENERAL
from dpdt.config.schema import Params
from dpdt.policy.conditioning import Fixed
from dpdt.policy.guard import Guard
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec

JOINTS, CHUNKS = 6, 200
# The model settings that the general recipe chooses for human demonstrations on a robot arm.
FOR_PEOPLE: dict[str, Any] = {
    "head": "denoising", "io_hidden": 160, "chunk": 16, "execute": 8, "relative_actions": True, "state_change": True,
}  # fmt: skip


def chunk_milliseconds() -> dict[str, float]:
    """Times `Agent.act` on one core when it predicts a chunk. The weights are random, which costs the same time."""
    model = Params(suite="custom").model.model_dump(include={"blocks", "heads", "width"})
    spec = ModelSpec(JOINTS, JOINTS, prefix_len=GENERAL["prompt_len"], returns=False, **model, **FOR_PEOPLE)
    policy = Policy(spec, ["task"], Fixed(prefix=[1, spec.prefix_len, spec.width]))
    policy.backbone.randomise()
    policy.guard = Guard(JOINTS, JOINTS, range(JOINTS))
    agent, threads, seconds = Agent(policy), torch.get_num_threads(), []
    torch.set_num_threads(1)
    for state in np.random.default_rng(0).normal(size=((CHUNKS + 1) * spec.execute, JOINTS)):
        began = time.perf_counter()
        agent.act(state)
        seconds.append(time.perf_counter() - began)
    torch.set_num_threads(threads)
    median, slowest = 1000 * np.percentile(seconds[spec.execute :: spec.execute], [50, 99])
    return {"chunk_ms": float(median), "chunk_ms_p99": float(slowest)}

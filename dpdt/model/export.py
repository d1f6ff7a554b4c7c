"""A policy as one ONNX file, with its prompt, normaliser and action scaling inside."""

import json
import logging
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.files import atomic
from dpdt.model.hardware import Hardware
from dpdt.model.policy import Policy

TOLERANCE = 1e-4


class _OneAction(nn.Module):
    """From a window of fixed size, filled from its start, to the action at step `length - 1`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        # Computed now, so that the graph holds the prompt's keys and values as constants.
        self.memory = policy.remember(policy.conditioning().map(Tensor.detach))
        self.act = policy.head.exportable()

    def forward(self, observations: Tensor, actions: Tensor, to_go: Tensor, length: Tensor, *sensed: Tensor) -> Tensor:
        policy, sensors = self.policy, dict(zip(self.policy.spec.sensors, sensed, strict=True))
        windows = Windows(observations, actions, to_go, **sensors).map(lambda values: values[None, None])
        outputs, _ = policy.transform(policy.tokens(windows), self.memory)
        features = policy.read_features(outputs).index_select(2, length - 1)
        action = policy.scaling.to_user_units(self.act(features)[0, 0, 0])
        # Every file takes the same inputs, even where the policy reads no returns or past actions.
        return action + 0 * (actions.sum() + to_go.sum())


def _example(policy: Policy) -> dict[str, Tensor]:
    spec, scaling = policy.spec, policy.scaling
    noise = torch.randn(spec.context, spec.state_dim, generator=torch.Generator().manual_seed(0))
    gain = torch.where(scaling.observation_gain > 0, scaling.observation_gain, 1)
    sensed = {name: values.contiguous() for name, values in spec.apart(scaling.observation_mean + noise / gain).items()}
    return {
        "observations": sensed.pop("observations"),
        "actions": scaling.to_user_units(torch.zeros(spec.context, spec.action_dim)),
        "returns_to_go": policy.target_return.repeat(spec.context),
        "length": torch.tensor([spec.context]),
        **sensed,
    }


@torch.no_grad()
def export_onnx(policy: Policy, destination: Path, *, overwrite: bool = False) -> np.ndarray:
    """Write the file, check it against torch, and return the seconds that each of many actions took."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise DpdtError("exporting needs the onnx extra: pip install '.[onnx]' in the dpdt checkout") from error
    onnxruntime.disable_telemetry_events()
    policy = policy.fork().run_on(Hardware())
    module, example = _OneAction(policy).eval(), _example(policy)
    metadata = {
        "observation_names": policy.origin.observation_names,
        "action_names": policy.origin.action_names,
        "context": policy.spec.context,
        "target_return": float(policy.target_return),
        "reward_on_target": float(policy.target_return / policy.scaling.episode_steps),
    }
    with atomic(destination, overwrite=overwrite) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        program = torch.onnx.export(
            module, tuple(example.values()), input_names=list(example), output_names=["action"], verbose=False
        )
        assert program is not None
        program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
        # The exporter notes each node's source file and line, which would leak local paths.
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()
        program.save(draft, external_data=False)
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        feed = {name: value.numpy() for name, value in example.items()}
        scaled = policy.scaling.actions
        difference = (
            (scaled(torch.from_numpy(session.run(None, feed)[0])) - scaled(module(*example.values()))).abs().max()
        )
        if not difference <= TOLERANCE:
            raise DpdtError(f"the exported policy differs from the original by {difference:.2g}, so it is not kept")
    seconds = []
    for _ in range(210):
        began = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - began)
    return np.array(seconds[10:])

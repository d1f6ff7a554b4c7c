"""A policy as one ONNX file, with its prompt, normaliser, action scaling and guard inside."""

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
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.guard import Guard
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy

TOLERANCE = 1e-4


class _OneStep(nn.Module):
    """From a window of fixed size, filled from its start, to the action at step `length - 1`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        # Computed now, so that the graph holds the prompt's keys and values as constants.
        self.memory = policy.remember(policy.conditioning().map(Tensor.detach))
        self.act = policy.head.exportable()
        has = {"action": True, "chunk": policy.spec.chunk > 1, "distance": policy.helper(Guard) is not None}
        self.outputs = [name for name in has if has[name]]

    def forward(
        self, observations: Tensor, actions: Tensor, to_go: Tensor, length: Tensor, *further: Tensor
    ) -> list[Tensor]:
        policy, guard, count = self.policy, self.policy.helper(Guard), len(self.policy.spec.sensors)
        sensors, noise = dict(zip(policy.spec.sensors, further[:count], strict=True)), further[count:]
        if eyes := policy.helper(ImageEncoder):
            sensors |= {column: eyes(camera, sensors[column]) for column, camera in eyes.columns.items()}
        windows = Windows(observations, actions, to_go, **sensors).map(lambda values: values[None, None])
        features = policy.read_features(policy.transform(policy.tokens(windows), self.memory)[0])
        states = policy.scaling.states(windows)[0, 0]
        seen, state = (each.index_select(0, length - 1)[0] for each in (observations, states))
        chunk = policy.chunks(self.act(features[0, 0].index_select(0, length - 1)[0], *noise), seen)
        previous, planned = actions.index_select(0, (length - 2).clamp(min=0))[0], []
        start = guard.first_action if guard else policy.scaling.to_user_units(torch.zeros_like(previous))
        held = torch.where((length > 1) & previous.isfinite(), previous, start)
        for place, action in enumerate(chunk):
            previous = policy.guarded(action, previous, (length == 1) & (place == 0), seen)
            planned.append(previous)
        # Every file takes the same inputs, even where the policy reads no returns or past actions.
        given = (chunk, states.square(), actions, to_go, *noise)
        is_sound = torch.stack([each.sum() for each in given]).sum().isfinite()
        held = held.clamp(policy.scaling.action_low, policy.scaling.action_high)
        chunk = torch.where(is_sound, torch.stack(planned), held)
        found = {"action": chunk[0], "chunk": chunk}
        if guard:
            distance = guard.distance(state[None])
            found["distance"] = torch.where(is_sound & distance.isfinite(), distance, torch.inf)
        return [found[name] for name in self.outputs]


def _example(policy: Policy) -> dict[str, Tensor]:
    spec, scaling, generator = policy.spec, policy.scaling, torch.Generator().manual_seed(0)
    noise = torch.randn(spec.context, spec.state_dim, generator=generator)
    gain = torch.where(scaling.observation_gain > 0, scaling.observation_gain, 1)
    sensed = {name: values.contiguous() for name, values in spec.apart(scaling.observation_mean + noise / gain).items()}
    inputs, eyes = {}, policy.helper(ImageEncoder)
    for name in spec.sensors:
        if eyes and (camera := eyes.columns.get(name)):
            shape = (spec.context, *eyes.cameras[camera], 3)
            inputs[f"image_{camera}"] = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
        else:
            inputs[name] = sensed[name]
    return {
        "observations": sensed["observations"],
        "actions": scaling.to_user_units(torch.zeros(spec.context, spec.action_dim)),
        "returns_to_go": policy.target_return.repeat(spec.context),
        "length": torch.tensor([spec.context]),
        **inputs,
        **({"noise": torch.randn(policy.head.noise_dim, generator=generator)} if policy.head.noise_dim else {}),
    }


def _metadata(policy: Policy) -> dict[str, object]:
    spec, guard = policy.spec, policy.helper(Guard)
    low, high = guard.state_range[:, : spec.observation_dim].tolist() if guard else (None, None)
    return {
        "observation_names": policy.origin.observation_names,
        "action_names": policy.origin.action_names,
        "rate": policy.origin.rate,
        "cameras": eyes.cameras if (eyes := policy.helper(ImageEncoder)) else {},
        "observation_low": low,
        "observation_high": high,
        "action_low": policy.scaling.action_low.tolist(),
        "action_high": policy.scaling.action_high.tolist(),
        "max_change": guard.max_change.tolist() if guard and guard.limits_change else None,
        **{name: getattr(spec, name) for name in ("context", "chunk", "execute", "blend")},
        "noise_dim": policy.head.noise_dim,
        "target_return": float(policy.target_return),
        "reward_on_target": float(policy.target_return / policy.scaling.episode_steps),
    }


@torch.no_grad()
def export_onnx(policy: Policy, destination: Path, *, overwrite: bool = False) -> np.ndarray:
    """Write the file, check it against torch, and return the seconds that each of many calls took."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise DpdtError("exporting needs the onnx extra: pip install '.[onnx]' in the dpdt checkout") from error
    onnxruntime.disable_telemetry_events()
    policy = policy.fork().run_on(Hardware())
    module, example, metadata = _OneStep(policy).eval(), _example(policy), _metadata(policy)
    with atomic(destination, overwrite=overwrite) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        program = torch.onnx.export(
            module, tuple(example.values()), input_names=list(example), output_names=module.outputs, verbose=False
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
            (scaled(torch.from_numpy(session.run(None, feed)[0])) - scaled(module(*example.values())[0])).abs().max()
        )
        if not difference <= TOLERANCE:
            raise DpdtError(f"the exported policy differs from the original by {difference:.2g}, so it is not kept")
    seconds = []
    for _ in range(210):
        began = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - began)
    return np.array(seconds[10:])

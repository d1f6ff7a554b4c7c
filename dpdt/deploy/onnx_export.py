"""Exports a policy as one ONNX file, which holds its transforms, its network and its prompt."""

import json
import logging
import re
import time
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dpdt import controller
from dpdt.api.validation import contract_of
from dpdt.data.memory import MEMORY, memory_size, next_memory
from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.files import atomic, write_text
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy
from dpdt.policy.transforms import IMAGE, NO_ACTION, Step, apply, input_transforms, output_transforms

TOLERANCE = 1e-4
CAMERA_MEMORY = "camera_memory"
STANDALONE_ERROR = '\nclass DpdtError(Exception):\n    """A refused step. The message names the cause."""\n\n'


def controller_beside(destination: Path) -> Path:
    """Returns the path of the controller beside the ONNX file, with a name that Python can import."""
    return destination.with_name(re.sub(r"\W|^(?=\d)", "_", destination.stem) + "_controller.py")


def _window(policy: Policy) -> int:
    """Returns the window's length. The guard and the memory need the previous step, even if the network does not."""
    return max(policy.spec.context, 2 if policy.guard or policy.spec.memory else 1)


class _OneStep(nn.Module):
    """Maps a window of fixed size, filled from its start, to the action at step `length - 1`."""

    def __init__(self, policy: Policy, inputs: list[str]) -> None:
        super().__init__()
        self.policy, self.inputs = policy, inputs
        # Computed now, so that the graph holds the prompt's keys and values as constants.
        self.memory = policy.remember(policy.conditioning().map(Tensor.detach))
        self.act = policy.head.exportable()

    def planned(self, given: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the outputs, and for each cause of refusal, whether it applies."""
        policy, spec, length = self.policy, self.policy.spec, given["length"]
        last, before = length - 1, (length - 2).clamp(min=0)
        observation = {name: given[name] for name in given if name in spec.sensed or name.startswith(IMAGE)}
        # Each step of the window is a row here. Only the last step's checks count: earlier calls checked the others.
        steps, blank = len(given["actions"]), given["observations"].new_zeros
        parts = [
            given[name][before].reshape(1, -1) if name in given else blank(1, *spec.sensed[name])
            for name in spec.sensed
        ]
        memory = given[CAMERA_MEMORY].expand(steps, -1, -1) if CAMERA_MEMORY in given else None
        window = Step(observation, (length == 1).expand(steps), torch.cat(parts, 1), given["actions"][before], memory)
        apply(input_transforms(policy), window)

        first = (length - spec.context).clamp(min=0)
        rows, seen = first + torch.arange(spec.context), given["observations"][last]
        columns = spec.apart(window.state) | {"actions": given["actions"], "returns": given["returns_to_go"]}
        columns, carried = {name: values[rows] for name, values in columns.items()}, {}
        if spec.memory:
            # The memory has a row for each step of the network's context, and ends with the latest.
            latest = next_memory(given[MEMORY][-1:], seen - given["observations"][before], given["actions"][before])
            carried[f"next_{MEMORY}"] = kept = torch.cat([given[MEMORY][1:], torch.where(length == 1, 0, latest)])
            columns[MEMORY] = kept[(rows + spec.context - length).clamp(max=spec.context - 1)]
        tokens = policy.tokens(Windows(**columns).map(lambda values: values[None, None]))
        features = policy.read_features(policy.transform(tokens, self.memory)[0])[0, 0][last - first]
        outputs = self.act(features[0], *([given["noise"]] if "noise" in given else []))

        step, chunk = Step({"observations": seen}, length == 1, window.state[before], window.previous_action), []
        for action in policy.chunks(outputs, seen[0], step.previous[0]):
            step.action = action[None]
            chunk.append(apply(output_transforms(policy), step).action)
            step.previous_action, step.is_first = step.action, torch.zeros(1, dtype=torch.bool)
        found = {"action": chunk[0][0]} | ({"chunk": torch.cat(chunk)} if spec.chunk > 1 else {})
        found |= {} if window.distance is None else {"distance": window.distance[last]}
        found |= {} if window.camera_memory is None else {f"next_{CAMERA_MEMORY}": window.camera_memory[last][0]}
        found |= carried
        # Every file takes the same inputs, even where the policy reads no returns or past actions.
        total = torch.stack([each.sum() for each in (*chunk, given["actions"], given["returns_to_go"])]).sum()
        return found, {cause: is_so[last] for cause, is_so in window.faults.items()} | {
            NO_ACTION: ~total.isfinite()[None]
        }

    def forward(self, *values: Tensor) -> list[Tensor]:
        found, faults = self.planned(dict(zip(self.inputs, values, strict=True)))
        # ONNX cannot raise an error, but on the CPU an index out of range does.
        one = (is_refused := torch.cat(list(faults.values())).any(0, keepdim=True)).float() + 1
        for is_so in faults.values():
            one = one.index_select(0, is_so.long())
        # Other providers read anything at such an index, so the NaN must come after it.
        return [value * torch.where(is_refused, torch.nan, one) for value in found.values()]


def _name_the_checks(graph: Any, causes: list[str]) -> None:
    """Names each check's node after its cause of refusal, since onnxruntime's error quotes the failed node's name."""
    node = graph.outputs[0].producer().inputs[1].producer().inputs[2].producer()
    for cause in reversed(causes):
        assert node.op_type == "Gather"
        node.name, node = cause, node.inputs[0].producer()


def _example(policy: Policy) -> dict[str, Tensor]:
    """Returns example inputs for tracing: a window near the training data's mean."""
    spec, scaling, steps, generator = policy.spec, policy.scaling, _window(policy), torch.Generator().manual_seed(0)
    noise = 0.1 * torch.randn(steps, spec.state_dim, generator=generator)
    gain = torch.where(scaling.observation_gain > 0, scaling.observation_gain, 1)
    sensed = {name: values.contiguous() for name, values in spec.apart(scaling.observation_mean + noise / gain).items()}
    inputs, encoder = {}, policy.image_encoder
    for name in spec.sensors:
        if encoder and (camera := spec.cameras.get(name)):
            grey = torch.randint(256, (steps, *encoder.cameras[camera], 1), generator=generator, dtype=torch.uint8)
            inputs[IMAGE + camera] = grey.repeat(1, 1, 1, 3)
        else:
            inputs[name] = sensed[name]
    return {
        "observations": sensed["observations"],
        "actions": scaling.to_user_units(torch.zeros(steps, spec.action_dim)),
        "returns_to_go": policy.target_return.repeat(steps),
        "length": torch.tensor([steps]),
        **inputs,
        **({"noise": torch.randn(policy.head.noise_dim, generator=generator)} if policy.head.noise_dim else {}),
        **(
            {MEMORY: torch.zeros(spec.context, memory_size(spec.observation_dim, spec.action_dim))}
            if spec.memory
            else {}
        ),
        **({CAMERA_MEMORY: check.no_memory(1)[0]} if (check := policy.camera_check) else {}),
    }


def _metadata(policy: Policy) -> dict[str, object]:
    spec, guard = policy.spec, policy.guard
    low, high = guard.state_range[:, : spec.observation_dim].tolist() if guard else (None, None)
    limits = [float(limit) if limit.isfinite() else None for limit in guard.max_change] if guard else []
    # A controller clips by these limits, which is wrong where an angle wraps round. The graph limits angles itself.
    for dim in (dim for dim, action in enumerate(spec.actions) if guard and action.turn):
        limits[dim] = None
    return {
        **asdict(contract_of(policy)),
        "observation_low": low,
        "observation_high": high,
        "action_low": policy.scaling.action_low.tolist(),
        "action_high": policy.scaling.action_high.tolist(),
        "max_change": limits if any(limit is not None for limit in limits) else None,
        "context": _window(policy),
        **{name: getattr(spec, name) for name in ("chunk", "execute", "blend", "fade")},
        "noise_dim": policy.head.noise_dim,
        "target_return": float(policy.target_return),
        "reward_on_target": float(policy.target_return / policy.scaling.episode_steps),
    }


@torch.no_grad()
def export_onnx(policy: Policy, destination: Path, *, overwrite: bool = False) -> np.ndarray:
    """Writes the ONNX file and its controller, checks it against torch, and returns many calls' times in seconds."""
    try:
        import onnxruntime
        from onnxscript import ir
    except ImportError as error:
        raise DpdtError("exporting needs the onnx extra: pip install '.[onnx]' in the dpdt checkout") from error
    onnxruntime.disable_telemetry_events()
    script, code = controller_beside(destination), Path(controller.__file__).read_text(encoding="utf-8")
    code = code.replace("from dpdt.errors import DpdtError\n", STANDALONE_ERROR)
    if script.exists() and not overwrite and script.read_bytes() != code.encode():
        raise DpdtError(f"{script} already exists; choose another path, or give --overwrite")
    policy = policy.fork().run_on(Hardware())
    example = _example(policy)
    module = _OneStep(policy, list(example)).eval()
    expected, faults = module.planned(example)
    if cause := next((cause for cause, is_so in faults.items() if is_so), None):
        raise DpdtError(f"the policy cannot be exported: on a trial step, {cause}")
    with atomic(destination, overwrite=overwrite) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        program = torch.onnx.export(
            module, tuple(example.values()), input_names=list(example), output_names=list(expected), verbose=False
        )
        assert program is not None
        graph = program.model.graph
        _name_the_checks(graph, list(faults))
        for given in (given for given in graph.inputs if f"next_{given.name}" in expected):
            # An input with a default may be left out, as it is at an episode's first step.
            given.const_value = ir.tensor(example[str(given.name)].numpy(), name=given.name)
            graph.register_initializer(given)
        about = {key: json.dumps(value, default=np.ndarray.tolist) for key, value in _metadata(policy).items()}
        program.model.metadata_props.update(about)
        # The exporter notes each node's source file and line, which would leak local paths.
        for node in graph.all_nodes():
            node.metadata_props.clear()
        program.save(draft, external_data=False)
        session = controller.Controller(draft).session
        feed, scaled = {name: value.numpy() for name, value in example.items()}, policy.scaling.actions
        difference = (scaled(torch.from_numpy(session.run(None, feed)[0])) - scaled(expected["action"])).abs().max()
        if not difference <= TOLERANCE:
            raise DpdtError(f"the exported policy differs from the original by {difference:.2g}, so it is not kept")
        write_text(script, code)
    seconds = []
    for _ in range(210):
        began = time.perf_counter()
        session.run(None, feed)
        seconds.append(time.perf_counter() - began)
    return np.array(seconds[10:])

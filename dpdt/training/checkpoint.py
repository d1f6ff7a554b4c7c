"""A checkpoint is a folder with a safetensors file and a JSON manifest. docs/architecture.md gives the layout."""

from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

import dpdt.policy.camera_check
import dpdt.policy.encoders.keypoints
import dpdt.policy.follower
import dpdt.policy.guard
import dpdt.policy.inverse_dynamics
import dpdt.policy.prompts
import dpdt.policy.task_code
import dpdt.policy.world_models  # noqa: F401  (their classes must be known by name)
from dpdt.errors import DpdtError
from dpdt.files import atomic, file_digest, read_json
from dpdt.policy.conditioning import Conditioner
from dpdt.policy.format_2 import policy_class
from dpdt.policy.origin import MANIFEST
from dpdt.policy.parts import Part
from dpdt.policy.policy import Policy
from dpdt.policy.pretrained import weights_digest
from dpdt.training.manifest import Base, Blueprint, Manifest, read_manifest
from dpdt.training.migrations import current_tensors

TENSORS = "model.safetensors"


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()})


def _only_a_checkpoint(destination: Path) -> None:
    if not (destination / MANIFEST).is_file():
        raise DpdtError(f"{destination} exists and is not a checkpoint; choose another path")


def save_checkpoint(policy: Policy, destination: Path, *, overwrite: bool = True) -> None:
    untouched = policy.pretrained is not None and policy.pretrained.sha256 == weights_digest(policy.backbone)
    tensors = {
        name: value for name, value in policy.state_dict().items() if not (untouched and name.startswith("backbone."))
    }
    _write(policy, tensors, destination, overwrite, backbone_stored=not untouched)


def save_changes(policy: Policy, changed: dict[str, Tensor], destination: Path, base: Base) -> None:
    """Saves only the changed tensors, which load only with their base. A full copy would be a hundred times larger."""
    _write(policy, changed, destination, True, base=base)


def _write(policy: Policy, tensors: dict[str, Tensor], destination: Path, overwrite: bool, **fields: Any) -> None:
    parts = {name: part for name, part in policy.named_children() if isinstance(part, Part)}
    with atomic(destination, overwrite=overwrite, check=_only_a_checkpoint, own=(MANIFEST, TENSORS)) as draft:
        draft.mkdir()
        (draft / TENSORS).write_bytes(tensor_bytes(tensors))
        Manifest(
            spec=policy.spec,
            tasks=policy.tasks,
            pretrained=policy.pretrained,
            parts={name: Blueprint(type(part).__name__, part.config) for name, part in sorted(parts.items())},
            aim=policy.aim,
            origin=policy.origin,
            tensors_sha256=file_digest(draft / TENSORS),
            **fields,
        ).write(draft)


def _rebuilt(path: Path, blueprint: Blueprint) -> Part:
    if blueprint.kind not in Part.kinds:
        raise DpdtError(f"{path} uses the class {blueprint.kind}; load the plugin that defines it first")
    return Part.kinds[blueprint.kind](**blueprint.config)


def _make_room(policy: Policy, tensors: dict[str, Tensor]) -> None:
    """Adds buffers for the tensors of modules that are not a `Helper`, which only a pickle could rebuild."""
    for name in sorted(tensors.keys() - policy.state_dict().keys()):
        *owners, last = name.split(".")
        module: nn.Module = policy
        for owner in owners:
            if owner not in dict(module.named_children()):
                module.add_module(owner, nn.Module())
            module = module.get_submodule(owner)
        module.register_buffer(last, tensors[name].clone())


def _base_tensors(path: Path, base: Base, backbone: str | None) -> dict[str, Tensor]:
    folder = path / base.path
    found = read_manifest(folder) if (folder / MANIFEST).is_file() else None
    if found is None or found.base or found.tensors_sha256 != base.tensors_sha256:
        raise DpdtError(
            f"{path} holds only what an adaptation changed, and {base.path} is no longer the checkpoint that it "
            "changed; put it back, and use agent.save for a copy that stands alone"
        )
    return load_checkpoint(folder, backbone).state_dict()


def load_checkpoint(path: Path, backbone: str | None = None) -> Policy:
    """Loads a policy. `backbone` says where the pretrained weights are, if they have moved since training."""
    manifest = read_manifest(path)
    if not (path / TENSORS).is_file() or file_digest(path / TENSORS) != manifest.tensors_sha256:
        raise DpdtError(f"{path / TENSORS} is missing, cut short or altered; restore the checkpoint")
    policy = policy_class(manifest.spec)(manifest.spec, manifest.tasks, Conditioner())
    for name, blueprint in manifest.parts.items():
        setattr(policy, name, _rebuilt(path, blueprint))
    policy.aim, policy.origin, trained_on = manifest.aim, manifest.origin, manifest.pretrained
    tensors = current_tensors(read_json(path / MANIFEST), policy, safetensors.torch.load_file(path / TENSORS))
    if manifest.base:
        tensors = _base_tensors(path, manifest.base, backbone) | tensors
    if trained_on and not manifest.backbone_stored:
        name = backbone or trained_on.name
        policy.start_from(name, trained_on.revision if name == trained_on.name else None)
        if not policy.pretrained or policy.pretrained.sha256 != trained_on.sha256:
            raise DpdtError(f"{path} was trained on the backbone {trained_on.name}, but {name} has other weights")
        tensors |= policy.backbone.state_dict(prefix="backbone.")
    _make_room(policy, tensors)
    try:
        policy.load_state_dict(tensors)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise DpdtError(f"{path} does not fit its plugin as that is now ({cause}); restore the plugin") from error
    policy.pretrained = trained_on
    return policy.requires_grad_(False)

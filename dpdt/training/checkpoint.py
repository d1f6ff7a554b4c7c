"""A checkpoint is a folder: safetensors beside a JSON. docs/architecture.md gives the layout."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

import dpdt.prompts  # noqa: F401  (its conditioners must be known by name)
from dpdt.errors import DpdtError
from dpdt.files import atomic, file_digest, json_digest, read_json, write_json
from dpdt.model.conditioning import Conditioner, Fixed
from dpdt.model.policy import Policy
from dpdt.model.pretrained import weights_digest
from dpdt.model.spec import ModelSpec

FORMAT = "dpdt-checkpoint"
FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
TENSORS = "model.safetensors"


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})


def save_checkpoint(policy: Policy, destination: Path, *, overwrite: bool = True) -> None:
    if destination.exists() and not (destination / MANIFEST).is_file():
        raise DpdtError(f"{destination} exists and is not a checkpoint; choose another path")
    untouched = policy.pretrained is not None and policy.pretrained["sha256"] == weights_digest(policy.backbone)
    tensors = {
        name: value for name, value in policy.state_dict().items() if not (untouched and name.startswith("backbone."))
    }
    with atomic(destination, overwrite=overwrite) as draft:
        draft.mkdir()
        (draft / TENSORS).write_bytes(tensor_bytes(tensors))
        manifest = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "spec": asdict(policy.spec),
            "tasks": policy.tasks,
            "backbone": {"stored": not untouched, "pretrained": policy.pretrained},
            "conditioner": {"kind": type(policy.conditioner).__name__, "config": policy.conditioner.config},
            "adapted": None if policy.adapted is None else policy.adapted.config,
            "about": policy.about,
            "tensors_sha256": file_digest(draft / TENSORS),
        }
        write_json(draft / MANIFEST, {**manifest, "sha256": json_digest(manifest)})


def read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise DpdtError(f"{path} is not a checkpoint: it has no {MANIFEST}")
    try:
        manifest = read_json(path / MANIFEST)
        if manifest["format_version"] > FORMAT_VERSION:
            raise DpdtError(
                f"{path} has checkpoint format {manifest['format_version']}, "
                f"but this dpdt reads up to {FORMAT_VERSION}; upgrade dpdt"
            )
        if manifest.pop("sha256") != json_digest(manifest):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DpdtError(f"{path / MANIFEST} is cut short or altered; restore the checkpoint") from error
    return manifest


def load_checkpoint(path: Path, backbone: str | None = None) -> Policy:
    """`backbone` says where the pretrained weights are, if not where they were in training."""
    manifest = read_manifest(path)
    if not (path / TENSORS).is_file() or file_digest(path / TENSORS) != manifest["tensors_sha256"]:
        raise DpdtError(f"{path / TENSORS} is missing, cut short or altered; restore the checkpoint")
    kind = manifest["conditioner"]["kind"]
    if kind not in Conditioner.kinds:
        raise DpdtError(f"{path} uses the conditioner {kind}; load the plugin that defines it first")
    conditioner = Conditioner.kinds[kind](**manifest["conditioner"]["config"])
    policy = Policy(ModelSpec(**manifest["spec"]), manifest["tasks"], conditioner)
    if manifest["adapted"] is not None:
        policy.adapted = Fixed(**manifest["adapted"])
    tensors = safetensors.torch.load_file(path / TENSORS)
    trained_on = manifest["backbone"]["pretrained"]
    if not manifest["backbone"]["stored"]:
        name = backbone or trained_on["name"]
        policy.start_from(name)
        if policy.pretrained != {"name": name, "sha256": trained_on["sha256"]}:
            raise DpdtError(f"{path} was trained on the backbone {trained_on['name']}, but {name} has other weights")
        tensors |= policy.backbone.state_dict(prefix="backbone.")
    policy.load_state_dict(tensors)
    policy.pretrained, policy.about = trained_on, manifest["about"]
    return policy.requires_grad_(False)

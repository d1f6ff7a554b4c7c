"""The manifest is a checkpoint's JSON as a typed record. Every field has a default, so new fields break no old file."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from dpdt.files import json_digest, read_json, write_json
from dpdt.policy.origin import MANIFEST, Adapted, Origin
from dpdt.policy.pretrained import Pretrained
from dpdt.policy.spec import ModelSpec
from dpdt.training.migrations import current_manifest

FORMAT = "dpdt-checkpoint"
FORMAT_VERSION = 4


@dataclass(frozen=True)
class Blueprint:
    """Records a `Part`'s class and its constructor's arguments."""

    kind: str = "Conditioner"
    config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Base:
    """Names the base checkpoint, which holds every tensor that a checkpoint of changes lacks."""

    # Relative to the folder of the checkpoint of changes.
    path: str = ""
    tensors_sha256: str = ""


@dataclass(frozen=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    spec: ModelSpec = field(default_factory=ModelSpec)
    tasks: tuple[str, ...] = ()
    # A backbone that is still the pretrained one is named and not stored.
    backbone_stored: bool = True
    pretrained: Pretrained | None = None
    # By the policy's attribute: the conditioner, an adapted conditioning, helpers.
    parts: Mapping[str, Blueprint] = field(default_factory=dict)
    aim: float | None = None
    origin: Origin = field(default_factory=Origin)
    tensors_sha256: str = ""
    base: Base | None = None

    def write(self, folder: Path) -> None:
        fields = {"format": FORMAT, **asdict(self)}
        write_json(folder / MANIFEST, {**fields, "sha256": json_digest(fields)})


def _typed(fields: dict[str, Any]) -> Manifest:
    origin = dict(fields.get("origin", {}))
    origin |= {key: tuple(origin.get(key, ())) for key in ("observation_names", "action_names", "choices")}
    if origin.get("trained_on") is not None:
        origin["trained_on"] = tuple(origin["trained_on"])
    origin["adaptation"] = Adapted(**adapted) if (adapted := origin.get("adaptation")) else None
    nested: dict[str, Any] = {
        "spec": ModelSpec(**fields.get("spec", {})),
        "tasks": tuple(fields.get("tasks", ())),
        "pretrained": Pretrained(**pretrained) if (pretrained := fields.get("pretrained")) else None,
        "parts": {name: Blueprint(**part) for name, part in fields.get("parts", {}).items()},
        "origin": Origin(**origin),
        "base": Base(**base) if (base := fields.get("base")) else None,
    }
    return Manifest(**fields | nested)


def read_manifest(path: Path) -> Manifest:
    if not (path / MANIFEST).is_file():
        raise DpdtError(f"{path} is not a checkpoint: it {f'has no {MANIFEST}' if path.exists() else 'does not exist'}")
    try:
        fields = read_json(path / MANIFEST)
        if fields["format_version"] > FORMAT_VERSION:
            raise DpdtError(
                f"{path} has checkpoint format {fields['format_version']}, "
                f"but this dpdt reads up to {FORMAT_VERSION}; upgrade dpdt"
            )
        if fields.pop("sha256") != json_digest(fields) or fields.pop("format") != FORMAT:
            raise ValueError
        return _typed(current_manifest(fields))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DpdtError(f"{path / MANIFEST} is cut short or altered; restore the checkpoint") from error

"""Turns a plan and a store into the episodes that a step works with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpdt.data.frame_archive import FrameArchive
from dpdt.data.reading import Store
from dpdt.data.robot import Kinds
from dpdt.errors import DpdtError
from dpdt.experiment.plans import SplitPlan
from dpdt.experiment.split import Split
from dpdt.files import read_json

# The encoder's files in the folder of features.
ENCODER, ENCODER_TENSORS = "encoder.json", "encoder.safetensors"


def features_file(camera: str, archive: FrameArchive) -> str:
    return f"{camera}-{archive.path.stem[:24]}.npy"


def about_encoder(features: Path) -> dict[str, Any] | None:
    """Returns the encoder's `config`, `columns` and `sha256`, or None if there is no encoder."""
    return read_json(features / ENCODER) if (features / ENCODER).is_file() else None


def check_ignored_dims(dims: Sequence[int], split: Split) -> None:
    if max(dims, default=0) >= (size := len(split.store.observation_names)):
        raise DpdtError(f"suites.{split.suite.name}.ignored_dims must be below {size}, the size of a state")


def split_of(plan: SplitPlan, store: Store, features: Path | None) -> Split:
    encoder = features and about_encoder(features)

    def image_features(task: str) -> dict[str, np.ndarray]:
        if not (features and encoder):
            return {}
        archives = store.archives(task)
        return {
            column: np.concatenate([np.load(features / features_file(camera, archive)) for archive in archives[camera]])
            for column, camera in sorted(encoder["columns"].items())
        }

    kinds = Kinds(plan.state_kinds, plan.action_kinds)
    return Split(store, plan.suite, plan.held_out, image_features, plan.review, kinds, plan.goal_dims)

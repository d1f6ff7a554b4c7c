"""From a plan and a store to the episodes that a step works with."""

from pathlib import Path
from typing import Any

import numpy as np

from dpdt.data.frame_archive import FrameArchive
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.experiment.plans import SplitPlan
from dpdt.files import read_json

# In the folder of features.
ENCODER, ENCODER_TENSORS = "encoder.json", "encoder.safetensors"


def features_file(camera: str, archive: FrameArchive) -> str:
    return f"{camera}-{archive.path.stem[:24]}.npy"


def about_encoder(plan: SplitPlan, features: Path) -> dict[str, Any] | None:
    """Its `config`, `columns` and `sha256`."""
    return read_json(features / ENCODER) if plan.sees else None


def split_of(plan: SplitPlan, store: Store, features: Path) -> Split:
    encoder = about_encoder(plan, features)

    def image_features(task: str) -> dict[str, np.ndarray]:
        return {
            column: np.concatenate([np.load(features / features_file(camera, a)) for a in store.archives(task)[camera]])
            for column, camera in sorted(encoder["columns"].items() if encoder else ())
        }

    return Split(store, plan.suite, plan.held_out, image_features, plan.review)

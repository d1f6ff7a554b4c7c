"""From a stage's plan to the data that it works with."""

from pathlib import Path
from typing import Any

import numpy as np

from dpdt.data.frame_archive import FrameArchive
from dpdt.data.reading import Store
from dpdt.data.split import Split
from dpdt.experiment.plans import SplitPlan
from dpdt.files import read_json
from dpdt.stages.layout import EVIDENCE_STORE, EYES, FEATURES, TRAIN_STORE


def features_file(camera: str, reel: FrameArchive) -> str:
    return f"{camera}-{reel.path.stem[:24]}.npy"


def about_eyes(plan: SplitPlan) -> dict[str, Any] | None:
    """Their `config`, `columns` and `sha256`."""
    return read_json(EYES) if plan.sees else None


def open_split(plan: SplitPlan, store: Path = TRAIN_STORE) -> Split:
    opened, eyes = Store(store), about_eyes(plan)

    def seen(task: str) -> dict[str, np.ndarray]:
        return {
            column: np.concatenate([np.load(FEATURES / features_file(camera, r)) for r in opened.reels(task)[camera]])
            for column, camera in sorted(eyes["columns"].items() if eyes else ())
        }

    return Split(opened, plan.suite, plan.held_out, seen)


def open_evidence(plan: SplitPlan) -> Split:
    return open_split(plan, EVIDENCE_STORE if EVIDENCE_STORE.exists() else TRAIN_STORE)

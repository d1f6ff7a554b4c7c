"""Where a project's files are, relative to its root. dvc.yaml names the same paths."""

from pathlib import Path

PARAMS = Path("params.yaml")
DEFAULT_SOURCE = Path("data/source")
ARTIFACTS = Path("artifacts")
PLANS = ARTIFACTS / "plan"
EXPERT = ARTIFACTS / "expert"
DATA = ARTIFACTS / "data"
TRAIN_STORE = DATA / "train.zarr"
# Present only when adaptations see another quality than training does.
EVIDENCE_STORE = DATA / "finetune.zarr"
REFERENCE = ARTIFACTS / "reference.json"
RESULTS = Path("results")
# Within the output of a training stage.
RECORD = "training.json"
SNAPSHOTS = "snapshots"
# Within that of an adaptation stage.
ADAPTED_INDEX = "adapted.json"
# Under the real project's root, even in an experiment's temporary copy.
RESUME = Path(".dpdt/resume")


def cell_output(stage: str, method: str, seed: int) -> Path:
    return ARTIFACTS / stage / f"{method}-{seed}{'.json' if stage == 'evaluate' else ''}"


def checkpoint_of(method: str, seed: int) -> Path:
    return cell_output("train", method, seed) / "checkpoint"

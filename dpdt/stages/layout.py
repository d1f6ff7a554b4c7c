"""Where a project's files are, relative to its root. dvc.yaml names the same paths."""

from pathlib import Path

# The folder that holds the packages: a checkout, or site-packages.
CODE_ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("dpdt", "data_prep")

PARAMS = Path("params.yaml")
DEFAULT_SOURCE = Path("data/source")
DEFAULT_ROLLOUTS = Path("data/rollouts")
ARTIFACTS = Path("artifacts")
PLANS = ARTIFACTS / "plan"
# `device` and `precision` as params give them. No stage's key holds these, only what they came to.
ASKED_DEVICE = PLANS / "asked.json"
# Where curves go. No result depends on it, so no key holds it.
ASKED_CURVES = PLANS / "curves.txt"
# Outside DVC's cache, so that a copy of the project can tell whether its plans were made in it or restored.
PLANNED_HERE = ARTIFACTS / ".planned"
# Links to files that results depend on and that DVC would not otherwise look at.
WATCHED = Path("watched")
# By name, the paths of `data.more`. Each one's digest lies beside it.
SOURCE_PATHS = ARTIFACTS / "sources" / "paths.json"
EXPERT = ARTIFACTS / "expert"
EXPERT_WEIGHTS = EXPERT / "ppo.safetensors"
DATA = ARTIFACTS / "data"
TRAIN_STORE = DATA / "train.zarr"
# Present only when adaptations see another quality than training does.
EVIDENCE_STORE = DATA / "finetune.zarr"
FEATURES = ARTIFACTS / "features"
REFERENCE = ARTIFACTS / "reference.json"
# All that training reads of the store, as digests. Other tasks' files do not change it.
TRAINING_DATA = ARTIFACTS / "training_data.json"
RESULTS = Path("results")
CURVES = RESULTS / "live"
# Within the output of a training stage.
CHECKPOINT = "checkpoint"
RECORD = "training.json"
# Within that of an adaptation stage.
ADAPTED_INDEX = "adapted.json"
# Under the real project's root, even in an experiment's temporary copy.
RESUME = Path(".dpdt/resume")
KEPT_FEATURES = Path(".dpdt/features")


def cell_output(stage: str, method: str, seed: int) -> Path:
    return ARTIFACTS / stage / f"{method}-{seed}{'.json' if stage == 'evaluate' else ''}"


def fitted_by(method: str, seed: int) -> Path:
    """What `train` writes. `package` makes the checkpoint of it."""
    return cell_output("train", method, seed) / "fitted"


def checkpoint_of(method: str, seed: int) -> Path:
    return cell_output("train", method, seed) / CHECKPOINT

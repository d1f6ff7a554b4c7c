"""Names the paths of a project's files, relative to its root. dvc.yaml names the same paths."""

from pathlib import Path

# The folder that holds the packages: a checkout, or site-packages.
CODE_ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("dpdt", "data_prep")

PARAMS = Path("params.yaml")
DEFAULT_SOURCE = Path("data/source")
DEFAULT_ROLLOUTS = Path("data/rollouts")
ARTIFACTS = Path("artifacts")
PLANS = ARTIFACTS / "plan"
# `device` and `precision` as params give them. Cache keys hold only the values that these resolve to.
ASKED_DEVICE = PLANS / "asked.json"
# The loggers that get the training curves. No result depends on them, so no cache key holds them.
ASKED_CURVES = PLANS / "curves.txt"
# A marker outside DVC's cache, by which a copy of the project tells whether its plans were made in it or restored.
PLANNED_HERE = ARTIFACTS / ".planned"
# Links to files that results depend on and that DVC would not otherwise look at.
WATCHED = Path("watched")
# The paths of `data.more`, by name. Each source's digest lies beside this file.
SOURCE_PATHS = ARTIFACTS / "sources" / "paths.json"
EXPERT = ARTIFACTS / "expert"
EXPERT_WEIGHTS = EXPERT / "ppo.safetensors"
DATA = ARTIFACTS / "data"
TRAIN_STORE = DATA / "train.zarr"
# Present only when adaptations see another quality than training does.
EVIDENCE_STORE = DATA / "finetune.zarr"
FEATURES = ARTIFACTS / "features"
REFERENCE = ARTIFACTS / "reference.json"
# Digests of all that training reads from the store. The files of other tasks do not change them.
TRAINING_DATA = ARTIFACTS / "training_data.json"
RESULTS = Path("results")
CURVES = RESULTS / "live"
# Names within the output of a training stage.
CHECKPOINT = "checkpoint"
RECORD = "training.json"
# A name within the output of an adaptation stage.
ADAPTED_INDEX = "adapted.json"
# Under the real project's root, even in an experiment's temporary copy.
RESUME = Path(".dpdt/resume")
KEPT_FEATURES = Path(".dpdt/features")


def cell_output(stage: str, method: str, seed: int) -> Path:
    return ARTIFACTS / stage / f"{method}-{seed}{'.json' if stage == 'evaluate' else ''}"


def fitted_by(method: str, seed: int) -> Path:
    """Returns the folder that the `train` stage writes, from which `package` makes the final checkpoint."""
    return cell_output("train", method, seed) / "fitted"


def checkpoint_of(method: str, seed: int) -> Path:
    return cell_output("train", method, seed) / CHECKPOINT

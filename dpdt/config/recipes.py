"""Resolves `auto`. The `paper` recipe uses the schema's defaults; `general` uses these, and others from the data."""

import copy
from typing import Any

from dpdt.config.base import spelled_plainly

AUTO = "auto"
# These suites default to the `paper` recipe, so that `make run` and similar targets keep the paper's method.
PAPERS_SUITES = ("cheetah_dir", "cheetah_vel", "ant_dir")
# A placeholder for the total of training steps, until the real number is chosen from the data.
NOMINAL_STEPS = 3000
GENERAL: dict[str, Any] = {
    "prompt_len": 4,
    "model.pretrained": False,
    "model.heads": 0,
    "train.teacher_steps": NOMINAL_STEPS // 2,
    "train.student_steps": NOMINAL_STEPS // 2,
    "student.lr_io": 0.003,
    "adapt.finetune.steps": 600,
    "adapt.finetune.windows": 64,
    "adapt.finetune.lr_io": 0.001,
}
# The keys whose values dpdt/experiment/learners.py chooses from the data.
FROM_DATA = (
    "model.blocks", "model.width", "model.context", "model.io_hidden", "model.head", "model.chunk", "model.execute",
    "model.blend", "model.relative_actions", "model.state_change", "model.memory", "model.temperature",
    "batch.tasks", "batch.windows", "batch.state_noise",
    "batch.input_noise",
)  # fmt: skip
_CHUNKS = {
    "model.head": "denoising", "model.chunk": 16, "model.temperature": 0.5, "model.relative_actions": True,
    "model.state_change": True, "model.memory": True, "batch.state_noise": 0.05, "batch.input_noise": 0.0,
}  # fmt: skip
_ONE_STEP = _CHUNKS | {"model.chunk": 1, "model.state_change": False, "model.memory": False}
# The robot's description makes one of the first two the default. Another replaces it only by scoring better.
LEARNERS: dict[str, dict[str, Any]] = {
    "chunks": _CHUNKS,
    "feedback": _ONE_STEP | {"model.head": "mean_absolute", "batch.state_noise": 0.0},
    "short": _CHUNKS | {"model.chunk": 8, "model.memory": False},
    "replanned": _CHUNKS | {"model.execute": 1, "model.temperature": 0.0},
    "smooth": _ONE_STEP | {"model.head": "mean_squared", "batch.state_noise": 0.15},
}
OPEN = (*GENERAL, *FROM_DATA)


def _group(document: dict[str, Any], dotted: str) -> tuple[dict[str, Any], str]:
    """Returns the group that holds a dotted key, creating it if need be, and the key's last part.

    If the file has another kind of value in the group's place, the schema reports the error later.
    """
    *names, key = dotted.split(".")
    for name in names:
        if document.get(name) is None:
            document[name] = {}
        if not isinstance(document := document[name], dict):
            return {}, key
    return document, key


def with_recipe(given: dict[str, Any], default_suite: str) -> tuple[dict[str, Any], list[str]]:
    """Returns the document with `auto` resolved in the `OPEN` keys, and the keys that were `auto` or missing."""
    document, left_open = copy.deepcopy(given), []
    if spelled_plainly(document.get("recipe", AUTO)) == AUTO:
        is_papers = spelled_plainly(document.get("suite", default_suite)) in PAPERS_SUITES
        document["recipe"] = "paper" if is_papers else "general"
        left_open.append("recipe")
    is_general = spelled_plainly(document["recipe"]) == "general"
    for dotted in OPEN:
        group, key = _group(document, dotted)
        if spelled_plainly(group.get(key, AUTO)) == AUTO:
            group.pop(key, None)
            left_open.append(dotted)
            # Pretrained weights fix the number of attention heads.
            if is_general and dotted in GENERAL and not (key == "heads" and group["pretrained"]):
                group[key] = GENERAL[dotted]
    return document, left_open

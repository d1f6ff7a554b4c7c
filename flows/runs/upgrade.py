"""Brings a project's files up to date, keeping all that its user wrote in them."""

import difflib
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap

from dpdt.config.yaml_file import flatten, read_yaml, yaml_text
from dpdt.errors import DpdtError
from dpdt.files import write_text
from dpdt.stages.layout import PARAMS
from flows.runs.template import (
    COPIED,
    DVC_CONFIG,
    IGNORED,
    INSTALLED,
    PIPELINE,
    PLACEHOLDER,
    default_params,
    missing_keys,
    runs_installed_code,
    template_path,
    template_text,
)

# Paths that older dvc.yaml files list, where the stages now list narrower ones.
RETIRED_PATHS = ("artifacts/data/train.zarr", "artifacts/train/${item.method}-${item.seed}")
# Keys to remove from params.yaml, by group. What they set is now chosen from the data.
RETIRED_KEYS = {
    "model": ["fourier_features"],
    "train": ["patience", "most_passes"],
    "suites": ["angle_dims", "object_pose"],
}
# Each earlier default, and what the current one gains. The user may have chosen it, so it is reported and not changed.
EARLIER_DEFAULTS = {
    "guard.enabled": (False, "limits each action's change, and refuses states far from the data"),
    "train.use_rewards": (False, "clones the successes, and not the failures too"),
    "evaluate.actor": ("cached", "scores the policy as it is deployed"),
    "evaluate.episodes": (10, "plays enough episodes for a verdict on few tasks"),
    "train.simplify_one_task": (False, "trains no teachers for one task"),
    "data.held_out": (0.25, "fits the policy to all the episodes of its training tasks"),
    "data.evidence": ("first", "lets the seed choose the episodes that adaptations see"),
    "rewards.dynamics_steps": (5000, "learns dynamics that are good enough to improve on poor data"),
    "improve.from_failures": (True, "clones successful rollouts, which is faster and does as well"),
    "vision.cameras": ([], "sees through your data's cameras"),
    "vision.stages": (1, "tunes the image encoder seven times as fast"),
    "student.start": ("teachers", "fits the first prompts to the teachers'"),
    "student.distill_weight": (1.0, "goes with that start"),
}
# DVC corrupts the rest of the file when it empties a list that has a comment on its key's line.
COMMENTED_LIST = re.compile(r"^( *)([\w-]+:)(?: *( \[[^#\n]*\]))? +(#.*)\n(?(3)|(?= *- ))", re.MULTILINE)


def _merge_paths(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    for part in [part for part in ("deps", "outs", "metrics") if part in theirs]:
        entries = ours.setdefault(part, [])
        for path in set(RETIRED_PATHS) - set(theirs[part]):
            if path in entries:
                entries.remove(path)
        for index, path in enumerate(theirs[part]):
            if not any(path in (entry if isinstance(entry, dict) else [entry]) for entry in entries):
                entries.insert(index, path)


def _upgrade_pipeline(document: dict[str, Any], template: dict[str, Any]) -> None:
    stages = document.get("stages")
    if not isinstance(stages, CommentedMap) or not all(
        isinstance(stages.get(name), dict) for name in ("plan", "train")
    ):
        raise DpdtError(f"{PIPELINE} lacks the stages plan and train, so it is not a dpdt project's")
    place = 0
    for name, stage in template["stages"].items():
        if name in stages:
            _merge_paths(stages[name], stage)
        else:
            if "matrix" in stage:
                stage["matrix"] = stages["train"].get("matrix", stage["matrix"])
            stages.insert(place, name, stage)
        place = list(stages).index(name) + 1
    _merge_paths(document, template)


def _upgrade_params(document: dict[str, Any], template: dict[str, Any]) -> None:
    for name, keys in RETIRED_KEYS.items():
        group = document.get(name)
        for each in group.values() if name == "suites" and isinstance(group, dict) else [group]:
            if isinstance(each, dict):
                for key in keys:
                    each.pop(key, None)
    for dotted in missing_keys(document):
        *groups, key = dotted.split(".")
        ours: Any = document
        theirs: Any = template
        for group in groups:
            ours, theirs = ours[group], theirs[group]
        remark = theirs.ca.items.get(key, [None] * 3)[2]
        comment = re.match(r"# *(.*)", remark.value) if remark and not ours.fa.flow_style() else None
        # Insert before the last key, since what follows that key, such as a blank line, belongs to the group's end.
        ours.pop(key, None)
        ours.insert(min(list(theirs).index(key), max(len(ours) - 1, 0)), key, theirs[key], comment and comment[1])


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig") if path.exists() else ""


def upgrade_project(root: Path, *, dry_run: bool = False) -> list[str]:
    """Upgrades the files, and returns the lines of a diff. Nothing is written unless all changes can be made."""
    texts = {name: template_text(name) for name in (*COPIED, *IGNORED) if not (root / name).exists()}
    pipeline = _text(template_path(PIPELINE))
    if runs_installed_code(root):
        pipeline, config = template_text(PIPELINE), texts.get(DVC_CONFIG) or _text(root / DVC_CONFIG)
        if f'"{INSTALLED}"' not in config:
            texts[DVC_CONFIG] = f"{config.rstrip()}\n{PLACEHOLDER}".lstrip()
    for name, upgrade, template in (
        (PIPELINE, _upgrade_pipeline, pipeline),
        (PARAMS.name, _upgrade_params, template_text(PARAMS.name)),
    ):
        upgrade(document := read_yaml(root / name, keep_comments=True), YAML().load(template))
        texts[name] = _text(root / name) if document == read_yaml(root / name) else yaml_text(document)
    texts[PARAMS.name] = COMMENTED_LIST.sub(r"\1\4\n\1\2\3\n", texts[PARAMS.name])
    lines: list[str] = []
    for name, text in texts.items():
        old = _text(root / name)
        lines += difflib.unified_diff(old.splitlines(), text.splitlines(), name, name, n=1, lineterm="")
        if text != old and not dry_run:
            write_text(root / name, text)
    return lines


def earlier_defaults(root: Path) -> list[str]:
    held, defaults = flatten(read_yaml(root / PARAMS)), flatten(default_params())
    sizes = "The sizes are fixed, as earlier releases had them. `dpdt preset auto` leaves them to your data."
    return [sizes] * (held.get("recipe") == "auto" and held.get("model.chunk") != "auto") + [
        f"{key} is {str(old).lower()}, an earlier release's default. "
        f"Unless you chose it, set it to {str(defaults[key]).lower()}, which {gain}."
        for key, (old, gain) in EARLIER_DEFAULTS.items()
        if held.get(key) == old
    ]

"""Brings a project's files up to date, keeping all that its user wrote in them."""

import copy
import difflib
import re
from pathlib import Path
from typing import Any

from dpdt.config.yaml_file import read_yaml, yaml_text
from dpdt.errors import DpdtError
from dpdt.files import write_text
from dpdt.report.about import ABOUT
from dpdt.stages.layout import CURVES, FEATURES, PARAMS, RESULTS, TRAIN_STORE, TRAINING_DATA, WATCHED
from flows.runs.template import (
    DVC_CONFIG,
    INSTALLED,
    PLACEHOLDER,
    WATCHED_FILES,
    missing_keys,
    template_path,
    template_text,
)

PIPELINE = Path("dvc.yaml")
# stage, list, the entry that it now has, and the entry that this replaces
PIPELINE_CHANGES = (
    ("plan", "deps", WATCHED, None),
    ("reference", "outs", TRAINING_DATA, None),
    ("reference", "deps", FEATURES, None),
    ("report", "outs", RESULTS / ABOUT, None),
    ("teachers", "deps", TRAINING_DATA, TRAIN_STORE),
    ("train", "deps", TRAINING_DATA, TRAIN_STORE),
)


def _upgraded_pipeline(document: dict[str, Any]) -> bool:
    changed = False
    for stage, part, new, old in PIPELINE_CHANGES:
        try:
            entries = document["stages"][stage][part]
        except (KeyError, TypeError) as error:
            raise DpdtError(f"{PIPELINE} has no {part} for the stage {stage}, so it is not a dpdt project's") from error
        if any(new.as_posix() in (entry if isinstance(entry, dict) else [entry]) for entry in entries):
            continue
        if old and old.as_posix() in entries:
            entries[entries.index(old.as_posix())] = new.as_posix()
        else:
            entries.insert(0, new.as_posix())
        changed = True
    if "features" not in (stages := document["stages"]):
        added = read_yaml(template_path(PIPELINE), keep_comments=True)["stages"]["features"]
        stages.insert(list(stages).index("reference"), "features", added)
        changed = True
    if (live := (CURVES / "metrics.json").as_posix()) not in document.setdefault("metrics", []):
        document["metrics"].append(live)
        changed = True
    return changed


def _upgraded_params(document: dict[str, Any]) -> bool:
    missing = missing_keys(document)
    for dotted, default in missing.items():
        *groups, key = dotted.split(".")
        ours: Any = document
        theirs: Any = read_yaml(template_path(PARAMS), keep_comments=True)
        for group in groups:
            ours, theirs = ours[group], theirs[group]
        if isinstance(default, dict):
            value = theirs[key]
            _set_like(value, default)
        else:
            value = copy.deepcopy(default)
        remark = theirs.ca.items.get(key, [None] * 3)[2]
        comment = re.match(r"# *(.*)", remark.value) if remark and not ours.fa.flow_style() else None
        # Before the last key: what follows that one, such as a blank line, belongs to the end of the group.
        ours.pop(key, None)
        ours.insert(min(list(theirs).index(key), max(len(ours) - 1, 0)), key, value, comment and comment[1])
    return bool(missing)


def _set_like(commented: dict[str, Any], values: dict[str, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _set_like(commented[key], value)
        elif commented[key] != value:
            commented[key] = value


def upgrade_project(root: Path, *, dry_run: bool = False) -> list[str]:
    """The changes, as the lines of a diff. Nothing is written unless all of them can be made."""
    texts = {Path(name): template_text(name) for name in WATCHED_FILES if not (root / name).exists()}
    config = (root / DVC_CONFIG).read_text(encoding="utf-8") if (root / DVC_CONFIG).exists() else ""
    if f"remote://{INSTALLED}/".encode() in (root / PIPELINE).read_bytes() and f'"{INSTALLED}"' not in config:
        texts[Path(DVC_CONFIG)] = f"{config.rstrip()}\n{PLACEHOLDER}".lstrip()
    for path, upgraded in ((PIPELINE, _upgraded_pipeline), (PARAMS, _upgraded_params)):
        document = read_yaml(root / path, keep_comments=True)
        if upgraded(document):
            texts[path] = yaml_text(document)
    lines: list[str] = []
    for path, text in texts.items():
        old = (root / path).read_text(encoding="utf-8-sig") if (root / path).exists() else ""
        lines += difflib.unified_diff(old.splitlines(), text.splitlines(), str(path), str(path), n=1, lineterm="")
    for path, text in {} if dry_run else texts.items():
        write_text(root / path, text)
    return lines

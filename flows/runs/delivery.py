"""Delivers a run's policy: writes a dated folder with its card, and decides on promotion."""

import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dpdt.config.yaml_file import read_yaml
from dpdt.deploy.card import CARD, Card
from dpdt.deploy.promotion_gate import Decision, best_rows
from dpdt.evaluation.rows import read_rows
from dpdt.experiment.plans import AdaptedEntry
from dpdt.files import atomic, read_json, write_json
from dpdt.plugins import load_plugins, plugin_files
from dpdt.report.about import ABOUT
from dpdt.report.policies import OWN_PROMPT
from dpdt.stages.finished import data_digest, report_plan
from dpdt.stages.layout import ADAPTED_INDEX, PARAMS, RECORD, REFERENCE, RESULTS, cell_output, checkpoint_of
from flows.runs.promotion import ROWS, Deliveries, delivery_digest, digest_of
from flows.runs.template import with_defaults


def _copy_adapted(source: Path, draft: Path, card: Card, prompted: set[str]) -> dict[str, str]:
    """Copies the best adaptation's checkpoints for the tasks with no prompt of their own, and returns their paths."""
    from dpdt.training.manifest import read_manifest

    copied = {}
    for entry in map(AdaptedEntry.model_validate, read_json(source / ADAPTED_INDEX)):
        if entry.listed and entry.adaptation == card.adaptation and entry.task not in prompted:
            copied[entry.task] = f"adapted/{Path(entry.folder).name}"
            folder = shutil.copytree(source / entry.folder, draft / copied[entry.task], copy_function=shutil.copyfile)
            if base := (manifest := read_manifest(folder)).base:
                path = os.path.relpath(draft / card.checkpoint, folder)
                replace(manifest, base=replace(base, path=path)).write(folder)
    return copied


def _write_delivery(run: Path, draft: Path, checkpoints: dict[str, Path], about: dict[str, Any]) -> None:
    plan, results, rows = report_plan(run), run / RESULTS, read_rows(run / RESULTS / ROWS)
    for name, checkpoint in checkpoints.items():
        shutil.copytree(checkpoint, draft / "checkpoints" / name, copy_function=shutil.copyfile)
    for file in (results / "report.html", results / ROWS, run / PARAMS, results / ABOUT):
        shutil.copyfile(file, draft / file.name)
    best, seed, data = best_rows(rows)[0], plan.seeds[0], read_json(run / REFERENCE)["data"]
    record = read_json(run / cell_output("train", best["method"], seed) / RECORD)
    card = Card(
        **about,
        data={"sha256": data_digest(run), **{key: data[key] for key in ("tasks", "episodes", "steps", "warnings")}},
        method=best["method"],
        adaptation=best["adaptation"],
        checkpoint=f"checkpoints/{best['method']}-{seed}",
        notices=record["notices"],
        rollouts=record["rollouts"],
        figures=read_json(results / "metrics.json"),
    )
    prompted = {row["task"] for row in rows if (row["method"], row["adaptation"]) == (card.method, OWN_PROMPT)}
    card.adapted = _copy_adapted(run / cell_output("adapt", card.method, seed), draft, card, prompted)
    write_json(draft / CARD, card.model_dump())


def deliver(run: Path, deliveries: Deliveries, experiment: str, **about: Any) -> tuple[Path, Decision] | None:
    """Delivers a run, and returns its folder and the decision on it.

    Returns None if the last delivery holds the same checkpoints and rows, and has been decided on.
    """
    plan = report_plan(run)
    checkpoints = {f"{m}-{seed}": run / checkpoint_of(m, seed) for m in plan.methods for seed in plan.seeds}
    digest = delivery_digest([checkpoints[name] for name in sorted(checkpoints)], run / RESULTS / ROWS)
    # A checkpoint may name classes that plugins define.
    load_plugins(plugin_files(Path(with_defaults(read_yaml(run / PARAMS))["plugins"])))
    with deliveries.lock:
        deliveries.catch_up()
        for last in deliveries.folders()[-1:]:
            if (last / ROWS).is_file() and digest_of(last) == digest and not deliveries.damage(last):
                is_decided = last == deliveries.live or deliveries.has_decision(last)
                return None if is_decided else (last, deliveries.consider(last))
        folder = deliveries.root / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-{experiment}"
        with atomic(folder, overwrite=False) as draft:
            _write_delivery(run, draft, checkpoints, about | {"experiment": experiment})
        return folder, deliveries.consider(folder)

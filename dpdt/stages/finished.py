"""Reads a finished run from outside its folder."""

from functools import cache
from pathlib import Path

from dpdt.evaluation.rows import YARDSTICKS, Row, read_table
from dpdt.experiment.plans import TrainingRecord
from dpdt.experiment.report import ReportPlan
from dpdt.files import json_digest, read_json
from dpdt.stages.key import Key
from dpdt.stages.layout import DATA, PLANS, REFERENCE, RESULTS, cell_output

METHOD_STAGES = ("teachers", "train", "improve", "package", "adapt", "evaluate")


def key_of(folder: Path, name: str) -> Key:
    return Key(**read_json(folder / PLANS / f"{name}.json"))


def report_plan(folder: Path) -> ReportPlan:
    return ReportPlan.model_validate(key_of(folder, "report").settings)


def data_digest(folder: Path) -> str:
    return json_digest([read_json(path)["attributes"]["sha256"] for path in sorted(folder.glob(f"{DATA}/*/zarr.json"))])


def setup_digest(folder: Path, method: str) -> str:
    """Returns a digest of all that a method's rows depend on, except the seed and the hardware.

    Only rows with the same digest may be pooled.
    """
    keys = [key_of(folder, f"{stage}-{method}").model_dump(exclude={"hardware"}) for stage in METHOD_STAGES]
    # With a letter in front, a spreadsheet cannot take it for a number.
    return "s" + json_digest([keys, data_digest(folder)])[:10]


def rows_in(folder: Path) -> list[Row]:
    """Returns a run's result rows as text, with their baselines and the details of how each policy was trained."""
    preset, tasks = report_plan(folder).preset, read_json(folder / REFERENCE)["tasks"]

    @cache
    def about(method: str, seed: str) -> Row:
        trained = TrainingRecord(**read_json(folder / cell_output("evaluate", method, int(seed)))["training"])
        return {
            "preset": preset,
            "trained_parameters": trained.trained_parameters,
            "training_steps": trained.steps,
            "setup": setup_digest(folder, method),
        }

    rows = [row for name in ("episodes.csv", "curve.csv") for row in read_table(folder / RESULTS / name)]
    beside = {task: {column: known[column] for column in YARDSTICKS} for task, known in tasks.items()}
    return [row | about(row["method"], row["seed"]) | beside.get(row["task"], {}) for row in rows]

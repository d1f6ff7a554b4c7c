"""What a run's figures can be traced to."""

import os
import subprocess
from pathlib import Path

import dpdt
from dpdt.experiment.plans import TrainingRecord
from dpdt.experiment.report import ReportPlan
from dpdt.files import read_json
from dpdt.stages.finished import data_digest, key_of
from dpdt.stages.layout import cell_output


def _commit() -> str:
    """A flow's copy has no git of its own, so the project's is asked."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    done = subprocess.run(command, cwd=os.environ.get("DVC_ROOT"), capture_output=True, text=True)
    return done.stdout.strip() or "none"


def trace(plan: ReportPlan) -> dict[str, str]:
    key, here = key_of(Path(), f"evaluate-{plan.methods[0]}"), Path()
    record = TrainingRecord(**read_json(cell_output("evaluate", plan.methods[0], plan.seeds[0]))["training"])
    versions = {"dpdt": dpdt.__version__, **key.versions}
    return {
        "the project's commit": _commit(),
        "libraries": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "trained on": f"{record.processor}, {record.precision}",
        "backbone": key.backbone or "random weights",
        "data": f"sha256 {data_digest(here)[:16]}",
    }

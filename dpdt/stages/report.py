"""Gathers the listed methods and seeds into results/."""

import os
import subprocess
import time
from pathlib import Path

import dpdt
from dpdt.evaluation.rows import COLUMNS, write_rows
from dpdt.experiment.plans import TrainingRecord
from dpdt.experiment.report import ReportPlan, render
from dpdt.files import atomic, read_json, write_json, write_text
from dpdt.report import plots
from dpdt.report.about import write_about
from dpdt.report.page import task_plots
from dpdt.report.summary import RunResults
from dpdt.report.tables import print_table
from dpdt.stages.finished import data_digest, key_of, setup_digest
from dpdt.stages.layout import REFERENCE, RESULTS, cell_output
from dpdt.stages.runtime import stage


def _commit() -> str:
    """Returns the project's commit. A flow's copy has no git repository, so the real project's is asked."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    done = subprocess.run(command, cwd=os.environ.get("DVC_ROOT"), capture_output=True, text=True)
    return done.stdout.strip() or "none"


def trace(plan: ReportPlan) -> dict[str, str]:
    """Returns the provenance of the results: the date, commit, libraries, hardware, backbone and data."""
    key, here = key_of(Path(), f"evaluate-{plan.methods[0]}"), Path()
    record = TrainingRecord(**read_json(cell_output("evaluate", plan.methods[0], plan.seeds[0]))["training"])
    versions = {"dpdt": dpdt.__version__, **key.versions}
    # The usual way to make a dated output repeat to the byte.
    now = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))
    return {
        **({"experiment": name} if (name := os.environ.get("DVC_EXP_NAME")) else {}),
        "date": time.strftime("%Y-%m-%d", now),
        "the project's commit": _commit(),
        "libraries": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "trained on": f"{record.processor}, {record.precision}",
        "backbone": key.backbone or "random weights",
        "data": f"sha256 {data_digest(here)[:16]}",
    }


def main() -> None:
    with stage("report", ReportPlan, [REFERENCE]) as run:
        plan = run.plan
        # From params, never from a glob: outputs of seeds that are no longer listed stay on disk.
        cells = {
            (method, seed): read_json(cell_output("evaluate", method, seed))
            for method in plan.methods
            for seed in plan.seeds
        }
        results = RunResults(plan.suite, cells, read_json(REFERENCE))
        write_rows(RESULTS / "episodes.csv", results.rows())
        setups = {method: setup_digest(Path(), method) for method in plan.methods}
        write_about(RESULTS / "episodes.csv", setups, results.tasks, results.verdicts())
        curve_rows = [*results.rows("evidence"), *results.rows("steps")]
        write_rows(RESULTS / "curve.csv", curve_rows, (*COLUMNS, "curve", "budget", "step"))
        write_json(RESULTS / "metrics.json", results.metrics())
        with atomic(RESULTS / "losses") as draft:
            for name, (steps, losses) in results.loss_curves().items():
                points = ({"step": step, "loss": loss} for step, loss in zip(steps, losses, strict=True))
                write_rows(draft / f"{name}.csv", points, ("step", "loss"))
        with atomic(RESULTS / "returns.png") as draft:
            draft.write_bytes(
                next(iter(task_plots(results, results.measure)), None) or plots.losses(results.loss_curves())
            )
        write_text(RESULTS / "report.html", render(plan, results, trace(plan)))
        if (table := results.table()).rows:
            print_table(table)
        print(f"The report is {RESULTS / 'report.html'}\n", *results.verdicts(), sep="\n")


if __name__ == "__main__":
    main()

"""Gathers the listed methods and seeds into results/."""

from pathlib import Path

from dpdt.evaluation.rows import COLUMNS, write_rows
from dpdt.experiment.report import ReportPlan, render
from dpdt.files import atomic, read_json, write_json, write_text
from dpdt.report.about import write_about
from dpdt.report.checks import checks_table
from dpdt.report.page import task_pictures
from dpdt.report.summary import RunResults
from dpdt.report.tables import print_table
from dpdt.stages.finished import setup_digest
from dpdt.stages.layout import REFERENCE, RESULTS, cell_output
from dpdt.stages.runtime import stage
from dpdt.stages.tracing import trace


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
        write_about(RESULTS / "episodes.csv", setups, results.reference["tasks"], results.verdicts())
        curve_rows = [*results.rows("evidence"), *results.rows("steps")]
        write_rows(RESULTS / "curve.csv", curve_rows, (*COLUMNS, "curve", "budget", "step"))
        write_json(RESULTS / "metrics.json", results.metrics())
        with atomic(RESULTS / "losses") as draft:
            for name, (steps, losses) in results.loss_curves().items():
                points = ({"step": step, "loss": loss} for step, loss in zip(steps, losses, strict=True))
                write_rows(draft / f"{name}.csv", points, ("step", "loss"))
        with atomic(RESULTS / "returns.png") as draft:
            draft.write_bytes(task_pictures(results)[0])
        write_text(RESULTS / "report.html", render(plan, results, trace(plan)))
        print_table(results.table())
        for table in (checks_table(results.checks(), results.rows()), results.estimates_table()):
            if table.rows:
                print_table(table)
        print(*results.verdicts(), sep="\n")
        print(f"The report is {RESULTS / 'report.html'}")


if __name__ == "__main__":
    main()

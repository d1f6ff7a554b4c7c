"""Converts `data.source`, or collects the qualities that the run uses."""

from dpdt.experiment.plans import Conversion, DataPlan
from dpdt.files import atomic
from dpdt.stages.layout import DATA, EXPERT
from dpdt.stages.runtime import stage


def main() -> None:
    with stage("data", DataPlan, [EXPERT]) as run, atomic(DATA) as draft:
        if isinstance(work := run.plan.work, Conversion):
            from data_prep.stages.converting import convert_source

            convert_source(work, draft, run.resume)
        else:
            from data_prep.stages.collecting import collect

            collect(run, work, draft)


if __name__ == "__main__":
    main()

"""Runs a method's recipe (`train`), or that of its teachers (`teachers`)."""

import sys

from dpdt.experiment.plans import TrainingPlan, TrainingRecord
from dpdt.files import atomic, write_json
from dpdt.stages.layout import RECORD, TRAIN_STORE, cell_output, fitted_by
from dpdt.stages.runtime import cell_arguments, stage


def main() -> None:
    part, (name, seed) = sys.argv[1], cell_arguments()
    taught = cell_output("teachers", name, seed)
    output, inputs = (fitted_by(name, seed), [TRAIN_STORE, taught]) if part == "train" else (taught, [TRAIN_STORE])
    with stage(f"{part}-{name}", TrainingPlan, inputs, seed) as run, atomic(output) as draft:
        record = TrainingRecord()
        if run.work:
            # Imported late, so that a method with no teachers returns at once.
            from dpdt.stages.training import train_into

            record = train_into(draft, run, name, seed, taught if part == "train" else None)
        write_json(draft / RECORD, record.model_dump(mode="json"))


if __name__ == "__main__":
    main()

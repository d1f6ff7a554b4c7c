"""Runs a method's recipe (`train`), or that of its teachers (`teachers`)."""

import sys

from dpdt.experiment.plans import TrainingPlan, TrainingRecord
from dpdt.files import atomic, write_json
from dpdt.stages.layout import RECORD, TRAIN_STORE, cell_output
from dpdt.stages.runtime import cell_arguments, say, stage


def main() -> None:
    part, (name, seed) = sys.argv[1], cell_arguments()
    inputs = [TRAIN_STORE, cell_output("teachers", name, seed)] if part == "train" else [TRAIN_STORE]
    with stage(f"{part}-{name}", TrainingPlan, inputs, seed) as run, atomic(cell_output(part, name, seed)) as draft:
        if run.work:
            # Imported late, so that a method with no teachers returns at once.
            from dpdt.experiment.training import run_recipe

            record = run_recipe(run, part, name, seed, draft)
        else:
            record = TrainingRecord(notices=(f"{name} has no teachers here",))
        for notice in record.notices:
            say(f"{part}: {notice}")
        write_json(draft / RECORD, record.model_dump(mode="json"))


if __name__ == "__main__":
    main()

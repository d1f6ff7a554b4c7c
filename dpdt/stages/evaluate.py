"""Measures the checkpoint, its adaptations and any snapshots of training."""

from dpdt.experiment.evaluation import Subjects, evaluate
from dpdt.experiment.plans import SNAPSHOTS, AdaptedEntry, EvaluatePlan, TrainingRecord
from dpdt.files import read_json, write_json
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import ADAPTED_INDEX, DATA, RECORD, cell_output, checkpoint_of, fitted_by
from dpdt.stages.runtime import cell_arguments, stage


def main() -> None:
    method, seed = cell_arguments()
    trained, adapted = cell_output("train", method, seed), cell_output("adapt", method, seed)
    with stage(f"evaluate-{method}", EvaluatePlan, [DATA, trained, adapted], seed) as run:
        subjects = Subjects(
            checkpoint_of(method, seed),
            TrainingRecord(**read_json(trained / RECORD)),
            adapted,
            [AdaptedEntry(**entry) for entry in read_json(adapted / ADAPTED_INDEX)],
            list((fitted_by(method, seed) / SNAPSHOTS).glob("*")),
        )
        write_json(cell_output("evaluate", method, seed), evaluate(run.plan, subjects, open_split(run.plan), run))


if __name__ == "__main__":
    main()

"""Writes the baselines that results are compared with, and the digests of what training reads."""

from dpdt.envs.sentences import check_sentences
from dpdt.experiment.inputs import about_encoder
from dpdt.experiment.plans import SplitPlan
from dpdt.experiment.reference import measure_reference
from dpdt.files import write_json
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import FEATURES, REFERENCE, TRAIN_STORE, TRAINING_DATA
from dpdt.stages.runtime import stage


def main() -> None:
    with stage("reference", SplitPlan, [TRAIN_STORE]) as run:
        split = open_split(run.plan)
        check_sentences(run.plan.suite, split.suite.tasks)
        write_json(REFERENCE, measure_reference(split, run.once))
        store = split.store
        read_by_training = {
            "names": [store.observation_names, store.action_names],
            "rate": split.rate,
            "tasks": {task: store.digest(split.stored_as[task]) for task in split.training_tasks},
            "image_encoder": about_encoder(FEATURES),
            "has_one_task": split.has_one_task,
            "simulated": split.simulated,
        }
        write_json(TRAINING_DATA, read_by_training)


if __name__ == "__main__":
    main()

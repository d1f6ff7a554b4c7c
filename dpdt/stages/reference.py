"""Writes what results are set beside, and the digests of what training reads."""

from dpdt.envs.sentences import check_sentences
from dpdt.experiment.plans import SplitPlan
from dpdt.experiment.reference import measure_reference
from dpdt.files import write_json
from dpdt.stages.inputs import about_eyes, open_split
from dpdt.stages.layout import REFERENCE, TRAIN_STORE, TRAINING_DATA
from dpdt.stages.runtime import stage


def main() -> None:
    with stage("reference", SplitPlan, [TRAIN_STORE]) as run:
        split = open_split(run.plan)
        check_sentences(run.plan.suite, split.suite.tasks)
        write_json(REFERENCE, measure_reference(split, run.once))
        store = split.store
        digests = {task: store.digest(split.stored_as[task]) for task in split.training_tasks}
        names = [store.observation_names, store.action_names]
        write_json(TRAINING_DATA, {"names": names, "rate": split.rate, "tasks": digests, "eyes": about_eyes(run.plan)})


if __name__ == "__main__":
    main()

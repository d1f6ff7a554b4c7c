"""Adapts the checkpoint to each new task."""

import os
import shutil

from dpdt.experiment.adaptation import adapt
from dpdt.experiment.plans import AdaptPlan
from dpdt.files import atomic, write_json
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import ADAPTED_INDEX, DATA, EVIDENCE_STORE, TRAIN_STORE, cell_output, checkpoint_of
from dpdt.stages.runtime import cell_arguments, stage


def main() -> None:
    method, seed = cell_arguments()
    checkpoint, output = checkpoint_of(method, seed), cell_output("adapt", method, seed)
    with stage(f"adapt-{method}", AdaptPlan, [DATA, checkpoint], seed) as run, atomic(output) as draft:
        split = open_split(run.plan, EVIDENCE_STORE if EVIDENCE_STORE.exists() else TRAIN_STORE)
        entries = adapt(run.plan, checkpoint, split, run, os.path.relpath(checkpoint, output / "adaptation/task"))
        write_json(draft / ADAPTED_INDEX, [entry.model_dump() for entry in entries])
        for entry in entries:
            shutil.copytree(run.resume / entry.folder, draft / entry.folder)


if __name__ == "__main__":
    main()

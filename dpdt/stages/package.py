"""Makes the checkpoint that users take: the trained weights, with the guard and the settings for acting."""

from dpdt.experiment.plans import PackagePlan
from dpdt.experiment.training import package
from dpdt.files import read_json, write_json
from dpdt.progress import say
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import CHECKPOINT, RECORD, TRAIN_STORE, cell_output, checkpoint_of, fitted_by
from dpdt.stages.runtime import cell_arguments, stage
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


def main() -> None:
    method, seed = cell_arguments()
    improved, checkpoint = cell_output("improve", method, seed), checkpoint_of(method, seed)
    weights = (improved if (improved / CHECKPOINT).exists() else fitted_by(method, seed)) / CHECKPOINT
    with stage(f"package-{method}", PackagePlan, [TRAIN_STORE, improved, weights], seed) as run:
        policy, record = load_checkpoint(weights, run.plan.backbone), read_json(improved / RECORD)
        for notice in package(run.plan, policy, open_split(run.plan)):
            record["notices"].append(notice)
            say(notice)
        save_checkpoint(policy, checkpoint)
        write_json(checkpoint.with_name(RECORD), record)


if __name__ == "__main__":
    main()

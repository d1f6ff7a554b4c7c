"""Makes the checkpoint that users take: the trained weights, with the guard and the settings for acting."""

from dpdt.experiment.plans import PackagePlan
from dpdt.experiment.training import package
from dpdt.files import read_json, write_json
from dpdt.progress import say
from dpdt.stages.inputs import open_split
from dpdt.stages.layout import CHECKPOINT, RECORD, TRAIN_STORE, checkpoint_of, fitted_by
from dpdt.stages.runtime import cell_arguments, stage
from dpdt.training.checkpoint import load_checkpoint, save_checkpoint


def main() -> None:
    method, seed = cell_arguments()
    fitted, checkpoint = fitted_by(method, seed), checkpoint_of(method, seed)
    with stage(f"package-{method}", PackagePlan, [TRAIN_STORE, fitted], seed) as run:
        policy, record = load_checkpoint(fitted / CHECKPOINT, run.plan.backbone), read_json(fitted / RECORD)
        for notice in package(run.plan, policy, open_split(run.plan)):
            record["notices"].append(notice)
            say(notice)
        save_checkpoint(policy, checkpoint)
        write_json(checkpoint.with_name(RECORD), record)


if __name__ == "__main__":
    main()

"""Learns from the recorded rollouts in `data.rollouts`, if there are any."""

from pathlib import Path

from dpdt.experiment.plans import ImprovePlan
from dpdt.files import atomic, read_json, write_json
from dpdt.progress import say
from dpdt.stages.layout import CHECKPOINT, RECORD, TRAIN_STORE, cell_output, fitted_by
from dpdt.stages.runtime import Stage, cell_arguments, stage


def _improve(run: Stage[ImprovePlan], fitted: Path, output: Path) -> dict:
    # Imported late, so that a run with no rollouts returns at once.
    from dpdt.experiment.acting import open_policy
    from dpdt.experiment.improvement import improve_on_recording
    from dpdt.stages.inputs import open_split
    from dpdt.training.checkpoint import save_checkpoint

    start = open_policy(run.plan, run, fitted / CHECKPOINT)
    policy, count, notices = improve_on_recording(run.plan, start, open_split(run.plan))
    if count:
        save_checkpoint(policy, output / CHECKPOINT)
    for notice in notices:
        say(notice)
    return {"rollouts": count, "notices": notices}


def main() -> None:
    method, seed = cell_arguments()
    fitted, output = fitted_by(method, seed), cell_output("improve", method, seed)
    # The rollouts are not watched for changes, since robots go on recording.
    with stage(f"improve-{method}", ImprovePlan, [TRAIN_STORE, fitted], seed) as run, atomic(output) as draft:
        record = read_json(fitted / RECORD)
        if any(Path(run.plan.rollouts).glob("*.episode")):
            found = _improve(run, fitted, draft)
            record |= found | {"notices": [*record["notices"], *found["notices"]]}
        write_json(draft / RECORD, record)


if __name__ == "__main__":
    main()

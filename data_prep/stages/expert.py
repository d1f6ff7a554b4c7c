"""Trains the PPO expert, where the data needs one."""

from dpdt.experiment.plans import ExpertPlan
from dpdt.files import atomic, write_json
from dpdt.progress import progress, say
from dpdt.resume import Saves
from dpdt.stages.layout import EXPERT, EXPERT_WEIGHTS
from dpdt.stages.runtime import stage


def main() -> None:
    with stage("expert", ExpertPlan) as run, atomic(EXPERT) as draft:
        write_json(
            draft / "expert.json",
            run.work.model_dump() if run.work else {"skipped": "this data needs no trained expert"},
        )
        if not run.work:
            say("expert: this data needs no trained expert")
            return
        from safetensors.torch import save

        from data_prep.experts.ppo import train_expert

        with progress("expert", run.plan.steps) as report:
            snapshots = train_expert(
                run.plan.suite, run.plan.steps, run.plan.seed, Saves(run.resume / "ppo.pt"), report
            )
        (draft / EXPERT_WEIGHTS.name).write_bytes(save(snapshots))


if __name__ == "__main__":
    main()

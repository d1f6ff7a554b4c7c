"""Trains the PPO expert, where the data needs one."""

from data_prep.experts.controllers import WEIGHTS
from dpdt.files import atomic, write_json
from dpdt.progress import progress
from dpdt.resume import Saves
from dpdt.stages.layout import EXPERT
from dpdt.stages.runtime import say, stage


def main() -> None:
    with stage("expert") as run, atomic(EXPERT) as draft:
        write_json(draft / "expert.json", run.settings or {"skipped": "this data needs no trained expert"})
        if not run.settings:
            say("expert: this data needs no trained expert")
            return
        from safetensors.torch import save

        from data_prep.experts.ppo import train_expert

        with progress("expert", run.settings["steps"]) as report:
            snapshots = train_expert(**run.settings, saves=Saves(run.resume / "ppo.pt"), report=report)
        (draft / WEIGHTS).write_bytes(save(snapshots))


if __name__ == "__main__":
    main()

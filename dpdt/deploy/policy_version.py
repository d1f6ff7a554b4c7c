"""Loads one version of the served policy, and gives the policy for each task that clients ask for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from dpdt.adaptation.describe import tasks_meant
from dpdt.api.agent import Agent, needs_task
from dpdt.api.single_task import shipped
from dpdt.api.validation import contract_of
from dpdt.deploy.card import LIVE, read_card
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.files import file_digest
from dpdt.policy.origin import MANIFEST
from dpdt.policy.policy import Policy

PROMPTS_KEPT, TASKS_LISTED = 256, 10


@dataclass(frozen=True)
class Version:
    checkpoint: Path
    digest: str
    # Each task's adapted checkpoint.
    adapted: dict[str, Path]

    @staticmethod
    def at(path: Path) -> "Version":
        """Returns the version at a checkpoint, a delivery, or a folder of deliveries.

        Links are resolved only once, so a promotion in the meantime cannot mix the files of two versions.
        """
        folder, adapted = (path / LIVE if (path / LIVE).is_symlink() else path).resolve(), {}
        if (folder / "checkpoints").is_dir():
            card = read_card(folder)
            folder, adapted = folder / card.checkpoint, {task: folder / own for task, own in card.adapted.items()}
        if not (folder / MANIFEST).is_file():
            raise DpdtError(f"{path} is no checkpoint, and no folder of deliveries with a live one")
        return Version(folder, file_digest(folder / MANIFEST)[:12], adapted)


class LoadedVersion:
    """Loads all of a version's checkpoints at once, or fails as a whole.

    Requests with no prompt are served with `prompt`, or with the shared prompt if `shared` is set.
    """

    def __init__(
        self,
        version: Version,
        load: Callable[[Path], Agent],
        prompt: str | None = None,
        *,
        shared: bool = False,
        played: int = 1,
    ) -> None:
        self.version, self.agent, self._shared = version, load(version.checkpoint), shared
        self._adapted = {task: self._sharing_weights(load(path).policy) for task, path in version.adapted.items()}
        self._played = played
        self._playable(self.agent.policy)
        self.tasks = list(dict.fromkeys([*self.agent.tasks, *self._adapted]))
        self.contract = contract_of(self.agent.policy)
        for task, policy in self._adapted.items():
            if difference := self.contract.difference(contract_of(policy)):
                raise DpdtError(f"{version.adapted[task]} is for another robot than its delivery: {difference}")
        self.policy_for = lru_cache(PROMPTS_KEPT)(self._policy_for)
        self._default = self._policy_for(prompt) if prompt else None

    def _playable(self, policy: Policy) -> Policy:
        if self._played > (chunk := policy.spec.chunk):
            longer = f"train with model.chunk at {self._played} or more" if policy.spec.embeds else "adapt by finetune"
            raise DpdtError(
                f"clients would play {self._played} actions a reply, but the policy plans {chunk}; "
                f"lower --played and the client's horizon, or {longer}"
            )
        return policy

    def _sharing_weights(self, policy: Policy) -> Policy:
        """Shares the base policy's backbone if unchanged, as it mostly is. Fifty copies would not fit in memory."""
        ours, theirs = policy.backbone.state_dict(), self.agent.policy.backbone.state_dict()
        if all(name in theirs and value.equal(theirs[name]) for name, value in ours.items()):
            policy.backbone = self.agent.policy.backbone
        return policy

    def _policy_for(self, prompt: str | None) -> Policy:
        """Returns the policy for a prompt, which is a task's name or else a language instruction."""
        if prompt is None:
            if self._default is None and not self._shared and needs_task(self.agent.policy):
                tasks = ", ".join(self.tasks[:TASKS_LISTED]) + ", ..." * (len(self.tasks) > TASKS_LISTED)
                raise DpdtError(f"this policy has many tasks, so a request needs a prompt; its tasks are {tasks}")
            return self._default or shipped(self.agent, shared=self._shared).policy
        try:
            task, *others = [find_task(prompt, self.tasks)]
        except DpdtError:
            task, *others = tasks_meant(prompt, self.agent.policy, self.tasks)
        if task in self._adapted and not others:
            return self._playable(self._adapted[task])
        if not self.agent.policy.conditioner.per_task:
            return self.agent.policy
        return (self.agent.for_instruction(prompt) if others else self.agent.for_task(task)).policy

    def task_of(self, policy: Policy, prompt: str | None) -> str:
        """Returns the task name under which to record the episodes of a policy that `policy_for` returned."""
        record = policy.origin.adaptation
        named = [task for task, adapted in self._adapted.items() if adapted is policy]
        lone = self.agent.tasks if len(self.agent.tasks) == 1 else []
        return next(filter(None, [*named, record.task if record else None, *lone, prompt, "task"]))

    def metadata(self) -> dict[str, Any]:
        known = {key: getattr(self.contract, key) for key in ("observation_names", "action_names", "rate")}
        return {"policy": self.version.digest, "tasks": self.tasks, "cameras": list(self.contract.cameras), **known}

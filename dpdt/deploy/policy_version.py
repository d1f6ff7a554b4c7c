"""One version of the hosted policy, and its form for each task that clients ask for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from dpdt.api.agent import Agent
from dpdt.deploy.card import LIVE, read_card
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.files import file_digest
from dpdt.policy.policy import Policy
from dpdt.sensors import cameras_of
from dpdt.training.manifest import MANIFEST

PROMPTS_KEPT = 256


@dataclass(frozen=True)
class Version:
    checkpoint: Path
    digest: str
    # By task, its adapted checkpoint.
    adapted: dict[str, Path]

    @staticmethod
    def at(path: Path) -> "Version":
        """Of a checkpoint, a delivery, or a folder of deliveries. Links are followed once, so it cannot be torn."""
        folder, adapted = (path / LIVE if (path / LIVE).is_symlink() else path).resolve(), {}
        if (folder / "checkpoints").is_dir():
            card = read_card(folder)
            folder, adapted = folder / card.checkpoint, {task: folder / own for task, own in card.adapted.items()}
        if not (folder / MANIFEST).is_file():
            raise DpdtError(f"{path} is no checkpoint, and no folder of deliveries with a live one")
        return Version(folder, file_digest(folder / MANIFEST)[:12], adapted)


class LoadedVersion:
    def __init__(self, version: Version, load: Callable[[Path], Agent]) -> None:
        self.version, self._load, self._agent = version, load, load(version.checkpoint)
        self.policy_for = lru_cache(PROMPTS_KEPT)(self._policy_for)

    def _policy_for(self, prompt: str | None) -> Policy:
        """A prompt names a task, or else is a sentence."""
        agent, task = self._agent, None
        if prompt is None:
            return agent.policy
        with suppress(DpdtError):
            task = find_task(prompt, self.tasks)
        if task in self.version.adapted:
            return self._load(self.version.adapted[task]).policy
        return (agent.for_task(task) if task else agent.for_instruction(prompt)).policy

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys([*self._agent.tasks, *self.version.adapted]))

    def metadata(self) -> dict[str, Any]:
        origin = self._agent.policy.origin
        return {
            "policy": self.version.digest,
            "tasks": self.tasks,
            "observation_names": origin.observation_names,
            "action_names": origin.action_names,
            "cameras": cameras_of(self._agent.policy),
            "rate": origin.rate,
        }

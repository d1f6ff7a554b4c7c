"""One version of the hosted policy, and its form for each task that clients ask for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from dpdt.adaptation.describe import DescribeSettings, Wording
from dpdt.api.agent import Agent, needs_task
from dpdt.api.single_task import shipped
from dpdt.config.schema import SuiteChoice
from dpdt.deploy.card import LIVE, read_card
from dpdt.envs.sentences import sentence_of
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.files import file_digest
from dpdt.policy.encoders.sentences import embed_sentences
from dpdt.policy.policy import Policy
from dpdt.sensors import cameras_of
from dpdt.training.manifest import MANIFEST

PROMPTS_KEPT, TASKS_LISTED = 256, 10
# In cosine similarity. With the default encoder, other words for a task score above this, and unrelated orders below.
LEAST_LIKENESS = 0.5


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
    """All of it is loaded at once, or none. `prompt` serves the requests that give none; so may the shared prompt."""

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
        if played > (chunk := self.agent.policy.spec.chunk):
            raise DpdtError(
                f"clients would play {played} actions a reply, but the policy plans {chunk}; "
                f"lower --played and the client's horizon, or train with model.chunk at {played} or more"
            )
        self.tasks = list(dict.fromkeys([*self.agent.tasks, *self._adapted]))
        self.policy_for = lru_cache(PROMPTS_KEPT)(self._policy_for)
        self._default = self._policy_for(prompt) if prompt else None

    def _sharing_weights(self, policy: Policy) -> Policy:
        """Most adaptations leave the backbone as it was, and fifty copies of it would not fit in memory."""
        ours, theirs = policy.backbone.state_dict(), self.agent.policy.backbone.state_dict()
        if all(name in theirs and value.equal(theirs[name]) for name, value in ours.items()):
            policy.backbone = self.agent.policy.backbone
        return policy

    def _policy_for(self, prompt: str | None) -> Policy:
        """A prompt names a task, or else is a sentence."""
        if prompt is None:
            if self._default is None and not self._shared and needs_task(self.agent.policy):
                raise DpdtError(f"this policy has many tasks, so a request needs a prompt; {self._choices()}")
            return self._default or shipped(self.agent, shared=self._shared).policy
        task = None
        with suppress(DpdtError):
            task = find_task(prompt, self.tasks)
        task = task or self._nearest_task(prompt)
        if task in self._adapted:
            return self._adapted[task]
        if not self.agent.policy.conditioner.per_task or (task is None and len(self.agent.tasks) == 1):
            return shipped(self.agent).policy
        return (self.agent.for_task(task) if task else self.agent.for_instruction(prompt)).policy

    def _nearest_task(self, prompt: str) -> str | None:
        """The task whose sentence this is, or None if it is only like one. Any other is refused."""
        origin, asked = self.agent.policy.origin, Wording.of(prompt)
        sentences = {task: sentence_of(SuiteChoice(**origin.suite), task) for task in self.tasks}
        wordings = {Wording.of(sentence): task for task, sentence in sentences.items()}
        if asked in wordings or any(asked.words == each.words for each in wordings):
            return wordings.get(asked)
        encoder = origin.adapt_settings.get("describe", {}).get("encoder", DescribeSettings().encoder)
        vector, *known = embed_sentences(encoder, [prompt, *sentences.values()])
        likeness, nearest = max((float(each @ vector), task) for each, task in zip(known, sentences, strict=True))
        if likeness < LEAST_LIKENESS:
            raise DpdtError(f"the prompt {prompt!r:.100} is like no task of this policy; {self._choices()}")
        return None if nearest in self.agent.tasks else nearest

    def task_of(self, policy: Policy, prompt: str | None) -> str:
        """What to call the episodes of one of `policy_for`'s policies."""
        record = policy.origin.adaptation
        named = [task for task, adapted in self._adapted.items() if adapted is policy]
        lone = self.agent.tasks if len(self.agent.tasks) == 1 else []
        return next(filter(None, [*named, record.task if record else None, *lone, prompt, "task"]))

    def _choices(self) -> str:
        return f"its tasks are {', '.join(self.tasks[:TASKS_LISTED])}{', ...' * (len(self.tasks) > TASKS_LISTED)}"

    def metadata(self) -> dict[str, Any]:
        origin = self.agent.policy.origin
        return {
            "policy": self.version.digest,
            "tasks": self.tasks,
            "observation_names": origin.observation_names,
            "action_names": origin.action_names,
            "cameras": cameras_of(self.agent.policy),
            "rate": origin.rate,
        }

"""Gives a store's episodes as training takes them: with the user's labels, and without those that are left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.rotations import find_rotations
from dpdt.data.screening.comparing import LEAST_SESSION, Finding, compare, groups_of, sample_of
from dpdt.data.screening.review import Name, Review, aliases_in, decisions, in_words, names_in
from dpdt.data.spreads import jittering
from dpdt.files import json_digest, read_json, write_json

if TYPE_CHECKING:
    from dpdt.data.reading import Store

MOST_SUBJECTS, SAMPLED_GROUPS = 4, 4
FINDINGS = ".findings.json"
DROPPED = "the review file drops it"
FATES = {
    True: "left out of training, unless the review file says `keep`",
    False: "kept, unless the review file says `drop`",
}


def _listed(names: Sequence[str]) -> str:
    *first, last = (
        names if len(names) <= MOST_SUBJECTS else [*names[:MOST_SUBJECTS], f"{len(names) - MOST_SUBJECTS} more"]
    )
    return f"{', '.join(first)} and {last}" if first else last


@dataclass
class Entry:
    """Holds what screening knows about one episode."""

    task: str
    name: Name
    steps: int
    success: bool | None
    total_reward: float | None
    # The review file's decision, which overrules any finding.
    is_kept: bool | None = None
    findings: list[Finding] = field(default_factory=list)
    is_broken: bool = False

    @classmethod
    def of(cls, task: str, name: Name, episode: Episode) -> "Entry":
        earned = None if episode.rewards is None else float(episode.rewards.sum(dtype=np.float64))
        return cls(task, name, len(episode), episode.success, earned)

    @property
    def is_left_out(self) -> bool:
        return self.is_broken if self.is_kept is None else not self.is_kept

    @property
    def suspicion(self) -> tuple[bool, float]:
        return self.is_broken, max((each.severity for each in self.findings), default=0)

    @property
    def chief(self) -> list[Finding]:
        """Returns the findings of the first, most serious problem of each camera and of the states and actions."""
        chosen: dict[str, list[Finding]] = {}
        for each in sorted(self.findings, key=lambda each: not each.is_broken):
            same = chosen.setdefault(each.camera, [])
            if not same or same[0].problem == each.problem:
                same.append(each)
        return [each for same in chosen.values() for each in same]

    @property
    def problems(self) -> list[str]:
        kinds = dict.fromkeys(each.problem for each in self.chief)
        return [f"{problem} in {_subjects([e for e in self.chief if e.problem == problem])}" for problem in kinds]

    @property
    def why_left_out(self) -> str | None:
        return None if not self.is_left_out else DROPPED if self.is_kept is False else "; ".join(self.problems)


def _subjects(findings: Sequence[Finding]) -> str:
    return _listed(list(dict.fromkeys(each.subject for each in sorted(findings, key=lambda each: -each.severity))))


def _judge(entries: Sequence[Entry]) -> None:
    """Decides which of one task's episodes are broken. What most of its best episodes share is skill, not a fault."""
    best = [each for each in entries if each.success]
    returns = [each.total_reward for each in entries if each.total_reward is not None]
    if not best and returns and np.ptp(returns):
        high = np.quantile(returns, 0.9)
        best = [each for each in entries if (each.total_reward or 0) >= high]
    for each in entries:
        each.is_broken = any(found.is_broken for found in each.findings)
    if sum(each.is_broken for each in best) > max(1, len(best) / 2):
        for each in best:
            each.is_broken = any(found.is_broken and not found.may_be_skill for found in each.findings)
    # If the review drops all the episodes that a session differed from, the fault lay in the dropped episodes.
    rest = [each for each in entries if each.is_kept is not False]
    if len(rest) >= min(len(entries), LEAST_SESSION) and all(each.is_left_out for each in rest):
        for each in rest:
            each.is_broken = False


def without_broken(episodes: Sequence[Episode], dimensions: Sequence[str]) -> tuple[list[Episode], list[str]]:
    """Screens one task's unstored episodes as training would. Returns those kept, and notices about the rest."""
    entries = [Entry.of("", Name("", number), each) for number, each in enumerate(episodes)]
    for finding in compare(episodes, dimensions, [0] * len(episodes)):
        entries[finding.episode].findings.append(finding)
    _judge(entries)
    notices = [f"episode {each.name.number} is left out: {each.why_left_out}" for each in entries if each.is_left_out]
    return [episode for episode, each in zip(episodes, entries, strict=True) if not each.is_left_out], notices


@lru_cache(2)
def _comparisons(store: "Store") -> dict[str, list[Finding]]:
    """Returns the findings so far by a digest of what was compared. No review changes them, so all screenings share."""
    saved = read_json(path) if (path := Path(f"{store.path}{FINDINGS}")).is_file() else {}
    return {key: list(starmap(Finding, found)) for key, found in saved.items()}


def save_findings(store: "Store") -> None:
    """Compares the store's episodes and writes the findings beside it, so that no later process compares them again."""
    list(Screened(store).all_entries())
    write_json(Path(f"{store.path}{FINDINGS}"), _comparisons(store))


class Screened:
    """Screens a store's episodes. The tasks in `apart` must not influence the verdicts on the others.

    With `latest`, only some tasks are examined, and of each only that many of its last episodes.
    """

    def __init__(
        self, store: "Store", review: Review = (), apart: Collection[str] = (), latest: Mapping[str, int] | None = None
    ) -> None:
        self.store, self._review, self._latest = store, review, latest or {}
        self.tasks = [task for task in store.tasks if not latest or task in latest]
        self._samples: list[Trajectories] = []
        sides = ({task: store.episodes(task) for task in self.tasks if (task in apart) == side} for side in (0, 1))
        self._groups = {task: group for side in sides for group in groups_of(side) for task in group}
        self._entries: dict[str, list[Entry]] = {}
        self._kept: dict[str, Trajectories] = {}
        # What a simulator gave us has no faults of recording.
        self._compares = store.provenance.get("source") != "collected"

    @cached_property
    def _named(self) -> tuple[dict[str, list[Name]], dict[Name, bool], dict[Name, bool]]:
        # A file also goes by the name that the notices of conversion give it.
        return (names := names_in(self.store)), *decisions(self._review, names, aliases_in(self.store))

    def _examine(self, group: Sequence[str]) -> None:
        (names, kept, succeeded), entries, episodes = self._named, list[Entry](), list[Episode]()
        for task in group:
            own = list(zip(names[task], self.store.load(task), strict=True))[-self._latest.get(task, 0) :]
            self._entries[task] = [Entry.of(task, name, episode) for name, episode in own]
            entries += self._entries[task]
            episodes += [episode for _, episode in own]
        # Dropped episodes are compared too, or a review line about one episode could change the fate of others.
        known = _comparisons(self.store)
        key = json_digest([self.dimensions, [(self.store.digest(task), len(self._entries[task])) for task in group]])
        if self._compares and key not in known:
            known[key] = compare(episodes, self.dimensions, [group.index(each.task) for each in entries])
        for finding in known.get(key, ()):
            entries[finding.episode].findings.append(finding)
        for each in entries:
            each.is_kept = kept.get(each.name)
        for task in group:
            _judge(self._entries[task])
        # The review's labels come after the verdicts, so that they change no other episode either.
        for each in entries:
            each.success = succeeded.get(each.name, each.success)
        sound = [episode for episode, each in zip(episodes, entries, strict=True) if not each.is_left_out]
        if sound and len(self._samples) < SAMPLED_GROUPS:
            self._samples.append(sample_of(sound))

    @property
    def dimensions(self) -> list[str]:
        states = self.store.observation_names
        return [*states, *(f"the action {name}" if name in states else name for name in self.store.action_names)]

    def entries(self, task: str) -> list[Entry]:
        if task not in self._entries:
            self._examine(self._groups[task])
        return self._entries[task]

    def is_empty(self, task: str) -> bool:
        names, kept, _ = self._named if self._review else ({}, {}, {})
        return False in map(kept.get, names.get(task, ())) and all(each.is_left_out for each in self.entries(task))

    def kept(self, task: str, columns: Mapping[str, np.ndarray] | None = None) -> Trajectories:
        """Returns the kept episodes with their labels. Any further `columns` cover the whole stored task."""
        if task not in self._kept:
            self._kept[task] = self._load_kept(task) if self._compares or self._review else self.store.load(task)
        data = self._kept[task]
        if not columns:
            return data
        if len(data) < self.store.episodes(task):
            rows = np.repeat([not e.is_left_out for e in self.entries(task)], [e.steps for e in self.entries(task)])
            columns = {name: values[rows] for name, values in columns.items()}
        return replace(data, columns={**data.columns, **columns})

    def _load_kept(self, task: str) -> Trajectories:
        entries = self.entries(task)
        data = self.store.load(task, kept := np.array([not each.is_left_out for each in entries]))
        # They keep their numbers, by which results name them.
        if not kept.all() and (data.episode_numbers < 0).all():
            data = replace(data, episode_numbers=np.flatnonzero(kept))
        return replace(data, success=np.array([-1 if e.success is None else e.success for e in entries], np.int8)[kept])

    def all_entries(self) -> Iterator[Entry]:
        return (each for task in self.tasks for each in self.entries(task))

    def _of_dimensions(self) -> Iterator[str]:
        tasks, states = self._samples, len(self.store.observation_names)
        for column, names in ("observations", self.dimensions[:states]), ("actions", self.dimensions[states:]):
            found = find_rotations(tasks, column=column, quaternions=column == "observations")
            for dims, words in (
                (sorted(found.turns), "an angle wraps around in {}"),
                (
                    [first + n for first, _ in found.quaternions for n in range(4)],
                    "a quaternion changes its sign in {}; training gives it one",
                ),
                (
                    list(jittering([task.columns[column] for task in tasks])),
                    "there is only jitter in {}, as of a locked joint; training does not magnify it",
                ),
            ):
                if dims:
                    yield words.format(_listed([names[dim] for dim in dims]))

    def warnings(self) -> list[str]:
        """Returns one warning for each kind of problem. An episode that the review file decides on gets none."""
        found: dict[tuple[bool, str, str], tuple[list[Name], list[Finding]]] = {}
        for entry in self.all_entries() if self._compares else ():
            for each in entry.chief if entry.is_kept is None else ():
                names, findings = found.setdefault((entry.is_broken, each.problem, each.camera), ([], []))
                names.append(entry.name)
                findings.append(each)
        lines = [
            f"{problem} in {_subjects(findings)}, unlike the rest: {in_words(names)} ({FATES[is_broken]}); "
            + findings[0].advice
            for (is_broken, problem, _), (names, findings) in sorted(found.items(), key=lambda item: not item[0][0])
        ]
        return [*lines, *(self._of_dimensions() if self._compares and self._samples else ())]

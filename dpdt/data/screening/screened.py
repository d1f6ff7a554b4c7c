"""Gives a store's episodes as training takes them: with the user's labels, and without those that are left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.frames import Frames
from dpdt.data.rotations import find_rotations
from dpdt.data.screening.comparing import LEAST_SESSION, Finding, compare, groups_of, sample_of
from dpdt.data.screening.review import Name, Review, aliases_in, decisions, in_words, names_in
from dpdt.data.spreads import jittering

if TYPE_CHECKING:
    from dpdt.data.reading import Store

MOST_SUBJECTS, SAMPLED_GROUPS = 4, 4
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
    is_kept: bool | None
    findings: list[Finding] = field(default_factory=list)
    is_broken: bool = False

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


def _judge(entries: Sequence[Entry], episodes: Sequence[Episode]) -> None:
    """Decides which of one task's episodes are broken. What most of its best episodes share is skill, not a fault.

    The outcomes are the files' own, so that a label in the review file changes no other episode.
    """
    best = [entry for entry, episode in zip(entries, episodes, strict=True) if episode.success]
    returns = [each.total_reward for each in entries if each.total_reward is not None]
    if not best and returns and np.ptp(returns):
        high = np.quantile(returns, 0.9)
        best = [each for each in entries if (each.total_reward or 0) >= high]
    for each in entries:
        each.is_broken = any(found.is_broken for found in each.findings)
    if sum(each.is_broken for each in best) > max(1, len(best) / 2):
        for each in best:
            each.is_broken = any(found.is_broken and not found.kind.may_be_skill for found in each.findings)
    # If the review drops all the episodes that a session differed from, the fault lay in the dropped episodes.
    rest = [each for each in entries if each.is_kept is not False]
    if len(rest) >= min(len(entries), LEAST_SESSION) and all(each.is_left_out for each in rest):
        for each in rest:
            each.is_broken = False


def without_broken(episodes: Sequence[Episode], dimensions: Sequence[str]) -> tuple[list[Episode], list[str]]:
    """Screens one task's unstored episodes as training would. Returns those kept, and notices about the rest."""
    totals = [None if each.rewards is None else float(each.rewards.sum()) for each in episodes]
    entries = [Entry("", Name("", n), len(e), e.success, totals[n], None) for n, e in enumerate(episodes)]
    for finding in compare(episodes, dimensions, [0] * len(episodes)):
        entries[finding.episode].findings.append(finding)
    _judge(entries, episodes)
    notices = [f"episode {each.name.number} is left out: {each.why_left_out}" for each in entries if each.is_left_out]
    return [episode for episode, each in zip(episodes, entries, strict=True) if not each.is_left_out], notices


class Screened:
    """Screens a store's episodes. The tasks in `apart` must not influence the verdicts on the others.

    With `latest`, only the given last episodes of some tasks are examined. All but their images are in memory.
    """

    def __init__(
        self,
        store: "Store",
        review: Review = (),
        apart: Collection[str] = (),
        latest: Mapping[str, Sequence[Episode]] | None = None,
    ) -> None:
        self.store, self._review, self._latest = store, review, latest or {}
        self.tasks = [task for task in store.tasks if not latest or task in latest]
        self._samples: list[Trajectories] = []
        sides = ({task: store.episodes(task) for task in self.tasks if (task in apart) == side} for side in (0, 1))
        self._groups = {task: group for side in sides for group in groups_of(side) for task in group}
        self._entries: dict[str, list[Entry]] = {}
        # What a simulator gave us has no faults of recording.
        self._compares = store.provenance.get("source") != "collected"

    @cached_property
    def _named(self) -> tuple[dict[str, list[Name]], dict[Name, bool], dict[Name, bool]]:
        # A file also goes by the name that the notices of conversion give it.
        return (names := names_in(self.store)), *decisions(self._review, names, aliases_in(self.store))

    def _episodes(self, task: str) -> Sequence[Episode]:
        if task not in self._latest:
            return list(self.store.load(task))
        episodes, archives = self._latest[task], self.store.archives(task)
        return [
            replace(each, images={name: Frames(own[place], range(len(each))) for name, own in archives.items()})
            if archives
            else each
            for place, each in enumerate(episodes, -len(episodes))
        ]

    def _examine(self, group: Sequence[str]) -> None:
        names, kept, succeeded = self._named
        compared: list[tuple[Entry, Episode, int]] = []
        for number, task in enumerate(group):
            self._entries[task], own = [], self._episodes(task)
            for name, episode in zip(names[task][-len(own) :], own, strict=True):
                earned = None if episode.rewards is None else float(episode.rewards.sum(dtype=np.float64))
                entry = Entry(task, name, len(episode), succeeded.get(name, episode.success), earned, kept.get(name))
                self._entries[task].append(entry)
                compared.append((entry, episode, number))
        # Dropped episodes are compared too, or a review line about one episode could change the fate of others.
        if self._compares:
            entries, episodes, tasks = zip(*compared, strict=True)
            for finding in compare(episodes, self.dimensions, tasks):
                entries[finding.episode].findings.append(finding)
        for task in group:
            _judge(self._entries[task], [episode for entry, episode, _ in compared if entry.task == task])
        if len(self._samples) < SAMPLED_GROUPS and (sound := [e for entry, e, _ in compared if not entry.is_left_out]):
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

    def kept(self, task: str, data: Trajectories) -> Trajectories:
        """Returns the kept episodes with their labels. `data` is the whole stored task, with any further columns."""
        if not (self._compares or self._review):
            return data
        entries = self.entries(task)
        data = replace(data, success=np.array([-1 if e.success is None else e.success for e in entries], np.int8))
        if not any(each.is_left_out for each in entries):
            return data
        # They keep their numbers, by which results name them.
        if (data.episode_numbers < 0).all():
            data = replace(data, episode_numbers=np.arange(len(data)))
        return Trajectories.of(episode for episode, each in zip(data, entries, strict=True) if not each.is_left_out)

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
            + findings[0].kind.advice
            for (is_broken, problem, _), (names, findings) in sorted(found.items(), key=lambda item: not item[0][0])
        ]
        return [*lines, *(self._of_dimensions() if self._compares and self._samples else ())]

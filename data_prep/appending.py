"""Grows a store by the episodes of a source that it lacks. Those that it has keep their places."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from data_prep.convert import convert, resumable_store
from data_prep.source import Account, Source, content_digest, summary_of
from data_prep.text import counted, listed, natural_order, one_line
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.held_out import places_of
from dpdt.data.reading import Store
from dpdt.errors import DpdtError

Keys = Counter[tuple[str, bytes]]


def _check_fits(source: Path, old: Store, account: Account) -> None:
    standard = account.standard
    for stored, given in (
        (old.observation_names, standard.observation_names),
        (old.action_names, standard.action_names),
    ):
        if given and given != stored:
            raise DpdtError(
                one_line(f"{source} has the dimensions {listed(given)}, but {old.path} has {listed(stored)}")
            )


def _file_notices(old: Store, account: Account, *, prune: bool) -> list[str]:
    earlier: dict[str, str] = old.provenance.get("contents", {})
    removed = [name for name in earlier if name not in account.digests]
    changed = [
        name
        for name, summary in earlier.items()
        if name in account.digests and summary_of(account.digests[name][: int(summary.split()[0])]) != summary
    ]
    fate = "were dropped" if prune else "stay in the store; --prune drops them"
    return [
        one_line(f"warning: {what}: {listed(names)}; their earlier episodes {fate}")
        for what, names in (("files have changed", changed), ("files are not in the source", removed))
        if names
    ]


def _append(
    source: Path, destination: Path, options: ReadOptions, cameras: Sequence[str] | None, prune: bool
) -> list[str]:
    old, offered = Store(destination), Keys()
    opened = Source([source], destination, options, list(old.cameras) if cameras is None else cameras)
    account = opened.read(lambda task, episode: offered.update([(task, content_digest(episode))]))
    _check_fits(source, old, account)
    stored = Keys((task, content_digest(episode)) for task in old.tasks for episode in old.load(task))
    added, dropped = offered - stored, stored - offered if prune else Keys()
    lines = [line for line in opened.lines(account) if not line.startswith("Stored")]
    lines += _file_notices(old, account, prune=prune)
    if not added and not dropped:
        return [*lines, f"Nothing is new; the store holds {counted(stored.total(), 'episode')}"]
    lines.append(
        f"Appended {counted(added.total(), 'episode')}{f' and dropped {dropped.total():,}' if dropped else ''}; "
        f"the store holds {(stored + added - dropped).total():,}"
    )
    with resumable_store([source], destination, options, overwrite=True) as writer:
        vacated: dict[str, list[int]] = {task: list(places) for task, places in old.vacated.items()}
        staying, reels, writer.reels = stored - dropped, writer.reels, replace(writer.reels, longest_side=None)
        for task in old.tasks:
            episodes, kept = list(old.load(task)), set()
            places = places_of(episodes, vacated.get(task, ()))
            for episode, place in zip(episodes, places, strict=True):
                if staying[key := (task, content_digest(episode))] > 0:
                    staying[key] -= 1
                    kept.add(place)
                    writer.add(task, episode)
            vacated[task] = sorted({*vacated.get(task, ()), *places} - kept) if kept else []
        writer.reels, known = reels, stored - dropped

        def add_if_new(task: str, episode: Episode) -> None:
            known[key := (task, content_digest(episode))] -= 1
            if known[key] < 0:
                writer.add(task, episode)

        opened.read(add_if_new)
        provenance = opened.provenance(account)
        if not prune:
            for part in ("files", "formats", "notices"):
                provenance[part] = list(dict.fromkeys([*old.provenance.get(part, ()), *provenance.get(part, ())]))
            provenance = (
                old.provenance | provenance | {"contents": old.provenance.get("contents", {}) | provenance["contents"]}
            )
        writer.provenance = provenance | {"vacated": {task: places for task, places in vacated.items() if places}}
        writer.observation_names, writer.action_names = old.observation_names, old.action_names
        writer.sort_tasks(natural_order)
    return lines


def append(
    source: Path, destination: Path, options: ReadOptions, *, cameras: Sequence[str] | None = None, prune: bool = False
) -> list[str]:
    """With `prune`, episodes that the source no longer holds are dropped. The lines say what was read and done."""
    # Of two appends at once, the later would otherwise lose the earlier's episodes.
    with FileLock(destination.with_name(f".{destination.name}.lock")):
        if not destination.exists():
            return convert(source, destination, options, cameras=cameras)
        return _append(source, destination, options, cameras, prune)

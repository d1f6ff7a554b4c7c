"""Reads dpdt's own formats as sources: a store, which is verified, and what `dpdt host --record` wrote."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.formats.base import Episodes, Reading
from data_prep.formats.fields import chosen_cameras
from data_prep.text import listed
from dpdt.data.controllers import CONTROLLERS
from dpdt.data.episodes import Episode
from dpdt.data.reading import Store
from dpdt.data.recording import is_recording, logs_in, read_log
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.data.screening.review import names_in
from dpdt.errors import DpdtError

OPTIONS = {"format", "task", "skip_bad", "rate", "image_size", "state_kinds", "action_kinds"}
# What an export needs to match the LeRobot dataset that a store came from.
LEROBOT = "lerobot"
STATED = ("rate", "reference_returns", "action_bounds", "action_kinds", INTEGER_ACTIONS, LEROBOT, CONTROLLERS)


def recognises(path: Path, _head: bytes) -> bool:
    """Recognises any Zarr group, so that another program's is refused as a whole and not a chunk at a time."""
    return (path / "zarr.json").is_file()


def _real_names(field: str, names: Sequence[str]) -> list[str] | None:
    """Returns the names, or None if they are a store's numbered placeholders, which agree with any names."""
    return None if list(names) == [f"{field}_{index}" for index in range(len(names))] else list(names)


def given_names(store: Store) -> tuple[list[str] | None, list[str] | None]:
    return _real_names("observation", store.observation_names), _real_names("action", store.action_names)


def _refuse_options(reading: Reading, what: str) -> None:
    if given := reading.options.model_dump(exclude_defaults=True, exclude=OPTIONS):
        flag = "--" + next(iter(given)).replace("_", "-")
        raise DpdtError(f"{flag} does not apply to {what}, whose episodes are already defined; leave it out")


def _as_recorded(episode: Episode, reading: Reading) -> Episode:
    """Counts an episode that needs no cutting, and returns it with the chosen cameras."""
    reading.rows += len(episode)
    reading.endings["as recorded"] += 1
    cameras = chosen_cameras(episode.images, reading)
    return replace(episode, images={name: episode.images[key] for name, key in cameras.items()})


def read(path: Path, reading: Reading) -> Episodes:
    _refuse_options(reading, "a store")
    store = Store(path)
    reading.observation_names, reading.action_names = given_names(store)
    reading.stated = {key: store.provenance[key] for key in STATED if key in store.provenance}
    for task, names in names_in(store).items():
        for episode, name in zip(store.load(task), names, strict=True):
            reading.within = "" if [name.where] == store.tasks else name.where
            yield task, _as_recorded(episode, reading)


def holds_recording(path: Path, _head: bytes) -> bool:
    return is_recording(path)


def read_recording(path: Path, reading: Reading) -> Episodes:
    _refuse_options(reading, "a recording")
    policies = Counter[str]()
    for log in logs_in(path):
        if not (recorded := read_log(log)):
            continue
        header, episode, reading.within = recorded.header, replace(recorded.episode, number=0), log.stem
        names = _real_names("observation", header["observation_names"]), _real_names("action", header["action_names"])
        if policies and names != (reading.observation_names, reading.action_names):
            raise DpdtError("it holds episodes of robots with different dimensions; record each into its own folder")
        reading.observation_names, reading.action_names = names
        reading.stated = {"rate": header["rate"]} if header["rate"] else {}
        policies[header["policy"]] += 1
        yield header["task"], _as_recorded(episode, reading)
    reading.note(f"Episodes by policy: {listed([f'{name} ({count:,})' for name, count in policies.items()])}")

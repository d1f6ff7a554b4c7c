"""Reads a store as a source, so that it is verified and then copied or joined with others."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.formats.base import Episodes, Reading
from data_prep.formats.fields import chosen_cameras
from dpdt.data.reading import Store
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.data.screening.review import names_in
from dpdt.errors import DpdtError

OPTIONS = {"format", "task", "skip_bad", "rate", "image_size", "state_kinds", "action_kinds"}
STATED = ("rate", "reference_returns", "action_bounds", "action_kinds", INTEGER_ACTIONS)


def recognises(path: Path, _head: bytes) -> bool:
    """Recognises any Zarr group, so that another program's is refused as a whole and not a chunk at a time."""
    return (path / "zarr.json").is_file()


def real_names(field: str, names: Sequence[str]) -> list[str] | None:
    """Returns the names, or None if they are a store's numbered placeholders, which agree with any names."""
    return None if list(names) == [f"{field}_{index}" for index in range(len(names))] else list(names)


def given_names(store: Store) -> tuple[list[str] | None, list[str] | None]:
    return real_names("observation", store.observation_names), real_names("action", store.action_names)


def refuse_options(reading: Reading, what: str) -> None:
    if given := reading.options.model_dump(exclude_defaults=True, exclude=OPTIONS):
        flag = "--" + next(iter(given)).replace("_", "-")
        raise DpdtError(f"{flag} does not apply to {what}, whose episodes are already defined; leave it out")


def read(path: Path, reading: Reading) -> Episodes:
    refuse_options(reading, "a store")
    store = Store(path)
    reading.observation_names, reading.action_names = given_names(store)
    reading.stated = {key: store.provenance[key] for key in STATED if key in store.provenance}
    cameras = chosen_cameras(store.cameras, reading)
    for task, names in names_in(store).items():
        for episode, name in zip(store.load(task), names, strict=True):
            reading.within = "" if [name.where] == store.tasks else name.where
            reading.rows += len(episode)
            reading.endings["as recorded"] += 1
            yield task, replace(episode, images={name: episode.images[key] for name, key in cameras.items()})

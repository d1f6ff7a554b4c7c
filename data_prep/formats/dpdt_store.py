"""A store as a source: verified, then copied or joined with others."""

from dataclasses import replace
from pathlib import Path

from data_prep.formats.base import Episodes, Reading
from data_prep.formats.fields import chosen_cameras
from dpdt.data.reading import Store
from dpdt.data.store import is_store
from dpdt.errors import DpdtError

STATED = ("rate", "reference_returns", "action_bounds")


def recognises(path: Path, _head: bytes) -> bool:
    return is_store(path)


def read(path: Path, reading: Reading) -> Episodes:
    given = reading.options.model_dump(exclude_defaults=True, exclude={"format", "task", "skip_bad", "image_size"})
    if given:
        flag = "--" + next(iter(given)).replace("_", "-")
        raise DpdtError(f"{flag} does not apply to a store, whose episodes are settled; leave it out")
    store = Store(path)
    for field in ("observation", "action"):
        # A store numbers the dimensions that had no names, and those agree with any.
        if (names := getattr(store, f"{field}_names")) != [f"{field}_{index}" for index in range(len(names))]:
            setattr(reading, f"{field}_names", names)
    reading.stated = {key: store.provenance[key] for key in STATED if key in store.provenance}
    cameras = chosen_cameras(store.cameras, reading)
    for task in store.tasks:
        for episode in store.load(task):
            reading.rows += len(episode)
            reading.endings["as recorded"] += 1
            yield task, replace(episode, images={name: episode.images[key] for name, key in cameras.items()})

"""Reads the episodes that `dpdt host --record` wrote."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from data_prep.formats.base import Episodes, Reading
from data_prep.formats.dpdt_store import real_names, refuse_options
from data_prep.formats.fields import chosen_cameras
from data_prep.text import listed
from dpdt.data.recording import is_recording, logs_in, read_log
from dpdt.errors import DpdtError


def recognises(path: Path, _head: bytes) -> bool:
    return is_recording(path)


def read(path: Path, reading: Reading) -> Episodes:
    refuse_options(reading, "a recording")
    policies = Counter[str]()
    for log in logs_in(path):
        if not (recorded := read_log(log)):
            continue
        header, episode, reading.within = recorded.header, replace(recorded.episode, number=0), log.stem
        names = real_names("observation", header["observation_names"]), real_names("action", header["action_names"])
        if policies and names != (reading.observation_names, reading.action_names):
            raise DpdtError("it holds episodes of robots with different dimensions; record each into its own folder")
        reading.observation_names, reading.action_names = names
        reading.stated = {"rate": header["rate"]} if header["rate"] else {}
        reading.rows += len(episode)
        reading.endings["as recorded"] += 1
        policies[header["policy"]] += 1
        cameras = chosen_cameras(episode.images, reading)
        yield header["task"], replace(episode, images={name: episode.images[key] for name, key in cameras.items()})
    reading.note(f"Episodes by policy: {listed([f'{name} ({count:,})' for name, count in policies.items()])}")

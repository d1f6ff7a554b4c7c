"""Prompt-DT and Decision Transformer pickles: a list of episodes, each a dict of arrays."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.formats.arrays import Allowance, read_episode_list
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.unpickling import PICKLE, PICKLED_DICT, unpickle
from dpdt.errors import DpdtError

FILE_NAME = re.compile(r"(.+?-\d+)(-prompt)?([-_](expert|medium|random|mixed|replay))+", re.IGNORECASE)


def recognises(_path: Path, head: bytes) -> bool:
    return bool(PICKLE.match(head)) and not PICKLED_DICT.match(head)


def read(path: Path, reading: Reading) -> Episodes:
    records = unpickle(path.read_bytes())
    if not isinstance(records, list | tuple | np.ndarray) or getattr(records, "ndim", 1) != 1:
        raise DpdtError("the pickle is not a list of episodes; save a list of dicts of arrays")
    named, allowance = FILE_NAME.fullmatch(path.stem), Allowance(path.stat().st_size)
    episodes = list(read_episode_list(list(records), reading, allowance, task_key=None if named else "task"))
    # Prompt-DT sets `terminals` at the time limit too, which only the longest episodes can have reached.
    time_limit = max((len(episode) for _, episode in episodes), default=0)
    for task, episode in episodes:
        if named and episode.terminated and len(episode) == time_limit and not reading.options.terminated_key:
            reading.note(f"End flags at step {time_limit:,} were stored as truncations: it is the time limit")
            episode = replace(episode, terminated=False)
        yield task or (named[1] if named else None), episode


FORMAT = Format(recognises, read)

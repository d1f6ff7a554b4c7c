"""Meta-DT pickles: one dict of flat arrays a task, in `dataset_task_<i>.pkl`."""

import re
from pathlib import Path

from data_prep.formats.arrays import Allowance, flattened, read_arrays
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.unpickling import PICKLED_DICT, unpickle
from dpdt.errors import DpdtError

FILE_NAME = re.compile(r"dataset_(task_\d+)", re.IGNORECASE)


def recognises(_path: Path, head: bytes) -> bool:
    return bool(PICKLED_DICT.match(head))


def read(path: Path, reading: Reading) -> Episodes:
    arrays = unpickle(path.read_bytes())
    if not isinstance(arrays, dict):
        raise DpdtError("the pickle is not a dict of arrays; for a list of episodes give --format prompt_dt")
    named = FILE_NAME.fullmatch(path.stem)
    for task, episode in read_arrays(flattened(arrays), reading, Allowance(path.stat().st_size)):
        yield task or (named[1] if named else None), episode


FORMAT = Format(recognises, read)

"""Which of a file's cameras are kept, and under what names."""

import re
from collections.abc import Iterable, Sequence

from data_prep.formats.base import Reading
from data_prep.formats.names import listed, plain
from dpdt.errors import DpdtError

WITHOUT = "or give --cameras none"


def is_rgb(row: Sequence[int]) -> bool:
    return len(row) == 3 and 3 in (row[0], row[2]) and min(row) > 1


def _slug(text: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "_", plain(text)).strip("_")
    return slug if slug[:1].isalpha() and slug not in ("state", "task") else f"camera_{slug}".rstrip("_")


def chosen_cameras(keys: Iterable[str], reading: Reading) -> dict[str, str]:
    """By name, the field of each. A name is the field's last part, where those differ."""
    fields = list(keys)
    named = {_slug(re.split(r"[./]", key)[-1]): key for key in fields}
    if len(named) < len(fields):
        named = {_slug(key): key for key in fields}
    if reading.cameras is None:
        return named
    for name in reading.cameras:
        if name not in named:
            raise DpdtError(f"it has no camera {name!r}; its cameras are {listed(named) or 'none'}")
    return {name: named[name] for name in reading.cameras}

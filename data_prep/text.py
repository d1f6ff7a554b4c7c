"""Comparing, ordering and printing the names that users gave to files, fields and tasks."""

import re
import unicodedata
from collections.abc import Iterable

from dpdt.config.schema import ReadOptions

WHOLE_NUMBER = re.compile(r"-?\d{1,15}\.\d*(e[-+]?\d{1,2})?|-?\de[-+]\d{1,2}", re.IGNORECASE)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `task_2` before `task_10`."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def plain(name: str) -> str:
    """`Obs 0 ` and `obs_0` are one name."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def label(value: object) -> str:
    """A task's or an episode's name as text; `3.0` is `3`."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    # Fixed-width exports pad with NULs.
    text = unicodedata.normalize("NFC", text).rstrip("\0").strip()
    if WHOLE_NUMBER.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = [name[:80] for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def one_line(text: str) -> str:
    """Names come from users' files, and must not move the cursor or start a new line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def with_keys(text: str) -> str:
    """The readers' advice names flags, for which a project has keys in params.yaml."""
    keys = {f"--{key.replace('_', '-')}": f"data.read.{key}" for key in ReadOptions.model_fields}
    keys |= {"--cameras none": "vision.cameras: []", "--cameras": "vision.cameras"}
    return re.sub(rf"(?<= )({'|'.join(keys)})(?![\w-])", lambda flag: keys[flag[0]], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

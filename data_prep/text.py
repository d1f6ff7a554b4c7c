"""Compares, orders and prints the names that users gave to files, fields and tasks."""

import re
import unicodedata
from collections.abc import Iterable

from dpdt.config.schema import ReadOptions

WHOLE_NUMBER = re.compile(r"-?\d{1,15}\.\d*(e[-+]?\d{1,2})?|-?\de[-+]\d{1,2}", re.IGNORECASE)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Returns a sort key that puts `task_2` before `task_10`."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def plain(name: str) -> str:
    """Normalises a name's case, spaces and hyphens, so that `Obs 0 ` and `obs_0` are the same."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def label(value: object) -> str:
    """Returns a task's or an episode's name as text, in which `3.0` becomes `3`."""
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
    """Escapes unprintable characters, so that names from users' files cannot move the cursor or start a new line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def with_keys(text: str) -> str:
    """Replaces the command-line flags in a reader's advice with the matching keys of params.yaml."""
    keys = {f"--{key.replace('_', '-')}": f"data.read.{key}" for key in ReadOptions.model_fields}
    keys |= {"--cameras none": "vision.cameras: []", "--cameras": "vision.cameras"}
    return re.sub(rf"(?<= )({'|'.join(keys)})(?![\w-])", lambda flag: keys[flag[0]], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Finding the data in a folder, and the task that a path stands for."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from data_prep.formats import FORMATS
from data_prep.formats.names import label, natural_order

NOT_DATA_NAMES = re.compile(
    r"(readme|licen[cs]e|notice|changelog|citation)(\.\w+)?|makefile|thumbs\.db|desktop\.ini", re.IGNORECASE
)
NOT_DATA_SUFFIXES = re.compile(
    r"\.(md|rst|txt|pdf|html|log|json|ya?ml|toml|ini|cfg|xml|py|ipynb|sh|dvc|lock|md5|sha256"
    r"|png|jpe?g|gif|svg|mp4|avi|mov|mkv|webm|tmp|bak|part|crdownload)",
    re.IGNORECASE,
)
HIDDEN = (".", "~$", "__MACOSX", "__pycache__", "_SUCCESS")

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_DATES = (
    rf"{_YEAR}[-_./]{_MONTH}[-_./]{_DAY}",
    rf"{_DAY}[-_.]{_DAY}[-_.]{_YEAR}",
    rf"{_YEAR}(?:0[1-9]|1[0-2])[0-3]\d",
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2]|W[0-5]\d)",
    rf"{_YEAR}(?=/)",
)
# Four digits as a whole name are more often a count than a time of day.
_TIME = r"(?!/\d{4}(?!\d))[T_ /-]?[0-2]\d[-:_.h]?[0-5]\d(?:[-:_.]?[0-5]\d(?:\.\d+)?)?Z?"
DATE = re.compile(rf"[-_ ]*(?:date=)?(?<![0-9])(?:{'|'.join(_DATES)})(?:{_TIME})?(?![0-9])")


def is_dataset_folder(path: Path) -> bool:
    return any(entry.is_folder and entry.recognises(path, b"") for entry in FORMATS.values())


def looks_like_data(path: Path) -> bool:
    return path.is_dir() or not (NOT_DATA_NAMES.fullmatch(path.name) or NOT_DATA_SUFFIXES.fullmatch(path.suffix))


def entries_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Files and dataset folders, in natural order. Links are followed, each folder once."""
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: natural_order(path.name)):
        if path.name.startswith(HIDDEN) or (path.is_dir() and path.resolve() in visited):
            continue
        if path.is_dir() and not is_dataset_folder(path):
            yield from entries_under(path, visited)
        else:
            yield path


def task_of(relative: PurePath, folder_name: str) -> str:
    """The first name on the way down to the file that is left once dates are taken out."""
    undated = DATE.sub(lambda date: "/" if "/" in date[0] else "", relative.with_suffix("").as_posix())
    *folders, file = [label(name.strip("-_. ")) for name in undated.split("/")]
    # A bare number counts a task's files.
    names = [*folders, "" if file.isdigit() else file, label(DATE.sub("", folder_name).strip("-_. "))]
    return next(filter(None, names), "task")

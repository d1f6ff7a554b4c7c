"""The files and dataset folders of a conversion: finding them, reading them, and checking that they agree."""

import errno
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from data_prep.formats import FORMATS
from data_prep.formats.base import Reading, file_version, first_bytes
from data_prep.text import label, natural_order, one_line
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.store import Layout
from dpdt.errors import DpdtError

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


@dataclass
class Input:
    path: Path
    name: str
    default_task: str
    format: str = "data"

    def episodes(self, reading: Reading) -> Iterator[tuple[str, Episode]]:
        with self.faults():
            self.format = self._format(reading.options.format)
            reading.version = file_version(self.path) if self.path.is_file() else None
            for task, episode in FORMATS[self.format].read(self.path, reading):
                yield reading.options.task or task or self.default_task, episode
            if reading.rows == 0:
                raise DpdtError("it holds no episodes; record it again or remove it")

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except DpdtError as error:
            raise self.fault(str(error)) from error
        except MemoryError as error:
            raise self.fault("it does not fit in memory; split it, or save it as HDF5 or Parquet") from error
        except PermissionError as error:
            raise self.fault("permission to read it was denied; change its permissions") from error
        except Exception as error:  # the libraries share no error type for a damaged file
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            remedy = "save it as UTF-8 CSV" if self.format == "csv" else "copy or write it again"
            raise self.fault(
                f"it cannot be read as {self.format}, so it is cut short, damaged or in another format "
                f"({cause}); {remedy}"
            ) from error

    def fault(self, problem: str) -> DpdtError:
        return DpdtError(one_line(problem if problem.startswith(str(self.path)) else f"{self.path}: {problem}"))

    def _format(self, asked: str) -> str:
        is_folder = self.path.is_dir()
        head = b"" if is_folder else first_bytes(self.path)
        if asked != "auto":
            if FORMATS[asked].is_folder != is_folder:
                kind = "dataset's folder" if FORMATS[asked].is_folder else "file"
                raise DpdtError(f"--format {asked} reads a {kind}; name one, or leave --format out")
            return asked
        for name, entry in FORMATS.items():
            if entry.is_folder == is_folder and entry.recognises(self.path, head):
                return name
        raise DpdtError(
            f"its format is not recognised; unpack it if it is compressed, give --format "
            f"({', '.join(FORMATS)}), or pass over it with --skip-bad"
        )


@dataclass
class Standard:
    """What every input of a store must share, as the first to be read set it."""

    origin: str = ""
    layout: Layout | None = None
    observation_names: list[str] | None = None
    action_names: list[str] | None = None

    def check_layout(self, source: Input, layout: Layout) -> None:
        if self.layout is None:
            self.origin, self.layout = source.name, layout
        if layout != self.layout:
            flags = "--cameras" if layout.shapes == self.layout.shapes else "--state-keys and --action-keys"
            raise source.fault(
                f"it has {layout}, but {self.origin} begins with {self.layout}; "
                f"convert them apart, or choose the same fields with {flags}"
            )

    def check_names(self, source: Input, reading: Reading) -> None:
        for field in ("observation_names", "action_names"):
            known, found = getattr(self, field), getattr(reading, field)
            if known and found and known != found:
                ours, theirs = next(pair for pair in zip(found, known, strict=True) if pair[0] != pair[1])
                raise source.fault(
                    f"it has the dimension {ours!r} where {self.origin} has {theirs!r}; "
                    "name them alike, or convert them apart"
                )
            setattr(self, field, known or found)


def sound_inputs(
    inputs: list[Input], options: ReadOptions, cameras: Sequence[str] | None
) -> tuple[list[Input], list[str]]:
    """Read everything once without writing, since a file may turn out bad after its first episodes."""
    read, problems = [], {}
    for source in inputs:
        own, reading = Standard(), Reading(options, cameras)
        try:
            for _task, episode in source.episodes(reading):
                own.check_layout(source, Layout.of(episode))
        except DpdtError as error:
            problems[source.name] = str(error)
        else:
            own.check_names(source, reading)
            read.append((source, own, reading))
    if not read:
        raise DpdtError(f"no file could be read; the first fault is in {next(iter(problems.values()))}")
    # The commonest layout is the standard, so that one odd file at the front does not shut out the rest.
    kinds = [str((own.layout, own.observation_names, own.action_names)) for _, own, _ in read]
    standard = replace(read[kinds.index(Counter(kinds).most_common(1)[0][0])][1])
    for source, own, reading in read:
        assert own.layout is not None
        try:
            standard.check_layout(source, own.layout)
            standard.check_names(source, reading)
        except DpdtError as error:
            problems[source.name] = str(error)
    sound = [source for source in inputs if source.name not in problems]
    return sound, [problems[source.name] for source in inputs if source.name in problems]

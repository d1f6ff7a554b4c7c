"""Finds and reads the files and dataset folders of a conversion."""

import errno
import os
import re
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath

from data_prep import d4rl
from data_prep.formats import FORMATS
from data_prep.formats.base import Allowance, Reading, file_version, first_bytes, stamp
from data_prep.formats.dpdt_store import OPTIONS
from data_prep.mixing import weighted
from data_prep.text import label, listed, natural_order, one_line
from dpdt.config.schema import ReadOptions
from dpdt.data.columns import COLUMNS
from dpdt.data.episodes import Episode
from dpdt.data.recording import LOG, OUTCOME, is_recording
from dpdt.data.store import is_store
from dpdt.errors import DpdtError
from dpdt.files import json_digest
from dpdt.limits import FILE_BYTES, check_limit

NOT_DATA_NAMES = re.compile(
    r"(readme|licen[cs]e|notice|changelog|citation)(\.\w+)?|makefile|thumbs\.db|desktop\.ini", re.IGNORECASE
)
NOT_DATA_SUFFIXES = re.compile(
    r"\.(md|rst|txt|pdf|html|log|json|ya?ml|toml|ini|cfg|xml|py|ipynb|sh|dvc|lock|md5|sha256"
    r"|png|jpe?g|gif|svg|mp4|avi|mov|mkv|webm|onnx|tmp|bak|part|crdownload)",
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
    """Returns whether the whole folder is one dataset. A recording is not: it may share its folder with other data."""
    return any(each.is_folder and each.recognises(path, b"") for name, each in FORMATS.items() if name != "recording")


def _is_checkpoint(path: Path) -> bool:
    return (path / "checkpoint.json").is_file() and (path / "model.safetensors").is_file()


def looks_like_data(path: Path) -> bool:
    if path.is_dir():
        return not _is_checkpoint(path)
    return not (NOT_DATA_NAMES.fullmatch(path.name) or NOT_DATA_SUFFIXES.fullmatch(path.suffix))


def entries_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yields files, dataset folders and recordings in natural order. Links are followed, each folder only once."""
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: natural_order(path.name)):
        if (
            path.name.startswith(HIDDEN)
            or path.suffix in (LOG, OUTCOME)
            or (path.is_dir() and path.resolve() in visited)
        ):
            continue
        if path.is_dir() and not is_dataset_folder(path) and not _is_checkpoint(path):
            yield from entries_under(path, visited)
        else:
            yield path
    if is_recording(folder):
        yield folder


def task_of(relative: PurePath, folder_name: str) -> str:
    """Returns a file's default task: the first name in its path that is not empty once dates are removed."""
    undated = DATE.sub(lambda date: "/" if "/" in date[0] else "", relative.with_suffix("").as_posix())
    *folders, file = [label(name.strip("-_. ")) for name in undated.split("/")]
    # A file name that is a bare number only counts a task's files.
    names = [*folders, "" if file.isdigit() else file, label(DATE.sub("", folder_name).strip("-_. "))]
    return next(filter(None, names), "task")


@dataclass
class Input:
    path: Path
    name: str
    default_task: str
    # What its episodes are called, if not by `name`.
    called: str = ""
    format: str = "data"
    # Whether it is read together with other data, for which some of the options may be meant.
    has_company: bool = False
    # Which of several sources holds it, and that source's weight if the sources are weighted.
    source: str = ""
    weight: float | None = None

    def episodes(self, reading: Reading) -> Iterator[tuple[str, Episode]]:
        with self.faults():
            self.format = self._format(reading.options.format)
            drops_rewards = (reading.options.reward_key or "").lower() == "none"
            if self.format in ("store", "recording") and self.has_company:
                # The other options are for the files beside it.
                reading.options = ReadOptions(**reading.options.model_dump(include=OPTIONS))
            reading.version = partial(file_version, self.path) if self.path.is_file() else None
            reading.allowance = Allowance(sum(file.stat().st_size for file in self._files()))
            for place, (task, episode) in enumerate(FORMATS[self.format].read(self.path, reading)):
                # Counted here, in the file's order, since a store sorts the episodes by task.
                if episode.number is None and self.format != "store":
                    episode = replace(episode, number=place)
                episode = replace(episode, rewards=None) if drops_rewards else episode
                yield (
                    reading.options.task or task or self.default_task,
                    weighted(episode, self.weight) if self.weight else episode,
                )
            if reading.rows == 0:
                raise DpdtError("it holds no episodes; record it again or remove it")

    def _files(self) -> list[Path]:
        found, visited = [self.path], set()
        for folder, subfolders, names in os.walk(self.path, followlinks=True):
            visited.add(Path(folder).resolve())
            unseen = (name for name in sorted(subfolders) if Path(folder, name).resolve() not in visited)
            subfolders[:] = [name for name in unseen if not name.startswith(HIDDEN)]
            found += [Path(folder, name) for name in names if not name.startswith(HIDDEN)]
        return sorted(filter(Path.is_file, found))

    def stamps(self) -> list[tuple[int, ...]]:
        with self.faults():
            return [stamp(file) for file in self._files()]

    def digest(self, cameras: Sequence[str] | None) -> str:
        """Returns a digest of all that decides the input's episodes except the options."""
        with self.faults():
            files = [file for file in self._files() if cameras is None or cameras or file.suffix != ".mp4"]
            for file in files:
                check_limit(f"the size in bytes of {file.name}", file.stat().st_size, FILE_BYTES)
            names = [file.relative_to(self.path).as_posix() for file in files]
            return json_digest([self.name, self.default_task, list(COLUMNS), names, file_version(*files), self.weight])

    def digest_if_readable(self, cameras: Sequence[str] | None) -> str:
        """Returns the digest, or else "", which matches no record. The reader reports any file that it needs."""
        with suppress(DpdtError):
            return self.digest(cameras)
        return ""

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
            is_ours = Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(Path(__file__).parent)
            if is_ours and isinstance(error, TypeError | AttributeError | LookupError):
                raise self.fault(
                    f"the {self.format} reader met something that it does not know ({type(error).__name__}: {cause}); "
                    "if the file opens in its own tools, this is a fault of dpdt's"
                ) from error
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
        if is_recording(self.path):
            if is_dataset_folder(self.path):
                raise DpdtError(f"it holds a recording among a dataset's files; move the {LOG} and {OUTCOME} files out")
            return "recording"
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


def _name_of(source: Path) -> str:
    """Returns the source's name. Only a folder is resolved: it may be `.`, while a file may link into a cache."""
    return source.resolve().name if source.is_dir() else source.name


def _inputs_in(source: Path, destination: Path) -> tuple[list[Input], list[str]]:
    if not source.exists():
        if not d4rl.NAME.fullmatch(str(source)):
            raise DpdtError(f"{source} does not exist; give a file, a folder or a D4RL dataset's name")
        path = d4rl.fetch(str(source))
        return [Input(path, path.name, str(source))], []
    if destination.resolve() in source.resolve().parents:
        raise DpdtError(f"{destination} holds the source, so it cannot be the store; choose another path")
    if source.is_dir() and not is_dataset_folder(source):
        folder, paths = source, list(entries_under(source, {destination.resolve()}))
        not_data = [path.relative_to(source).as_posix() for path in paths if not looks_like_data(path)]
        paths = list(filter(looks_like_data, paths))
    else:
        folder, paths, not_data = source.parent, [source], []
    if not paths:
        found = f" (only {listed(not_data, 5)})" if not_data else ""
        raise DpdtError(one_line(f"{source} holds no data files{found}; add some, or name a file itself"))
    inputs, is_mixed = [], not all(is_store(path) or is_recording(path) for path in paths)
    for path in paths:
        relative = path.relative_to(folder)
        # A dataset folder given by itself may be called anything, `.` included.
        name = relative if path != source or path.is_file() else Path("dataset")
        called = "" if name == relative else _name_of(source)
        inputs.append(Input(path, name.as_posix(), task_of(name, folder.resolve().name), called, has_company=is_mixed))
    return inputs, not_data


def find_inputs(
    sources: Sequence[Path], destination: Path, weights: Sequence[float] = ()
) -> tuple[list[Input], list[str]]:
    """Returns the inputs, and the names of files that are not data. A `destination` within a source is skipped."""
    if len(sources) == 1:
        return _inputs_in(sources[0], destination)
    if not sources:
        raise DpdtError("there is nothing to read; give a file or a folder")
    inputs, not_data, names = [], [], list(map(_name_of, sources))
    for place, source in enumerate(sources):
        found, others = _inputs_in(source, destination)
        name = names[place] if names.count(names[place]) == 1 else f"{place + 1}/{names[place]}"
        weight = weights[place] if len(set(weights)) > 1 else None
        for each in found:
            called = name if each.path == source else f"{name}/{each.name}"
            inputs.append(replace(each, name=called, called="", has_company=True, source=name, weight=weight))
        not_data += others
    [(path, times)] = Counter(each.path.resolve() for each in inputs).most_common(1)
    if times > 1:
        raise DpdtError(one_line(f"{path} is among the sources {times} times; give it once"))
    return inputs, not_data

"""One file or dataset folder of a conversion: read in its format, with every fault put in one line."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from data_prep.formats import FORMATS
from data_prep.formats.base import Reading, file_version
from data_prep.formats.heads import head_of
from data_prep.wording import one_line
from dpdt.data.episodes import Episode
from dpdt.errors import DpdtError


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
        head = b"" if is_folder else head_of(self.path)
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

"""Finds D4RL datasets by name, with the `d4rl` package's catalogue, download folder and reference returns."""

import os
import re
import runpy
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

from data_prep.formats.hdf5 import SIGNATURE
from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import atomic
from dpdt.limits import FILE_BYTES, check_limit
from dpdt.progress import progress

NAME = re.compile(r"[\w-]+-v\d+", re.IGNORECASE)
LOCOMOTION_FILE = re.compile(
    r"(halfcheetah|hopper|walker2d|ant)([-_](random|medium|expert|mixed|full|replay))+(-v\d)?", re.IGNORECASE
)
# D4RL's published constants, kept here so that a file converts the same with or without the package.
REFERENCE_RETURNS = {
    "halfcheetah": {"random": -280.178953, "expert": 12135.0},
    "hopper": {"random": -20.272305, "expert": 3234.3},
    "walker2d": {"random": 1.629008, "expert": 4592.3},
    "ant": {"random": -325.6, "expert": 3879.7},
}
TIMEOUT_SECONDS = 60
MEBIBYTE = 2**20


def reference_returns(file_stem: str) -> dict[str, float] | None:
    named = LOCOMOTION_FILE.fullmatch(file_stem.replace("walker_", "walker2d_"))  # as one v0 file has it
    return REFERENCE_RETURNS[named[1].lower()] if named else None


def catalogue() -> dict[str, dict]:
    """Runs the package's `infos.py` alone and returns its globals: `import d4rl` needs the old MuJoCo binaries."""
    package = find_spec("d4rl")
    if package is None or package.origin is None:
        raise DpdtError("D4RL's names need its catalogue; run `pip install --no-deps d4rl`")
    return runpy.run_path(str(Path(package.origin).with_name("infos.py")))


def fetch(name: str) -> Path:
    """Returns the dataset's path in D4RL's own folder, and first downloads the file if it is not there."""
    try:
        urls = catalogue()["DATASET_URLS"]
    except DpdtError as error:
        raise DpdtError(f"{name} is not a file or folder, and {error}") from error
    if name.lower() not in urls:
        raise DpdtError(f"{name} is not a file, a folder or a D4RL dataset; {nearest_choice(name, urls)}")
    url = urls[name.lower()]
    folder = Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()
    path = folder / url.rpartition("/")[2]
    if not path.exists():
        try:
            _download(url, path)
        except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
            raise DpdtError(
                f"{name} could not be downloaded from {url} ({error}); try again, or put the file at {path}"
            ) from error
    return path


def _download(url: str, path: Path) -> None:
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response, atomic(path) as draft, draft.open("wb") as file:
        declared = int(response.headers.get("Content-Length", 0))
        check_limit(f"the size in bytes of {url}", declared, FILE_BYTES)
        with progress(f"Downloading {path.name} (MiB)", declared // MEBIBYTE) as report:
            while data := response.read(MEBIBYTE):
                # A proxy's sign-in page would otherwise be cached as the dataset.
                if file.tell() == 0 and not data.startswith(SIGNATURE):
                    raise HTTPException("the reply is not an HDF5 file")
                file.write(data)
                check_limit(f"the size in bytes of {url}", file.tell(), FILE_BYTES)
                report(file.tell() // MEBIBYTE)
            if file.tell() < max(declared, 1):
                raise HTTPException(f"it stopped after {file.tell():,} of {declared:,} bytes")

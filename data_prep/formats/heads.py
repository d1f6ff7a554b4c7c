"""A file's first bytes, refusing the files that hold no data whatever their format."""

from pathlib import Path

from dpdt.errors import DpdtError
from dpdt.limits import FILE_BYTES, check_limit


def head_of(path: Path, called: str = "it") -> bytes:
    if not path.is_file():
        raise DpdtError(f"{called} is a broken link or not an ordinary file; fetch the file or remove it")
    check_limit("the file's size in bytes", path.stat().st_size, FILE_BYTES)
    with path.open("rb") as file:
        head = file.read(4096)
    if not head.strip():
        raise DpdtError(f"{called} is empty; record or copy it again")
    if head.startswith(b"version https://git-lfs"):
        raise DpdtError(f"{called} is a Git LFS pointer, not the data; run `git lfs pull`")
    return head

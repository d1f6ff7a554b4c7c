"""The checkpoint that training begins from, as plans name it."""

from pathlib import Path

from dpdt.errors import DpdtError
from dpdt.files import file_digest
from dpdt.settings import Settings

# It holds the digest of the tensors.
MANIFEST = "checkpoint.json"


class Start(Settings):
    path: str
    sha256: str

    @classmethod
    def at(cls, path: str) -> "Start":
        return cls(path=path, sha256=file_digest(Path(path) / MANIFEST))

    def unchanged(self) -> Path:
        if self != self.at(self.path):
            raise DpdtError(f"{self.path} changed after the run was planned; run `dvc repro --force plan` again")
        return Path(self.path)

"""Stores one camera's images of one episode as a ZIP file of PNGs or JPEGs, named by its digest."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dpdt.data.frames import Frames, decoded
from dpdt.errors import DpdtError
from dpdt.files import file_digest, json_digest, link_or_copy

# Up to this many pixels, images are kept exactly. PNGs of larger ones would take ten times the space and time.
LOSSLESS_PIXELS, JPEG_QUALITY = 256 * 256, 90
# The size of a ZIP entry's header, up to its name.
HEADER_BYTES = 30


@dataclass(frozen=True)
class FrameArchive:
    path: Path

    def _damaged(self) -> DpdtError:
        return DpdtError(f"{self.path} is missing or damaged; restore the store or make it again")

    def verify(self) -> None:
        if not self.path.is_file() or file_digest(self.path) != self.path.stem:
            raise self._damaged()

    def at(self, rows: Iterable[int]) -> Iterator[np.ndarray]:
        self.verify()
        yield from (decoded(self.content(row)) for row in rows)

    @cached_property
    def spans(self) -> np.ndarray:
        """Returns each image's byte offset, size in bytes and checksum."""
        with zipfile.ZipFile(self.path) as archive:
            entries = archive.infolist()
        return np.array([(e.header_offset + HEADER_BYTES + len(e.filename), e.file_size, e.CRC) for e in entries])

    def content(self, row: int) -> bytes:
        """Returns one image's PNG or JPEG file, without reading the others. It is thread-safe."""
        try:
            start, size, checksum = self.spans[row]
            with self.path.open("rb") as file:
                file.seek(start)
                content = file.read(size)
        except (OSError, IndexError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise self._damaged() from error
        if zlib.crc32(content) != checksum:
            raise self._damaged()
        return content

    def shrunk(self, row: int, side: int) -> np.ndarray:
        """Returns one image resized to a square."""
        from PIL import Image

        image = Image.open(io.BytesIO(self.content(row)), formats=["PNG", "JPEG"])
        image.draft("RGB", (2 * side, 2 * side))
        return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BOX))

    def __call__(self, rows: range) -> Iterator[np.ndarray]:
        return self.at(rows)


def encoded(frame: np.ndarray, longest_side: int | None = None) -> tuple[str, bytes]:
    """Encodes a frame, and returns the file type (`png` or `jpeg`) and the bytes."""
    from PIL import Image

    image, content = Image.fromarray(frame), io.BytesIO()
    if longest_side:
        image.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR)
    kind = "png" if image.width * image.height <= LOSSLESS_PIXELS else "jpeg"
    image.save(content, kind, quality=JPEG_QUALITY, compress_level=1)
    return kind, content.getvalue()


def _write(frames: Frames, path: Path, longest_side: int | None) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number, frame in enumerate(frames):
            kind, content = encoded(frame, longest_side)
            # A bare ZipInfo has a fixed date, so the same images give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{number:06}.{kind}"), content)


def _share(archive: Path, folder: Path) -> Path:
    """Links or copies an archive into `folder`. Archives never change, so two folders can share one file."""
    if not (shared := folder / archive.name).exists():
        link_or_copy(archive.resolve(), shared)
    return shared


@dataclass(frozen=True)
class ArchiveWriter:
    # Where finished archives are also kept, so that a conversion that was killed need not make them again.
    cache: Path | None = None
    longest_side: int | None = None
    # Each by the version of its source: archives that exist already, and the digests of those written.
    known: Mapping[str, Path] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)

    def write(self, frames: Frames, folder: Path) -> FrameArchive:
        if isinstance(frames.read, FrameArchive) and not self.longest_side:
            frames.read.verify()
            if len(frames.read.spans) == len(frames):
                return FrameArchive(_share(frames.read.path, folder))
        version = frames.version and json_digest([frames.version(frames.rows), self.longest_side])[:32]
        if version and (earlier := self._earlier(version)):
            path = _share(earlier, folder)
        else:
            _write(frames, folder / "draft", self.longest_side)
            path = (folder / "draft").replace(folder / f"{file_digest(folder / 'draft')}.zip")
            if version and self.cache:
                shutil.rmtree(self.cache / version, ignore_errors=True)
                (self.cache / version).mkdir(parents=True)
                _share(path, self.cache / version)
        if version:
            self.written[version] = path.stem
        return FrameArchive(path)

    def _earlier(self, version: str) -> Path | None:
        found = [self.known.get(version), *((self.cache / version).glob("*.zip") if self.cache else ())]
        return next((path for path in found if path and path.is_file() and file_digest(path) == path.stem), None)

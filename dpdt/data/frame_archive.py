"""How a store keeps one camera's pictures of one episode: a ZIP file of PNGs or JPEGs, named by its digest."""

import io
import os
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dpdt.data.frames import Frames, decoded
from dpdt.errors import DpdtError
from dpdt.files import file_digest, json_digest

# Up to this many pixels, pictures are kept exactly. PNGs of larger ones would take ten times the space and time.
LOSSLESS_PIXELS, JPEG_QUALITY = 256 * 256, 90


@dataclass(frozen=True)
class FrameArchive:
    path: Path

    def verify(self) -> None:
        if not self.path.is_file() or file_digest(self.path) != self.path.stem:
            raise DpdtError(f"{self.path} is missing or damaged; restore the store or make it again")

    def __call__(self, rows: range) -> Iterator[np.ndarray]:
        self.verify()
        with zipfile.ZipFile(self.path) as archive:
            for entry in archive.infolist()[rows.start : rows.stop]:
                yield decoded(archive.read(entry))


def _write(frames: Frames, path: Path, longest_side: int | None) -> None:
    from PIL import Image

    with zipfile.ZipFile(path, "w") as archive:
        for number, picture in enumerate(frames):
            image, content = Image.fromarray(picture), io.BytesIO()
            if longest_side:
                image.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR)
            kind = "png" if image.width * image.height <= LOSSLESS_PIXELS else "jpeg"
            image.save(content, kind, quality=JPEG_QUALITY, compress_level=3)
            # A bare ZipInfo has a fixed date, so the same pictures give the same bytes.
            archive.writestr(zipfile.ZipInfo(f"{number:06}.{kind}"), content.getvalue())


def _share(source: Path, destination: Path) -> None:
    """A reel never changes, so two folders on one disk can hold the same file."""
    if not destination.exists():
        try:
            os.link(source, destination)
        except OSError:
            shutil.copyfile(source, destination)


@dataclass(frozen=True)
class ArchiveWriter:
    # Where finished reels are also kept, so that a conversion that was killed need not make them again.
    cache: Path | None = None
    longest_side: int | None = None

    def write(self, frames: Frames, folder: Path) -> FrameArchive:
        if isinstance(frames.read, FrameArchive) and not self.longest_side:
            frames.read.verify()
            with zipfile.ZipFile(frames.read.path) as archive:
                is_whole = len(archive.infolist()) == len(frames)
            if is_whole:
                _share(frames.read.path, folder / frames.read.path.name)
                return FrameArchive(folder / frames.read.path.name)
        draft, kept = folder / "draft", None
        if self.cache and frames.version:
            kept = self.cache / json_digest([frames.version(frames.rows), self.longest_side])
        for earlier in kept.glob("*.zip") if kept else ():
            if file_digest(earlier) == earlier.stem:
                _share(earlier, folder / earlier.name)
                return FrameArchive(folder / earlier.name)
            earlier.unlink()
        _write(frames, draft, self.longest_side)
        path = draft.replace(folder / f"{file_digest(draft)}.zip")
        if kept:
            kept.mkdir(parents=True, exist_ok=True)
            _share(path, kept / path.name)
        return FrameArchive(path)

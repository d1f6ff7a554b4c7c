"""A camera's images, one a step. They are read only when asked for, so an episode of any length fits in memory."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpdt.errors import DpdtError
from dpdt.limits import IMAGE_PIXELS, check_limit

BLOCK_VALUES = 2**23


def checked_image(name: str, values: Any) -> np.ndarray:
    """(height, width, 3) bytes. Floats run from 0 to 1, or to 255."""
    image = np.asarray(values)
    if image.ndim == 3 and image.shape[-1] != 3 and image.shape[0] == 3:
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[-1] != 3 or not image.size or image.dtype.kind not in "iuf":
        raise DpdtError(f"{name} must give RGB images of shape (height, width, 3), not {image.shape}")
    if image.dtype == np.uint8:
        return image
    low, high = image.min(), image.max()
    if not 0 <= low <= high <= 255:
        raise DpdtError(f"{name} holds values from {low:g} to {high:g}; an image's run from 0 to 1, or to 255")
    return np.rint(image * 255 if image.dtype.kind == "f" and high <= 1 else image).astype(np.uint8)


def decoded(content: bytes) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(content), formats=["PNG", "JPEG"]).convert("RGB"))


@dataclass(frozen=True, eq=False)
class Frames:
    """Iterate over it, or index it as an array."""

    read: Callable[[range], Iterator[np.ndarray]]
    rows: range
    # Of rows, a text that changes whenever their images may have; None where that cannot be known.
    version: Callable[[range], str] | None = None

    @staticmethod
    def of(name: str, array: Any, version: Callable[[], str] | None = None) -> Frames:
        """From anything that has a length and gives slices."""
        if isinstance(array, Frames):
            return array
        count, *row = getattr(array, "shape", None) or (len(array), *np.shape(array[0]))
        check_limit(f"the size of an image of {name}", int(np.prod(row)) // 3, IMAGE_PIXELS)
        size = max(1, BLOCK_VALUES // max(1, int(np.prod(row))))

        def read(rows: range) -> Iterator[np.ndarray]:
            for first in rows[::size]:
                yield from (checked_image(name, each) for each in array[first : min(first + size, rows.stop)])

        return Frames(read, range(count), (lambda rows: f"{version()} {name} {rows}") if version else None)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        whole = range(self.rows.start, self.rows[-1] + 1) if self.rows else range(0)
        return (image for place, image in enumerate(self.read(whole)) if place % self.rows.step == 0)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index])
        return next(self.read(range(self.rows[index], self.rows[index] + 1)))

    def picked(self, places: np.ndarray) -> Frames:
        """The images at these places, which never go back."""
        wanted = self.rows.start + self.rows.step * places

        def read(rows: range) -> Iterator[np.ndarray]:
            own = wanted[rows.start : rows.stop]
            if hasattr(self.read, "at"):
                yield from self.read.at(own)
            elif len(own):
                for count, image in zip(np.bincount(own - own[0]), self.read(range(own[0], own[-1] + 1)), strict=True):
                    yield from [image] * count

        version = self.version
        return Frames(
            read, range(len(places)), version and (lambda rows: f"{version(self.rows)} {wanted[rows].tolist()}")
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype)
